"""`InputFile`, and the unpacking of a compressed file or a zip archive into memory."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from lambdapath._support import machine, runtime
from lambdapath._support.vectors import format_list
from lambdapath.cli.reading.source import PARQUET, STATISTICAL, WORKBOOKS
from lambdapath.errors import InputError, TooLargeError

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ZIP = ".zip"
PACKED = (*COMPRESSIONS, ZIP)

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".data", *WORKBOOKS, *PARQUET, *STATISTICAL)
DOCUMENTATION = re.compile(r"(read[-_ ]?me|licen[cs]e|copying|citation|notice|changelog)(?![a-z])", re.IGNORECASE)
OFFICE_MEMBER = "[Content_Types].xml"
ENCRYPTED = 0x1  # a bit of a zip member's flags
# Python unpacks a zip member's other methods without any bound on the output of a single read.
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)

BLOCK_BYTES = 2**24
CELL_ENDS = b",;|\t\n"
# The memory that reading takes at its peak, for each byte of a file and for each of its cells.
MEMORY_PER_BYTE, MEMORY_PER_CELL = 3, 24
# After this many bytes, a file is also refused if at the rate so far it would need this many times the free memory.
MIN_BYTES_TO_PROJECT, PROJECTION_MARGIN = 2**27, 2
TOO_LARGE = "Take fewer rows or columns, or convert it to a folder of Parquet files."


@dataclass(frozen=True)
class InputFile:
    """A file on disk, or the unpacked contents of one. Messages call it `name`, and `suffix` claims its format."""

    name: str
    suffix: str
    content: Path | bytes

    def __str__(self) -> str:
        return self.name

    def open(self) -> IO[bytes]:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)

    @property
    def is_pipe(self) -> bool:
        return isinstance(self.content, Path) and not self.content.is_file()


def archive_of(name: str) -> Path | None:
    """Return the zip archive that a name such as survey.zip/train.csv leads into, if it does."""
    return next((parent for parent in Path(name).parents if parent.suffix.lower() == ZIP and parent.is_file()), None)


def find_file(name: str) -> InputFile:
    """Return the file of this name, which may be a member of a zip archive."""
    path = Path(name)
    if path.exists():
        return InputFile(name, path.suffix.lower(), path)
    if archive := archive_of(name):
        return _unzip(InputFile(str(archive), ZIP, archive), path.relative_to(archive).as_posix())
    raise FileNotFoundError(f"There is no file {name!r}.")


def unpack(file: InputFile) -> InputFile:
    """Return the contents of a compressed file, or the only table in a zip archive."""
    if file.suffix == ZIP:
        return _unzip(file, None)
    with file.open() as packed, _reporting_damage(file), COMPRESSIONS[file.suffix](packed) as stream:
        size = os.fstat(packed.fileno()).st_size  # A pipe has none.
        content = _read_within_memory(stream, file.name, lambda: packed.tell() / size if size else 1)
    return InputFile(file.name, Path(Path(file.name).stem).suffix.lower(), content)


def _unzip(file: InputFile, wanted: str | None) -> InputFile:
    with file.open() as packed, _reporting_damage(file), zipfile.ZipFile(packed) as archive:
        member = archive.getinfo(_choose_member(file, archive.namelist(), wanted))
        name = f"{file}/{member.filename}"
        if member.flag_bits & ENCRYPTED:
            raise InputError(f"{name} has a password. Unpack it first.")
        if member.compress_type not in ZIP_METHODS:
            raise InputError(f"{name} is compressed by another method than Deflate. Unpack it first.")
        runtime.require_memory(MEMORY_PER_BYTE * member.file_size, f"Reading {name}", TOO_LARGE)
        with archive.open(member) as stream:
            content = _read_within_memory(stream, name, lambda: stream.tell() / member.file_size)
    return InputFile(name, PurePosixPath(name).suffix.lower(), content)


def _choose_member(file: InputFile, names: list[str], wanted: str | None) -> str:
    if wanted in names:
        return wanted
    if OFFICE_MEMBER in names:
        raise InputError(f"{file} is an Office document. If it is a workbook, end its name with .xlsx.")
    files = [name for name in names if not name.endswith("/") and _may_be_data(PurePosixPath(name))]
    tables = [name for name in files if PurePosixPath(name).suffix.lower() in TABLE_SUFFIXES] or files
    if wanted is not None:
        raise InputError(f"{file} has no file {wanted!r}. It holds {format_list(tables) or 'no table'}.")
    if not tables:
        raise InputError(f"{file} holds no table.")
    if len(tables) > 1:
        raise InputError(
            f"{file} has several files that could hold the data: {format_list(tables)}. Name one, as in "
            f"{file}/{tables[0]}"
        )
    return tables[0]


def _may_be_data(member: PurePosixPath) -> bool:
    is_hidden = any(part == "__MACOSX" or part.startswith((".", "~$")) for part in member.parts)
    return not (is_hidden or DOCUMENTATION.match(member.name))


def _read_within_memory(stream: IO[bytes], name: str, share_read: Callable[[], float]) -> bytes:
    """Read to the end, but stop as soon as the table could not fit. The size that a file claims may be false."""
    content, needed, free = io.BytesIO(), 0, machine.free_memory()
    while block := stream.read(BLOCK_BYTES):
        n_cells = len(block) - len(block.translate(None, CELL_ENDS))
        needed += MEMORY_PER_BYTE * len(block) + MEMORY_PER_CELL * n_cells
        content.write(block)
        can_project = content.tell() >= MIN_BYTES_TO_PROJECT
        if needed > free or (can_project and needed > PROJECTION_MARGIN * free * share_read()):
            raise TooLargeError(
                f"{name} is too large: judging by its first {content.tell() / 1e6:,.0f} MB, it unpacks to a table that "
                f"needs about {needed / share_read() / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
                f"{TOO_LARGE}"
            )
    return content.getvalue()


@contextmanager
def _reporting_damage(file: InputFile) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise damaged(file, error) from None


def damaged(file: InputFile, reason: object) -> InputError:
    return InputError(f"{file} is cut short or damaged ({reason}). Copy or download it again.")
