"""Writing a file so that it is either complete or untouched."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FileName = str | os.PathLike[str]

DRAFT_PREFIX = ".lambdapath-"
WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def check_writable(file: FileName) -> Path:
    """The file itself, behind any links."""
    target = Path(os.path.realpath(file))
    refusal = f"Cannot write {os.fspath(file)!r}"
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{refusal}: its folder does not exist.")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"{refusal}: its folder is read-only.")
    if not target.exists():
        return target
    if not target.is_file():
        raise ValueError(f"{refusal}: it is a folder or a device, not a file.")
    # A rename ignores the file's own permissions. So does an administrator, hence the look at its mode.
    if not os.access(target, os.W_OK) or not target.stat().st_mode & WRITE_BITS:
        raise PermissionError(f"{refusal}: it is read-only.")
    return target


@contextmanager
def replacing(file: FileName) -> Iterator[Path]:
    """Gives a path to write to, which takes the file's place only if the block succeeds."""
    target = check_writable(file)
    try:
        with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=target.parent) as folder:
            draft = Path(folder, target.name)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        about_another_file = error.filename is not None and DRAFT_PREFIX not in str(error.filename)
        if error.errno is None or about_another_file:
            raise
        raise OSError(error.errno, os.strerror(error.errno), os.fspath(file)) from None
