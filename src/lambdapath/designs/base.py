"""What the solver asks of X. A new storage format implements these two classes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Estimate, Floats, Ints
from lambdapath.designs.moments import Moments

TILE_ENTRIES = 2**15  # of the linear predictor, which then stays in cache between the two products

Kernel = native.Dense | native.Sparse | native.Factors


class Compressed(NamedTuple):
    """For coordinate descent: design column j is `factor[j]` times column `stored[j]`, plus `shift[j]`."""

    values: Floats
    places: Array  # the row of each value; empty if the columns are dense
    starts: Ints
    stored: Ints
    factor: Floats
    shift: Floats


class Design(ABC):
    """Column 0 is all ones. Column j is (X[:, source[j]] − centre[j]) × factor[j]."""

    kernel: Kernel

    def __init__(self, n_rows: int, source: Ints, centre: Floats, scale: Floats) -> None:
        self.n_rows = n_rows
        self.source = np.concatenate([[0], source])
        self.centre = np.concatenate([[0.0], centre])
        self.factor = np.concatenate([[1.0], 1 / scale])

    @property
    def n_columns(self) -> int:
        return len(self.source)

    def tiles(self, width: int) -> list[slice]:
        return row_tiles(self.n_rows, max(TILE_ENTRIES // width, 256))

    def product(self, columns: Ints, beta: Floats, rows: slice) -> Floats:
        """Z[rows, columns] @ beta, for one of `tiles` or for all rows."""
        eta = native.aligned_table(rows.stop - rows.start, beta.shape[1])
        kernel, columns = self._route(columns)
        kernel.product(columns, beta, rows.start, eta)
        return eta

    def add_transposed(self, columns: Ints, r: Floats, rows: slice, out: Floats) -> None:
        """Adds Z[rows, columns].T @ r to `out`."""
        kernel, columns = self._route(columns)
        kernel.add_transposed(columns, r, rows.start, out)

    def estimate_transposed(self, r: Floats) -> Estimate:
        """Z.T @ r, to within a stated bound."""
        out = np.zeros((self.n_columns, r.shape[1]))

        def fill(parts: Sequence[slice]) -> None:
            for part in parts:
                runtime.checkpoint()
                self.add_transposed(np.arange(part.start, part.stop), r, slice(0, self.n_rows), out[part])

        work = r.shape[1] * self.product_cost(np.arange(self.n_columns))
        runtime.spread(
            fill, runtime.shares(row_tiles(self.n_columns, int(2e9 * self.n_columns / (work + 1)) + 1), work)
        )
        return Estimate.exact(out)

    def transposed_times(self, columns: Ints, r: Floats) -> Floats:
        out = np.zeros((len(columns), r.shape[1]))
        self.add_transposed(columns, r, slice(0, self.n_rows), out)
        return out

    def _route(self, columns: Ints) -> tuple[Kernel, Ints]:
        """The kernel that reads these columns best, and its numbers for them."""
        return self.kernel, columns

    @abstractmethod
    def gram(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        """Z[:, left].T @ diag(weights) @ Z[:, right], for weights ≥ 0."""

    def rough_gram(self, weights: Floats, columns: Ints) -> Floats:
        """The same for one set of columns, near enough to steer by."""
        return self.gram(weights, columns, columns)

    @abstractmethod
    def row_gram(self, columns: Ints, weights: Floats) -> Floats:
        """Z[:, columns] @ diag(weights) @ Z[:, columns].T, up to a shift of each column."""

    @abstractmethod
    def compressed(self, columns: Ints) -> Compressed: ...

    @abstractmethod
    def read_cost(self, columns: Ints) -> float:
        """One product of these columns with a vector, in flops of a dense matrix product."""

    def product_cost(self, columns: Ints) -> float:
        """The same, counting any other columns that `product` cannot skip."""
        return self.read_cost(columns)

    @abstractmethod
    def gram_cost(self, columns: Ints) -> float: ...


class Matrix(ABC):
    """X as the caller gave it, or some of its rows."""

    shape: tuple[int, int]

    @abstractmethod
    def take(self, rows: Ints) -> "Matrix": ...

    @abstractmethod
    def summary(self, weights: Floats) -> Moments:
        """Means and variances."""

    @abstractmethod
    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        """The moments of [X, y] over each block of rows, in one read of X."""

    @abstractmethod
    def design(self, source: Ints, centre: Floats, scale: Floats) -> Design: ...

    @abstractmethod
    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        """The rows, columns and values of the entries that are NaN or infinite."""

    @abstractmethod
    def replaced(self, rows: Ints, columns: Ints, values: Floats) -> "Matrix":
        """A copy with some of its stored entries changed."""

    @property
    @abstractmethod
    def entries(self) -> int: ...

    @property
    @abstractmethod
    def copy_size(self) -> int:
        """The bytes that `take` and a design may allocate."""

    def times(self, columns: Ints, coefs: Floats, constant: Floats) -> Floats:
        """X[:, columns] @ coefs + constant."""
        design = self.design(columns, np.zeros(len(columns)), np.ones(len(columns)))
        return design.product(np.arange(len(columns) + 1), np.vstack([constant, coefs]), slice(0, self.shape[0]))


def row_tiles(n_rows: int, most: int) -> list[slice]:
    if n_rows <= most:
        return [slice(0, n_rows)] * (n_rows > 0)
    count = -(-n_rows // most)
    return [slice(n_rows * k // count, n_rows * (k + 1) // count) for k in range(count)]
