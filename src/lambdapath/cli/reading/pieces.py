"""Parquet files as runs of row groups that share one schema."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lambdapath.cli.reading.folders import Partitions
from lambdapath.errors import InputError

UNNAMED_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")
PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
PIECE_BYTES = 64 * 2**20  # uncompressed, for one task
NULLABLE = {
    pa.bool_(): "boolean",
    **{pa.type_for_alias(f"int{bits}"): f"Int{bits}" for bits in (8, 16, 32, 64)},
    **{pa.type_for_alias(f"uint{bits}"): f"UInt{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file."""

    file: Path
    groups: range
    rows: range
    constants: dict[str, Any]  # from the key=value folders that it lies in
    ranges: dict[str, range]  # the named indexes that pandas stores only as a start and a step

    def read(self, schema: Any) -> Any:
        stored = [name for name in schema.names if name not in self.constants and name not in self.ranges]
        with _reading(self.file), pq.ParquetFile(self.file) as file:
            table = file.read_row_groups(self.groups, stored)
            columns = {name: table[name] for name in stored}
            for name in set(schema.names) & self.constants.keys():
                value = pa.scalar(self.constants[name]).cast(schema.field(name).type.value_type)
                columns[name] = pa.repeat(value, len(self.rows)).dictionary_encode()
            for name in set(schema.names) & self.ranges.keys():
                columns[name] = pa.array(self.ranges[name][self.rows.start : self.rows.stop], pa.int64())
            return pa.table([columns[item.name].cast(item.type) for item in schema], schema=schema)


@dataclass(frozen=True)
class Layout:
    """What all the files share."""

    schema: Any
    with_nulls: frozenset[str]
    declared: frozenset[str]  # the dictionaries whose order means something
    indexes: frozenset[str]  # the columns that were a frame's index

    def select(self, names: list[str]) -> Any:
        return pa.schema([self.schema.field(name) for name in names])

    def frame(self, table: Any) -> pd.DataFrame:
        """Whole numbers and booleans keep their type beside gaps."""
        frame = table.to_pandas()
        for item in table.schema:
            if item.type in NULLABLE and item.name in self.with_nulls:
                nullable = {item.type: pd.api.types.pandas_dtype(NULLABLE[item.type])}
                frame[item.name] = table[item.name].to_pandas(types_mapper=nullable.get)
            elif pa.types.is_dictionary(item.type) and item.name not in self.declared:
                levels = frame[item.name].cat
                frame[item.name] = levels.reorder_categories(levels.categories.sort_values())
        return frame


def survey(partitions: Partitions) -> tuple[list[Piece], Layout]:
    """Reads only the files' footers."""
    pa.array(pd.array([], dtype="period[D]"))  # this makes pandas tell Arrow of its periods and intervals
    pieces: list[Piece] = []
    schemas = {}
    with_nulls: set[str] = set()
    types = _partition_types(list(partitions.values()))
    for file, values in partitions.items():
        with _reading(file):
            metadata = pq.read_metadata(file)
            stored = pq.read_schema(file)
        constants = {key: value for key, value in values.items() if key not in stored.names}
        ranges = _named_ranges(stored, metadata.num_rows)
        fields = [pa.field(key, pa.int64()) for key in ranges]
        fields += [item for item in stored if not UNNAMED_INDEX.fullmatch(item.name)]
        fields += [pa.field(key, types[key]) for key in constants]
        schemas[file] = pa.schema(fields, stored.metadata)
        with_nulls |= _columns_with_nulls(metadata)
        pieces += [Piece(file, groups, rows, constants, ranges) for groups, rows in _runs(metadata)]
    schema = _unified(schemas)
    written = next(iter(schemas.values())).pandas_metadata or {}
    declared = {column["field_name"] for column in written.get("columns", ()) if column["pandas_type"] == "categorical"}
    declared |= {item.name for item in schema if pa.types.is_dictionary(item.type) and item.type.ordered}
    indexes = {str(index["name"]) if isinstance(index, dict) else index for index in written.get("index_columns", ())}
    return pieces, Layout(schema, frozenset(with_nulls), frozenset(declared), frozenset(indexes))


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        if isinstance(error, MemoryError | PermissionError):
            raise
        raise InputError(f"{file} is not a readable Parquet file ({str(error).strip()})") from None


def _partition_types(partitions: list[dict[str, str | None]]) -> dict[str, Any]:
    """A folder's key is a factor: of integers if all its values are plainly that, and else of text."""
    types = {}
    for key in {key for values in partitions for key in values}:
        integers = all(PLAIN_INTEGER.fullmatch(values.get(key) or "0") for values in partitions)
        types[key] = pa.dictionary(pa.int32(), pa.int64() if integers else pa.string())
    return types


def _named_ranges(stored: Any, n_rows: int) -> dict[str, range]:
    ranges = {}
    for index in (stored.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None and not UNNAMED_INDEX.fullmatch(str(index["name"])):
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == n_rows and str(index["name"]) not in stored.names:
                ranges[str(index["name"])] = values
    return ranges


def _columns_with_nulls(metadata: Any) -> set[str]:
    """Those that the file's statistics do not clear."""
    found = set()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for column in map(group.column, range(group.num_columns)):
            if group.num_rows and (column.statistics is None or column.statistics.null_count != 0):
                found.add(column.path_in_schema)
    return found


def _runs(metadata: Any) -> Iterator[tuple[range, range]]:
    """The row groups and rows of each piece."""
    first_group = 0
    first_row = 0
    rows = 0
    size = 0
    for k in range(metadata.num_row_groups):
        group = metadata.row_group(k)
        if size and size + group.total_byte_size > PIECE_BYTES:
            yield range(first_group, k), range(first_row, rows)
            first_group = k
            first_row = rows
            size = 0
        rows += group.num_rows
        size += group.total_byte_size
    yield range(first_group, metadata.num_row_groups), range(first_row, rows)


def _unified(schemas: dict[Path, Any]) -> Any:
    """A column may be whole numbers in one file and floats in another."""
    first, unified = next(iter(schemas.items()))
    for file, schema in schemas.items():
        if different := set(schema.names) ^ set(unified.names):
            raise InputError(f"{first} and {file} have different columns: only one has {min(different)!r}.")
        try:
            unified = pa.unify_schemas([unified, schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise InputError(f"The columns of {file} do not match those of {first} ({error}).") from None
    return unified.remove_metadata()
