"""A Parquet file, or a folder or pattern of them. One file is fitted in memory, and many through Dask."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lambdapath.cli.reading.folders import Partitions, find_files
from lambdapath.cli.reading.header import UNNAMED
from lambdapath.cli.reading.pieces import Layout, Piece, survey
from lambdapath.cli.reading.source import Kind, Source
from lambdapath.errors import InputError

MAGIC = b"PAR1"  # at both ends of a file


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
            repeated = Counter(self.names).most_common(1)[0][0]
            raise InputError(f"{self.file} has more than one column named {repeated!r}.")

    def table(self, kinds: dict[str, Kind]) -> tuple[Any, list[InputError]]:
        if self.lazy:
            return self._dask_frame(list(kinds)), []
        if not kinds:
            return pd.DataFrame(index=range(sum(len(piece.rows) for piece in self.pieces))), []
        return self.layout.frame(self._read(list(kinds))).set_axis(list(kinds), axis=1), []

    def copy(self, name: str, as_text: bool, is_number: bool) -> Any:
        return self._read([name])[0]

    def parts(self) -> Iterator[Source]:
        for piece in self.pieces:
            if piece.rows:
                yield replace(self, pieces=[piece], lazy=False)

    def _read(self, names: list[str]) -> Any:
        schema = self.layout.select([self._stored_names[name] for name in names])
        if self.on_cluster:
            import dask

            return pa.concat_tables(dask.compute(*(dask.delayed(piece.read)(schema) for piece in self.pieces)))
        return pa.concat_tables(piece.read(schema) for piece in self.pieces)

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
        schema = self.layout.select([self.stored_names[name] for name in names])
        table = schema.empty_table() if piece is None else piece.read(schema)
        return self.layout.frame(table).set_axis(names, axis=1)


def is_parquet(file: Path) -> bool:
    if not file.is_file():  # what is read from a pipe is gone
        return False
    with file.open("rb") as stream:
        if stream.read(len(MAGIC)) != MAGIC:
            return False
        stream.seek(-len(MAGIC), os.SEEK_END)
        return stream.read() == MAGIC


def open_one(file: Path) -> Parquet:
    return _open(str(file), {file: {}})


def open_many(name: str, scheduler: str | None) -> Parquet:
    return replace(_open(name, find_files(name)), lazy=True, on_cluster=scheduler is not None)


def _open(name: str, partitions: Partitions) -> Parquet:
    pieces, layout = survey(partitions)
    sample = max(pieces, key=lambda piece: len(piece.rows))
    indexes = [key for key in layout.schema.names if key in layout.indexes or key in UNNAMED]
    row_numbers = tuple(key.strip() for key in indexes if _numbers_rows(sample.read(layout.select([key]))[0]))
    return Parquet(name, pieces, layout, row_numbers)


def _numbers_rows(column: Any) -> bool:
    return pa.types.is_integer(column.type) and pc.count_distinct(column).as_py() == len(column)
