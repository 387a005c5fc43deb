"""Recognizing a file by its first bytes, so that a format which cannot be read is named, and never taken for text."""

import re
from pathlib import Path
from typing import NamedTuple

from lambdapath.cli.reading.containers import PACKED, InputFile, unpack
from lambdapath.cli.reading.source import PARQUET, WORKBOOKS
from lambdapath.errors import InputError, Use

HEAD_BYTES = 4096
CONTROL_BYTES = re.compile(rb"[\x01-\x08\x0e-\x19]")  # Text may have NUL as padding, and ESC for colours.
MAX_CONTROL_SHARE = 0.02  # A file is binary if more than this share of its first bytes are CONTROL_BYTES.
UTF_SIGNATURES = {"utf-32": rb"\xff\xfe\0\0", "utf-16": rb"\xff\xfe|\xfe\xff", "utf-16-le": rb"(?:[\t\n\r -~]\0){8}"}

EXPORT = "Export its table as CSV or Parquet."
UNPACK = "Unpack it first."
SAVE_AS = "Save it as .xlsx or CSV."


class FileFormat(NamedTuple):
    """A format, whose files start with the `signature`. If it has a `remedy`, it cannot be read."""

    name: str
    remedy: str | None
    signature: bytes | None = None
    suffixes: tuple[str, ...] = ()


# The first that fits is taken, so a format comes before the archive or compression that it is stored in.
FORMATS = (
    FileFormat("a Stata file", None, rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01", (".dta",)),
    FileFormat("an SPSS file", None, rb"\$FL[23]", (".sav", ".zsav")),
    FileFormat("an SPSS portable file", None, rb".{0,200}SPSS PORT FILE", (".por",)),
    FileFormat("a SAS file", None, rb"\0{12}\xc2\xea\x81\x60", (".sas7bdat",)),
    FileFormat("a SAS transport file", None, rb"HEADER RECORD\*{7}LIB", (".xpt",)),
    FileFormat("a SAS catalog of formats", "Give it to --catalog, beside the data.", rb"\0{12}\xc2\xea\x81\x63"),
    FileFormat("a SAS CPORT file", "In SAS, restore it with PROC CIMPORT.", rb"\*\*COMPRESSED\*\*"),
    FileFormat(
        "an R data file", "In R, save it with write.csv().", rb"RD[ABX][23]\n|X\n\0\0\0", (".rds", ".rda", ".rdata")
    ),
    FileFormat("a MATLAB file", EXPORT, rb"MATLAB \d\.\d MAT-file", (".mat",)),
    FileFormat("a NumPy file", EXPORT, rb"\x93NUMPY", (".npz",)),
    FileFormat("a Python pickle", EXPORT, rb"\x80[\x02-\x05]"),
    FileFormat("a Feather or Arrow file", EXPORT, rb"ARROW1\0|FEA1\0", (".feather", ".arrow")),
    FileFormat("an HDF5 file", EXPORT, rb"\x89HDF\r\n"),
    FileFormat("an SQLite database", EXPORT, rb"SQLite format 3\0"),
    FileFormat(
        "a PLINK file of genotypes",
        "Give its prefix to --bfile, beside a table of the people.",
        rb"\x6c\x1b[\x00\x01\x02\x10]",
    ),
    FileFormat("a PDF document", EXPORT, rb"%PDF-"),
    FileFormat("an HTML or XML document", SAVE_AS, rb"(?:\xef\xbb\xbf)?\s*(?i:<\?xml|<!doctype|<html|<table)"),
    FileFormat("a JSON file", EXPORT, rb"(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*\""),
    FileFormat("an old Excel workbook (.xls), or one with a password", SAVE_AS, rb"\xd0\xcf\x11\xe0"),
    FileFormat("a binary Excel workbook", SAVE_AS, None, (".xlsb",)),
    FileFormat("an OpenDocument spreadsheet", SAVE_AS, rb"PK.{28}mimetypeapplication/vnd\.oasis", (".ods",)),
    FileFormat("a Numbers spreadsheet", SAVE_AS, None, (".numbers",)),
    FileFormat("a 7z archive", UNPACK, rb"7z\xbc\xaf"),
    FileFormat("a RAR archive", UNPACK, rb"Rar!\x1a"),
    FileFormat("a tar archive", UNPACK, rb".{257}ustar[\0 ][0 ]"),
    FileFormat("compressed with Zstandard", UNPACK, rb"\x28\xb5\x2f\xfd"),
    FileFormat("a zip archive or a workbook", None, rb"PK(\x03\x04|\x05\x06)", (".zip", *WORKBOOKS)),
    FileFormat("compressed with gzip", None, rb"\x1f\x8b", (".gz", ".bgz")),
    FileFormat("compressed with bzip2", None, rb"BZh[1-9]1AY", (".bz2",)),
    FileFormat("compressed with xz", None, rb"\xfd7zXZ", (".xz",)),
)


def recognize(file: InputFile, encoding: str | None) -> InputFile:
    """Return the file, unpacked and with the suffix that says how to read it. Raise if it cannot be read."""
    suffix = _readable_suffix(file, encoding)
    if isinstance(file.content, bytes) and suffix in (*PACKED, *PARQUET):
        raise InputError(f"{file} holds {'a Parquet' if suffix in PARQUET else 'another compressed'} file. {UNPACK}")
    return recognize(unpack(file), encoding) if suffix in PACKED else InputFile(file.name, suffix, file.content)


def format_of_name(file: Path) -> str | None:
    """Return the binary format that a file's name claims, if any."""
    return next((known.name for known in FORMATS if file.suffix.lower() in known.suffixes), None)


def _readable_suffix(file: InputFile, encoding: str | None) -> str:
    suffix = file.suffix
    if file.is_pipe:  # It can be read only once.
        return suffix
    with file.open() as stream:
        head = stream.read(HEAD_BYTES)
    if not head:
        raise InputError(f"{file} is empty, so it has no rows of data.")
    if head.startswith(b"PAR1\x15"):
        return PARQUET[0]
    if suffix in WORKBOOKS and head.startswith(b"PK"):
        return suffix
    is_wide = bool(re.search("16|32", encoding or ""))  # In UTF-16 and UTF-32, any byte may be part of a letter.
    is_binary = not is_wide and _is_binary(head)
    for known in FORMATS:
        has_signature = known.signature and re.match(known.signature, head, re.DOTALL)
        if known.remedy and (has_signature or (is_binary and suffix in known.suffixes)):
            raise _unreadable(file, known.name, known.remedy)
        if has_signature and suffix not in known.suffixes:
            raise _misnamed(file, known.name, " or ".join(known.suffixes))
        if has_signature:
            return suffix
    if suffix in (*PARQUET, *WORKBOOKS):
        return suffix
    if any(suffix in known.suffixes for known in FORMATS if not known.remedy):
        if _is_binary(head) or b"\n" not in head:
            return suffix  # Its library will say what is wrong with it.
        raise _misnamed(file, "plain text", ".csv")
    for name, signature in UTF_SIGNATURES.items():
        if re.match(signature, head) and not is_wide:
            raise InputError(f"{file} is {name.upper()} text. Give ", Use(encoding=name))
    if is_binary:
        raise _unreadable(file, "a binary file", EXPORT)
    return suffix


def _unreadable(file: InputFile, name: str, remedy: str) -> InputError:
    verb = "holds" if Path(file.name).suffix.lower() in PACKED and isinstance(file.content, bytes) else "is"
    return InputError(
        f"{file} {verb} {name}, and only CSV, TSV, Parquet, .xlsx, Stata, SPSS and SAS tables are read. {remedy}"
    )


def _misnamed(file: InputFile, name: str, ending: str) -> InputError:
    outer = Path(file.name).suffix.lower()
    if outer in PACKED and isinstance(file.content, bytes):
        return InputError(f"Once unpacked, {file} is {name}. Unpack it, and end its name with {ending}.")
    return InputError(f"{file} is {name}, but its name does not say so. End its name with {ending}.")


def _is_binary(head: bytes) -> bool:
    has_nul_run = b"\0" * 4 in head.rstrip(b"\0") and not head.isascii()
    return has_nul_run or len(CONTROL_BYTES.findall(head)) > MAX_CONTROL_SHARE * len(head)
