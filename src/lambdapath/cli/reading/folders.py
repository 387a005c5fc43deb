"""The files of a folder or a pattern, and what the names of their folders say."""

import glob
import re
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

Partitions = dict[Path, dict[str, str | None]]


def find_files(name: str) -> Partitions:
    """Every file, whatever its suffix, in order, with the key=value folders between `name` and it."""
    if Path(name).is_dir():
        root = Path(name)
        matches = [root]
    else:
        root = Path(*takewhile(lambda part: not glob.has_magic(part), Path(name).parts))
        matches = [Path(match) for match in glob.glob(name, recursive=True)]
    found = {file for match in matches for file in _files_in(match)}
    files = sorted((file for file in found if not any(map(_is_hidden, file.relative_to(root).parts))), key=_in_order)
    if not files:
        raise FileNotFoundError(f"There are no Parquet files in {name!r}.")
    return {file.absolute(): _partition_values(file.relative_to(root)) for file in files}


def _files_in(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    return [file for entry in place.iterdir() if not _is_hidden(entry.name) for file in _files_in(entry)]


def _is_hidden(name: str) -> bool:
    """As are the checksums and the `_SUCCESS` and `_metadata` files that Spark and Dask leave."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _in_order(file: Path) -> tuple[list[int | str], str]:
    """Puts part.2 before part.10."""
    runs = re.split(r"(\d+)", str(file))
    return [int(run) if k % 2 else run for k, run in enumerate(runs)], str(file)


def _partition_values(file: Path) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in file.parent.parts if "=" in folder]
    return {unquote(key): None if value == NULL_PARTITION else unquote(value) for key, value in pairs}
