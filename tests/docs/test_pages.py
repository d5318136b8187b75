"""Runs the examples of the README and of each page, in order, in an empty directory.

A block whose first line is a comment with a file's name is written to that file. Other `python`
blocks of a page share one script. In a `console` block, each line after `$ ` must exit with 0,
and print the lines that are shown below it.
`sh` and `text` blocks are not run: use them for content such as a crontab.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripts import commands_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND_PATTERN = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
SCRIPT_HEADER = """
import pathlib as _pathlib, subprocess as _subprocess

def _run_command(command, expected_output):
    exit_code, output = _subprocess.getstatusoutput(command)
    assert exit_code == 0 and expected_output.strip() in output, f"$ {command}\\n{output}"
"""


def build_script(page):
    """Return a Python script that runs the examples of `page`, or None if it has none."""
    lines = [SCRIPT_HEADER]
    for language, text in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if file_name_match := re.match(r"# ([\w/-]+\.\w+)\n", text):
            path = f"_pathlib.Path({file_name_match[1]!r})"
            lines += [f"{path}.parent.mkdir(exist_ok=True)", f"{path}.write_text({text!r})"]
        elif language == "python":
            lines.append(text)
        elif language == "console":
            lines += [f"_run_command{match!r}" for match in COMMAND_PATTERN.findall(text)]
    return "\n".join(lines) if lines[1:] else None


def read_prose(page):
    return CODE_BLOCK_PATTERN.sub("", page.read_text())


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


PAGES_WITH_EXAMPLES = [page for page in PAGES if build_script(page)]


def test_examples_are_found():
    assert ROOT / "README.md" in PAGES_WITH_EXAMPLES
    assert len(PAGES_WITH_EXAMPLES) > 5


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_page_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(build_script(page))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in read_anchors(path), f"{target}#{anchor}"


def test_commands_page_is_current():
    assert commands_page.PAGE.read_text() == commands_page.render_page(), (
        "Run `python -m scripts.commands_page`."
    )
