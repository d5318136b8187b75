import subprocess
import sys
from pathlib import Path


def test_mypy_accepts_valid_calls_and_rejects_invalid_calls(pytestconfig):
    """In strict mode, a `type: ignore` on a line without that error is an error."""
    usage_path = Path(__file__).with_name("usage.py")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", usage_path]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
