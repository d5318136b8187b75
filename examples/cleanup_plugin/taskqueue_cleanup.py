"""An example plugin, which deletes old files: `queue.use("cleanup", root="/srv/shop/tmp")`."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from taskqueue import Fail, InvalidSetting, TaskQueue


class Cleanup(msgspec.Struct, forbid_unknown_fields=True):
    """Rejects unknown fields, because a misspelled `folder` would default to the whole root."""

    days: Annotated[float, msgspec.Meta(gt=0, description="Minimum file age in days.")]
    folder: Annotated[str, msgspec.Meta(description="A directory, relative to the root.")] = "."


def register(queue: TaskQueue, *, root: str | os.PathLike[str]) -> None:
    """Register the handler `cleanup`, which deletes files only under the directory `root`."""
    # A relative `root` would depend on each worker's working directory.
    if not (isinstance(root, str | os.PathLike) and os.path.isabs(root) and os.path.isdir(root)):
        raise InvalidSetting(f"root={root!r} must be the absolute path of an existing directory.")
    real_root = Path(root).resolve()

    @queue.handler
    def cleanup(payload: Cleanup) -> dict[str, int]:
        """Recursively delete the files in `folder` that were last modified over `days` days ago."""
        directory = (real_root / payload.folder).resolve()
        if not directory.is_relative_to(real_root):
            raise Fail(f"folder={payload.folder!r} is outside the root directory {real_root}.")
        if not directory.is_dir():
            raise Fail(f"folder={payload.folder!r} is not a directory in {real_root}.")
        cutoff, deleted_count = time.time() - payload.days * 86_400, 0
        for path in _iterate_files(directory):
            with suppress(FileNotFoundError):  # A concurrent task deleted it.
                file_stat = path.lstat()
                if stat.S_ISREG(file_stat.st_mode) and file_stat.st_mtime < cutoff:
                    path.unlink()
                    deleted_count += 1
        return {"deleted": deleted_count}


def _iterate_files(directory: Path) -> Iterator[Path]:
    for parent, subdirectories, names in os.walk(directory):
        # os.walk skips symbolic links but follows Windows junctions, so exclude those.
        subdirectories[:] = [
            name for name in subdirectories if Path(parent, name).resolve() == Path(parent, name)
        ]
        yield from (Path(parent, name) for name in names)
