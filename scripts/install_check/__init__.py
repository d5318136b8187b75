"""Checks that the installed package works outside the repository."""

import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def build_distribution(source: Path, output_directory: Path, distribution_type: str) -> Path:
    """Build a "wheel" or an "sdist" with the project's own backend."""
    hatchling = [sys.executable, "-m", "hatchling"]
    command = [*hatchling, "build", "-t", distribution_type, "-d", output_directory]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    pattern = {"wheel": "*.whl", "sdist": "*.tar.gz"}[distribution_type]
    (distribution,) = output_directory.glob(pattern)
    return distribution


def find_wheel_errors(wheel: Path, source: Path) -> list[str]:
    """Return the differences between the files in `wheel` and the package in `source`."""
    with zipfile.ZipFile(wheel) as archive:
        packaged = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = {
        path.relative_to(source).as_posix()
        for path in (source / "taskqueue").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    required_suffixes = ("py.typed", ".html", ".css")
    return [
        *(f"lacks {name}" for name in sorted(expected - packaged)),
        *(f"holds {name}" for name in sorted(packaged - expected)),
        *(
            f"has no {suffix}"
            for suffix in required_suffixes
            if not any(name.endswith(suffix) for name in packaged)
        ),
    ]
