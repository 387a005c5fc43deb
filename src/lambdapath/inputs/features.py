"""X as a matrix of numbers, with a record of the cells that have none."""

from dataclasses import dataclass, field

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.designs import Matrix
from lambdapath.inputs.schema import Schema


@dataclass(frozen=True)
class Features:
    """`gaps` are the rows and columns of the matrix's NaN. `averaged` are rows that get a factor's mean effect."""

    matrix: Matrix
    gaps: tuple[Ints, Ints] | None = None
    averaged: list[tuple[Ints, slice]] = field(default_factory=list)

    @classmethod
    def scanned(cls, matrix: Matrix, schema: Schema) -> "Features":
        """Finds the gaps, and refuses infinities."""
        rows, columns, values = matrix.nonfinite()
        infinite = np.flatnonzero(np.isinf(values))
        if len(infinite):
            first = infinite[rows[infinite].argmin()]
            raise ValueError(
                f"X has {values[first]} in {schema.describe(columns[first])}, row {rows[first]}. Values must be finite."
            )
        return cls(matrix, (rows, columns) if len(rows) else None)

    def gaps_by_column(self, schema: Schema) -> dict[str, Ints]:
        if self.gaps is None:
            return {}
        rows, columns = self.gaps
        order = np.argsort(columns, kind="stable")
        found, starts = np.unique(columns[order], return_index=True)
        return {
            schema.describe(column): part for column, part in zip(found, np.split(rows[order], starts[1:]), strict=True)
        }

    def take(self, rows: Ints) -> "Features":
        """For rows without repeats."""
        if self.gaps is None:
            return Features(self.matrix.take(rows))
        position = np.full(self.matrix.shape[0], -1)
        position[rows] = np.arange(len(rows))
        kept = position[self.gaps[0]] >= 0
        return Features(
            self.matrix.take(rows), (position[self.gaps[0][kept]], self.gaps[1][kept]) if kept.any() else None
        )

    def filled(self, means: Floats) -> Matrix:
        return self.matrix if self.gaps is None else self.matrix.replaced(*self.gaps, means[self.gaps[1]])

    def imputed(self, weights: Floats) -> Matrix:
        """Fills each gap with its column's weighted mean over these rows, or with 0 if it has no value at all."""
        if self.gaps is None:
            return self.matrix
        (rows, columns), (n, p) = self.gaps, self.matrix.shape
        present = 1 - np.bincount(columns, weights[rows], p) / weights.sum()
        sums = self.filled(np.zeros(p)).summary(weights).mean
        return self.filled(np.divide(sums, present, out=np.zeros(p), where=np.bincount(columns, minlength=p) < n))


def rows_with_gaps(gaps: dict[str, Ints], n_rows: int) -> Mask:
    found = np.zeros(n_rows, bool)
    for rows in gaps.values():
        found[rows] = True
    return found


def refuse_gaps(gaps: dict[str, Ints], n_rows: int, remedy: str) -> None:
    if not gaps:
        return
    places = [f"{name} ({len(rows):,}, first in row {rows.min()})" for name, rows in list(gaps.items())[:8]]
    more = f" and {len(gaps) - 8:,} more columns" if len(gaps) > 8 else ""
    count = rows_with_gaps(gaps, n_rows).sum()
    raise ValueError(f"{count:,} of {n_rows:,} rows have missing values (NaN), in {', '.join(places)}{more}. {remedy}")
