"""The quick part of `scripts/check-install`."""

import shutil
import tarfile

from scripts.install_check import ROOT, build_distribution, find_wheel_errors


def test_a_wheel_built_from_the_sdist_contains_the_whole_package(tmp_path):
    sdist = build_distribution(ROOT, tmp_path, "sdist")
    with tarfile.open(sdist) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    (source,) = (tmp_path / "unpacked").iterdir()
    wheel = build_distribution(source, tmp_path, "wheel")
    assert find_wheel_errors(wheel, ROOT) == []

    (source / "taskqueue" / "new.css").touch()
    shutil.move(source / "taskqueue" / "py.typed", tmp_path)
    assert find_wheel_errors(wheel, source) == [
        "lacks taskqueue/new.css",
        "holds taskqueue/py.typed",
    ]
