"""A Parquet file, or a folder or pattern of them. One file is fitted in memory, and many through Dask."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lambdapath.cli.reading.header import UNNAMED
from lambdapath.cli.reading.pieces import Layout, Piece, survey
from lambdapath.cli.reading.source import Kind, Source
from lambdapath.errors import InputError


@dataclass
class Parquet(Source):
    """Pieces of Parquet files, in the order of their rows."""

    file: str
    pieces: list[Piece]
    layout: Layout
    row_numbers: tuple[str, ...]
    lazy: bool = False
    on_cluster: bool = False

    def __post_init__(self) -> None:
        self.names = [name.strip() for name in self.layout.schema.names]
        self._stored_names = dict(zip(self.names, self.layout.schema.names, strict=True))
        if len(self._stored_names) < len(self.names):
            raise InputError(f"{self.file} has columns whose names differ only in the spaces around them.")

    def table(self, kinds: dict[str, Kind]) -> tuple[Any, list[InputError]]:
        if self.lazy:
            return self._dask_frame(list(kinds)), []
        if not kinds:  # a model may use no column at all
            return pd.DataFrame(index=range(sum(piece.n_rows for piece in self.pieces))), []
        return self.layout.frame(self._read(list(kinds))).set_axis(list(kinds), axis=1), []

    def copy(self, name: str, as_text: bool, is_number: bool) -> Any:
        return self._read([name])[0]

    def parts(self) -> Iterator[Source]:
        return (replace(self, pieces=[piece], lazy=False) for piece in self.pieces)

    def _read(self, names: list[str]) -> Any:
        wanted = self.layout.schema, [self._stored_names[name] for name in names]
        if self.on_cluster:
            import dask

            return pa.concat_tables(dask.compute(*(dask.delayed(piece.read)(*wanted) for piece in self.pieces)))
        return pa.concat_tables(piece.read(*wanted) for piece in self.pieces)

    def _dask_frame(self, names: list[str]) -> Any:
        try:
            import dask.dataframe as dd
        except ImportError:
            raise InputError("Fitting many Parquet files needs Dask. Install lambdapath[dask].") from None
        import dask
        from dask.dataframe.utils import clear_known_categories

        read = _FrameReader(self.layout, {name: self._stored_names[name] for name in names})
        meta = clear_known_categories(read(None))
        with dask.config.set({"dataframe.convert-string": False}):  # it would turn dates and decimals into text
            return dd.from_map(read, self.pieces, meta=meta, enforce_metadata=False, label="read-parquet")


@dataclass(frozen=True)
class _FrameReader:
    """A task for Dask, which passes `columns` when it needs only some. No piece gives an empty frame."""

    layout: Layout
    stored_names: dict[str, str]

    def __call__(self, piece: Piece | None, columns: list[str] | None = None) -> pd.DataFrame:
        names = list(columns or self.stored_names)
        stored = [self.stored_names[name] for name in names]
        schema = self.layout.schema
        table = schema.empty_table().select(stored) if piece is None else piece.read(schema, stored)
        return self.layout.frame(table).set_axis(names, axis=1)


def open_one(file: Path) -> Parquet:
    return _open(str(file), [file.absolute()], file.absolute().parent)


def open_many(name: str, scheduler: str | None) -> Parquet:
    """Every file counts, whatever its suffix."""
    if Path(name).is_dir():
        root = Path(name)
        matches = [root]
    else:
        root = Path(*takewhile(lambda part: not glob.has_magic(part), Path(name).parts))
        matches = [Path(match) for match in glob.glob(name, recursive=True)]
    files = {file.absolute() for match in matches for file in _files_in(match, root)}
    if not files:
        raise FileNotFoundError(f"There are no Parquet files in {name!r}.")
    source = _open(name, sorted(files, key=_in_order), root.absolute())
    return replace(source, lazy=True, on_cluster=scheduler is not None)


def _files_in(place: Path, root: Path) -> list[Path]:
    """Without the checksums and the `_SUCCESS` and `_metadata` files that Spark and Dask leave."""
    if any(part.startswith((".", "_")) and "=" not in part for part in place.relative_to(root).parts):
        return []
    return [file for entry in place.iterdir() for file in _files_in(entry, root)] if place.is_dir() else [place]


def _in_order(file: Path) -> tuple[list[int | str], Path]:
    """Puts part.2 before part.10."""
    return [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", str(file))], file


def _open(name: str, files: list[Path], root: Path) -> Parquet:
    pieces, layout = survey(files, root)
    if not pieces:
        raise InputError(f"{name} has no rows of data.")
    sample = max(pieces, key=lambda piece: piece.n_rows)
    indexes = [key for key in layout.schema.names if key in layout.indexes or key in UNNAMED]
    row_numbers = tuple(key.strip() for key in indexes if _numbers_rows(sample.read(layout.schema, [key])[0]))
    return Parquet(name, pieces, layout, row_numbers)


def _numbers_rows(column: Any) -> bool:
    return pa.types.is_integer(column.type) and pc.count_distinct(column).as_py() == len(column)
