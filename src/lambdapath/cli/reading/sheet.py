"""The named columns of a text file or a workbook, and their types."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lambdapath.cli.reading import doubts as doubt
from lambdapath.cli.reading.cells import Cells
from lambdapath.cli.reading.numbers import Column
from lambdapath.cli.reading.settings import Reading
from lambdapath.cli.reading.source import Kind, Source
from lambdapath.errors import InputError

EXACT_FLOATS = 2.0**53  # beyond this, different whole numbers may be one float


class Sheet(Source):
    """Cells by column name."""

    if_misread = " If the header was misread, give --sep, --skip-rows or --no-header."

    def __init__(self, file: str, cells: dict[str, Cells], reading: Reading) -> None:
        self.file = file
        self.names = list(cells)
        self._cells = cells
        self._reading = reading

    def table(self, kinds: dict[str, Kind]) -> tuple[Any, list[InputError]]:
        doubts = []
        for name, kind in kinds.items():
            if found := doubt.doubt_formulas(name, self._cells[name], can_drop=kind is Kind.PREDICTOR):
                doubts.append(found)
        unreadable = {found.column for found in doubts}
        parsed = {name: kind for name, kind in kinds.items() if name not in unreadable}

        # Each remedy is applied before the next doubt is sought, so that together they get past them all.
        reading = self._reading
        cells = self._cells
        columns = _read(cells, parsed, reading)
        found = doubt.doubt_marks(_may_be_numbers(columns), reading)
        found = found or doubt.doubt_points(_may_be_numbers(columns), cells.values(), reading)
        if found:
            doubts.append(found)
            reading = replace(reading, **found.remedy)
            columns = _read(cells, parsed, reading)
        if found := doubt.doubt_total(_may_be_numbers(columns), cells.values(), reading):
            doubts.append(found)
            cells = {name: column.head(len(column) - 1) for name, column in cells.items()}
            columns = _read(cells, parsed, reading)
        strays = [found for column in _may_be_numbers(columns) if (found := doubt.doubt_words(column))]
        strays += filter(None, map(doubt.doubt_infinity, _may_be_numbers(columns)))
        doubts += strays
        if markers := [marker for found in strays for marker in found.remedy.get("na", ())]:
            columns = _read(cells, parsed, replace(reading, na=[*(reading.na or ()), *markers]))
        doubts += filter(None, map(doubt.doubt_codes, columns))

        length = len(cells[self.names[0]])
        values = {column.name: _typed(column) for column in columns}
        hopeless = {found.column for found in doubts if not found.remedy} | unreadable
        stand_in = np.ones(length)
        frame = {name: stand_in if name in hopeless else values[name] for name in kinds}
        return pd.DataFrame(frame, index=range(length)), doubts

    def copy(self, name: str, as_text: bool, is_number: bool) -> Any:
        cells = self._cells[name]
        if found := doubt.doubt_formulas(name, cells, can_drop=False):
            raise found
        if as_text:
            return cells.text
        if cells.stored is not None:
            try:
                return pa.array(cells.stored)
            except (pa.ArrowException, OverflowError):  # a mix, such as numbers and text
                pass
        if is_number and (column := Column.read(name, Kind.NUMBERS, cells, self._reading)).is_numeric:
            return pa.array(column.as_numbers(), from_pandas=True)
        return pc.if_else(pc.equal(cells.text, ""), None, cells.text).cast(pa.string())


def _read(cells: dict[str, Cells], kinds: dict[str, Kind], reading: Reading) -> list[Column]:
    return [Column.read(name, kind, cells[name], reading) for name, kind in kinds.items()]


def _may_be_numbers(columns: list[Column]) -> list[Column]:
    return [column for column in columns if column.kind is not Kind.LABELS]


def _typed(column: Column) -> Any:
    if column.kind is Kind.LABELS:
        return column.as_text()
    if not column.is_numeric:
        truths = column.as_truths()
        return column.as_text() if truths is None else truths
    if column.kind is Kind.PREDICTOR and column.padded:
        return column.as_text().astype("category")
    if column.kind is Kind.CLASSES and (column.padded or (np.abs(column.numbers) >= EXACT_FLOATS).any()):
        return column.as_text()
    return column.as_numbers()
