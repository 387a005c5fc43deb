"""Finding the table in a sparse X: runs of indicator columns that share no row, beside columns of numbers."""

from typing import NamedTuple

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Ints
from lambdapath.designs.dense import DenseMatrix
from lambdapath.designs.indicators import NO_COLUMN, Factor
from lambdapath.designs.table import TableMatrix

# A table stores a code or a number for each row and part, zeros too. Its loops are faster enough to pay for this many
# for each nonzero, and for a few parts more.
MOST_WASTE = 1.3
FREE_PARTS = 5
FIRST_LOOK = 4096  # rows, which nearly always settle a question about a fold without reading the rest


class FoundTable(NamedTuple):
    """A sparse X as a table, with the reasons for its cuts.

    `clashes` holds each factor that directly follows another. It was cut off because its first level shares a row.
    """

    table: TableMatrix
    clashes: list[int]

    def take(self, rows: Ints) -> TableMatrix | None:
        """These rows, if a search of them alone would find this same table. Then no other row has shaped it."""
        numbers, codes = self.table.numbers.values, self.table.indicators.codes

        def unexplained(part: Ints, columns: list[int], factors: list[int]) -> tuple[list[int], list[int]]:
            return (
                [k for k in columns if _only_zeros_and_ones(numbers[part, k])],
                [f for f in factors if not ((codes[f][part] == 0) & (codes[f - 1][part] >= 0)).any()],
            )

        doubts = unexplained(rows[:FIRST_LOOK], list(range(len(self.table.number_columns))), self.clashes)
        if any(unexplained(rows, *doubts)):
            return None
        table = self.table.take(rows)
        return table if _is_compact(table) else None


def find_table(array: native.SparseArray, shape: tuple[int, int], entries: int) -> FoundTable | None:
    """None where X is not of that kind."""
    n, p = shape
    opens, indicator = np.empty(p, bool), np.empty(p, bool)
    if not n or not array.find_factors(int(_most_parts(entries, n)), opens, indicator):
        return None
    firsts = np.flatnonzero(opens & indicator)
    factor = np.cumsum(opens & indicator) - 1
    level = np.full(p, NO_COLUMN)
    level[indicator] = np.flatnonzero(indicator) - firsts[factor[indicator]]
    codes = np.full((len(firsts), n), NO_COLUMN, np.int32)
    # Row-major, even for one column. A list of rows is then summed in the same order as a table of just those rows.
    n_numbers = p - np.count_nonzero(indicator)
    numbers = np.zeros((n, 2 if n_numbers == 1 else n_numbers))
    array.write_table(np.where(indicator, factor, np.cumsum(~indicator) - 1), level, codes, numbers)

    sizes = np.bincount(factor[indicator], minlength=len(firsts))
    factors = [Factor(own, first + np.arange(size)) for own, first, size in zip(codes, firsts, sizes, strict=True)]
    table = TableMatrix(DenseMatrix(numbers[:, :n_numbers]), np.flatnonzero(~indicator), factors, p)
    clashes = [f for f, first in enumerate(firsts) if first and indicator[first - 1]]
    return FoundTable(table, clashes) if _is_compact(table) else None


def _most_parts(nonzeros: int, n_rows: int) -> float:
    return MOST_WASTE * nonzeros / n_rows + FREE_PARTS


def _is_compact(table: TableMatrix) -> bool:
    indicators, numbers = table.indicators, table.numbers
    parts = len(table.number_columns) + len(indicators.codes)
    nonzeros = int(indicators.counts[indicators.column_of_slot >= 0].sum())
    for k in range(len(table.number_columns)):
        if parts <= _most_parts(nonzeros, table.shape[0]):
            break
        nonzeros += int(np.count_nonzero(numbers.values[numbers.rows, k]))
    return parts <= _most_parts(nonzeros, table.shape[0])


def _only_zeros_and_ones(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())
