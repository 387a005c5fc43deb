"""Writing a file so that it is either complete or untouched."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FileName = str | os.PathLike[str]


def check_writable(file: FileName) -> Path:
    target = Path(file).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {os.fspath(file)!r}: it is a folder or a device, not a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {os.fspath(file)!r}: its folder does not exist.")
    return target


@contextmanager
def replacing(file: FileName) -> Iterator[Path]:
    """Gives a path to write to, which takes the file's place only if the block succeeds."""
    target = check_writable(file)
    with tempfile.TemporaryDirectory(prefix=".lambdapath-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
