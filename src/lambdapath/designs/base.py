"""`Matrix` and `Design`, which are the whole contract between a storage format for X and the rest of the package.

To add a format, subclass `Matrix`, set `shape`, and implement `take` and `read`. An instance can then be passed as X to
any fit or prediction, because every other method has a default that works on dense blocks from `read`. To make the
format fast, override `Matrix.design` to return a `Design` that implements `product` and `add_transposed` directly on
the stored data, and then whichever other defaults are worth it. `tests/designs/test_foreign_storage.py` does both.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lambdapath._support import cost_model, runtime
from lambdapath._support.kernels import native
from lambdapath._support.tiles import BLOCK_ENTRIES, DENSE_BATCH_COLUMNS, MIN_TILE_ROWS, TILE_ENTRIES, even_slices
from lambdapath._support.types import Array, BoundedProduct, Floats, Ints
from lambdapath.designs.moments import Moments, column_moments, joint_moments

# These two are for `Matrix.working_bytes`.
BYTES_PER_COLUMN = 600  # A column has a centre, a scale, sums, and a row of coefficients in each of two products.
BYTES_PER_ROW = 80  # A row has an index, and in `Matrix.moments` a weight and a response.

# Called as `to_residuals(eta, rows)`, it overwrites the linear predictors of some rows with their residuals.
ToResiduals = Callable[[Floats, slice], None]


class CompressedColumns(NamedTuple):
    """Some design columns in compressed sparse column (CSC) form, as coordinate descent reads them.

    The j-th of the columns is `multiplier[j]` times CSC column `stored[j]`, plus `shift[j]`.
    """

    values: Floats
    rows: Array  # The row of each value. It is empty if the columns are dense.
    starts: Ints  # Where each CSC column starts in `values`, and where the last one ends.
    stored: Ints
    multiplier: Floats
    shift: Floats

    @classmethod
    def of_dense(cls, columns: Floats) -> "CompressedColumns":
        n_rows, count = columns.shape
        starts = np.arange(count + 1) * n_rows
        return cls(columns.ravel("F"), np.empty(0, np.int32), starts, np.arange(count), np.ones(count), np.zeros(count))

    def to_scipy(self, n_rows: int) -> Any:
        """Copy the columns to a CSC array, without their multipliers and shifts."""
        rows = self.rows if len(self.rows) else np.arange(len(self.values)) % n_rows
        return sp.csc_array((self.values, rows, self.starts), shape=(n_rows, len(self.starts) - 1))[:, self.stored]


class Design(ABC):
    """The standardized design matrix Z, which is known only through its products.

    Column 0 is the intercept's column of ones. Column j ≥ 1 is (X[:, source[j]] − centre[j]) × multiplier[j], and the
    same formula gives the ones if X counts as 0 there.

    Only `product` and `add_transposed` must be implemented. In every method `columns` indexes Z and has no repeats,
    `weights` are not negative, and costs are in the units of `cost_model`. Several threads may call a design at once.
    """

    # The solver offers its faster methods according to these capabilities.
    is_dense = False  # Dense copies of columns are cheap to make, and no larger than X.
    has_compressed_columns = False  # `compressed_columns` is implemented.
    entry_cost = cost_model.SPARSE_ENTRY  # The cost of one stored entry in a product with a vector.
    rounded_entry_bytes = 2.0  # Descent rounds the columns in use to 16 bits, or to 2 if they have at most 4 values.

    def __init__(self, n_rows: int, source: Ints, centre: Floats, scale: Floats) -> None:
        """The last three arguments are those of `Matrix.design`, which do not include the intercept."""
        self.n_rows = n_rows
        self.n_columns = 1 + len(source)
        self.all_rows = slice(0, n_rows)
        self.source = np.concatenate([[0], source])
        self.centre = np.concatenate([[-1.0], centre])
        self.multiplier = np.concatenate([[1.0], 1 / scale])

    @abstractmethod
    def product(self, columns: Ints, beta: Floats, rows: slice) -> Floats:
        """Return Z[rows, columns] @ beta as a new C-ordered array, for `beta` of shape (columns, vectors).

        `rows` is either `all_rows` or one of `tiles`.
        """

    @abstractmethod
    def add_transposed(self, columns: Ints, r: Floats, rows: slice, out: Floats) -> None:
        """Add Z[rows, columns].T @ r to `out`, for `r` of shape (rows, vectors) and `rows` as in `product`."""

    # Products

    def tiles(self, n_vectors: int) -> list[slice]:
        """Cut the rows into tiles, so that a tile's product with this many vectors stays in cache."""
        return even_slices(self.n_rows, max(TILE_ENTRIES // n_vectors, MIN_TILE_ROWS))

    def transposed_times(self, columns: Ints, r: Floats) -> Floats:
        """Return Z[:, columns].T @ r."""
        out = np.zeros((len(columns), r.shape[1]))
        self.add_transposed(columns, r, self.all_rows, out)
        return out

    def estimate_transposed(self, r: Floats) -> BoundedProduct:
        """Return Z.T @ r for screening, which accepts an approximation whose error is bounded."""
        return BoundedProduct.exact(self.transposed_times(np.arange(self.n_columns), r))

    def gradient_pass(self, columns: Ints, beta: Floats, tiles: Sequence[slice], to_residuals: ToResiduals) -> Floats:
        """Sum Z[rows, columns].T @ r over some tiles, where `to_residuals` makes r from Z[rows, columns] @ beta."""
        out = np.zeros(beta.shape)
        for rows in tiles:
            runtime.check_interrupt()
            eta = self.product(columns, beta, rows)
            to_residuals(eta, rows)
            self.add_transposed(columns, eta, rows, out)
        return out

    def kernel_for(self, columns: Ints) -> tuple[native.DesignProducts, Ints] | None:
        """Return a compiled kernel for both products and these columns' indices in it, or None if there is none."""
        return None

    # Gram matrices

    def cross(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        """Return Z[:, left].T @ diag(weights) @ Z[:, right]."""
        out = np.empty((len(left), len(right)))
        for part in even_slices(len(left), DENSE_BATCH_COLUMNS):
            out[part] = self.transposed_times(right, self.to_dense(left[part]) * weights[:, None]).T
        return out

    def gram(self, weights: Floats, columns: Ints) -> Floats:
        """Return Z[:, columns].T @ diag(weights) @ Z[:, columns]."""
        return self.cross(weights, columns, columns)

    def approximate_gram(self, weights: Floats, columns: Ints) -> Floats:
        """Return the Gram matrix accurately enough for a Newton direction, which tolerates small errors."""
        return self.gram(weights, columns)

    def quantizes_gram(self, n_columns: int) -> bool:
        """Return whether `approximate_gram` rounds so many columns to 16 bits, having found them well conditioned."""
        return False

    def approximate_border(self, weights: Floats, new: Ints, columns: Ints) -> Floats:
        """Return the rows for the `new` columns of such a Gram matrix."""
        return self.cross(weights, new, columns)

    def diagonal(self, weights: Floats, columns: Ints) -> Floats:
        """Return the diagonal of the Gram matrix."""
        out = np.empty(len(columns))
        for part in even_slices(len(columns), DENSE_BATCH_COLUMNS):
            out[part] = weights @ self.to_dense(columns[part]) ** 2
        return out

    def row_gram(self, columns: Ints, weights: Floats) -> Floats:
        """Return Z[:, columns] @ diag(weights) @ Z[:, columns].T. An override may leave the columns uncentred."""
        total = np.zeros((self.n_rows, self.n_rows))
        for part in even_slices(len(columns), max(BLOCK_ENTRIES // self.n_rows, MIN_TILE_ROWS)):
            runtime.check_interrupt()
            block = self.to_dense(columns[part])
            block *= np.sqrt(weights[part])
            total += block @ block.T
        return total

    # Columns

    def to_dense(self, columns: Ints) -> Floats:
        """Return Z[:, columns] as a new dense array."""
        out = np.empty((self.n_rows, len(columns)))
        for part in even_slices(len(columns), DENSE_BATCH_COLUMNS):
            runtime.check_interrupt()
            out[:, part] = self.product(columns[part], np.eye(part.stop - part.start), self.all_rows)
        return out

    def dense_tile(self, columns: Ints, first: int, row_scale: Floats) -> Floats:
        """Return len(row_scale) rows of Z[:, columns] from row `first` on, each times its scale, in Fortran order."""
        return np.multiply(self.to_dense(columns)[first : first + len(row_scale)], row_scale[:, None], order="F")

    def compressed_columns(self, columns: Ints) -> CompressedColumns:
        """Return these columns, which exclude the intercept's. Call this only if `has_compressed_columns`."""
        raise NotImplementedError

    def factors(self) -> list[Ints]:
        """List sets of indicator columns in which no row has two ones, so that their Gram matrix is diagonal."""
        return []

    def shift(self, columns: Ints) -> Floats:
        """Return the value that each of these columns of Z takes where X is zero."""
        return -self.centre[columns] * self.multiplier[columns]

    # Costs

    def read_cost(self, columns: Ints) -> float:
        """Estimate the cost of multiplying the stored entries of these columns by one vector."""
        return self.entry_cost * self.n_rows * len(columns)

    def product_cost(self, columns: Ints) -> float:
        """Estimate the cost of `product` with one vector, including any other columns that it cannot skip."""
        return self.read_cost(columns)

    def gram_cost(self, columns: Ints) -> float:
        """Estimate the cost of `approximate_gram`."""
        return 2 * len(columns) * self.product_cost(columns)


class Matrix(ABC):
    """The numbers of X, or some of its rows, in one storage format. NaN marks a missing value.

    A subclass sets `shape` and implements `take` and `read`. A matrix is never modified, and several threads may read
    it at once.
    """

    shape: tuple[int, int]
    is_sparse = False  # `to_array` returns a SciPy sparse array.
    # Some columns have too many missing values to list, as genotypes do. `nonfinite` leaves those out, and whatever
    # the `missing` option says, a fit replaces them through `mean_filled` and a prediction through `filled`.
    fills_missing = False
    shares_reads = False  # A read of all columns is costly, and goes through `shared_read` so that folds can share it.

    @abstractmethod
    def take(self, rows: Ints) -> "Matrix":
        """Return the matrix of these rows. Every fold calls this, so it should share the stored data if it can."""

    @abstractmethod
    def read(self, rows: Ints, columns: Ints) -> Floats:
        """Return X[np.ix_(rows, columns)] as a new float64 array. The indices are in any order, without repeats."""

    # Products

    def design(self, source: Ints, centre: Floats, scale: Floats) -> Design:
        """Return the design whose columns are the ones, and then (X[:, source] − centre) / scale."""
        return _BlockwiseDesign(self, source, centre, scale)

    def raw_design(self, source: Ints) -> Design:
        """Return the design whose columns are the ones, and then X[:, source] unchanged."""
        return self.design(source, np.zeros(len(source)), np.ones(len(source)))

    def times(self, columns: Ints, coefs: Floats, constant: Floats) -> Floats:
        """Return X[:, columns] @ coefs + constant, for `coefs` of shape (columns, vectors)."""
        design = self.raw_design(columns)
        return design.product(np.arange(design.n_columns), np.vstack([constant, coefs]), design.all_rows)

    # Summaries

    def summary(self, weights: Floats) -> Moments:
        """Return the weighted means and variances of the columns. A constant column's variance is exactly zero."""
        parts = [column_moments(block, weights) for _, block in self._column_blocks()]
        mean, scatter = np.hstack([[part.mean, part.scatter] for part in parts])
        return Moments(self.shape[0], weights.sum(), mean, scatter)

    def moments(self, weights: Floats, y: Floats, blocks: Sequence[Ints]) -> list[Moments]:
        """Return the means and cross-products of [X, y] over each block of rows. A block's rows are increasing."""
        if len(blocks) == 1 and len(blocks[0]) == self.shape[0]:
            return [self._moments_of_all_rows(weights, y)]
        # Each block is summed as a separate matrix, so that its rounding cannot depend on the other rows.
        return [self.take(rows).moments(weights[rows], y[rows], [np.arange(len(rows))])[0] for rows in blocks]

    def fingerprint(self, summary: Moments) -> Floats:
        """Return each column's product with a fixed pseudo-random vector whose entries sum to zero.

        Columns with different fingerprints differ by more than a constant. That picks out candidate duplicate columns,
        and shows when the data have changed since a fit.
        """
        if summary.fingerprint is not None:
            return summary.fingerprint
        varying, sd, design = self._standardized(summary)
        products = design.transposed_times(np.arange(design.n_columns), native.probe_vector(self.shape[0])[:, None])
        fingerprint = np.zeros(self.shape[1])
        fingerprint[varying] = products[1:, 0] * sd
        return fingerprint

    # Missing values

    def nonfinite(self) -> tuple[Ints, Ints, Floats]:
        """Return the rows, the columns and the values of the entries that are NaN or infinite."""
        found = []
        for part, block in self._column_blocks():
            rows, columns = np.nonzero(~np.isfinite(block))
            found.append((rows, part.start + columns, block[rows, columns]))
        rows, columns, values = map(np.concatenate, zip(*found, strict=True))
        return rows, columns, values

    def imputed(self, rows: Ints, columns: Ints, fills: Floats) -> "Matrix":
        """Return this matrix with `fills[j]` in each non-finite entry of column j. `rows` and `columns` list them."""
        return _ImputedMatrix(self, fills)

    def filled(self, fills: Floats) -> "Matrix":
        """Return this matrix with `fills[j]` for each missing value of column j that `nonfinite` does not list."""
        return self

    def mean_filled(self, weights: Floats) -> "Matrix":
        """Fill those missing values with their column's weighted mean, whatever they were filled with before."""
        return self

    # Conversion, for work that needs X's values and not just products: bases, histograms and users' callbacks

    @property
    def numpy_array(self) -> Array | None:
        """The NumPy array that holds exactly this matrix, if there is one. It must not be written to."""
        return None

    def to_array(self, columns: Ints | None = None) -> Any:
        """Return some columns, by default all, as a NumPy or SciPy array that must not be written to."""
        n, p = self.shape
        if (array := self.numpy_array) is not None:
            return select_columns(array, columns)
        columns = np.arange(p) if columns is None else columns
        runtime.require_memory(8.0 * n * len(columns), f"A dense copy of {len(columns):,} columns of X", "")
        return self.read(np.arange(n), columns)

    def column(self, index: int) -> Array:
        """Return one column as a dense vector that must not be written to."""
        if (array := self.numpy_array) is not None:
            return array[:, index]
        array = self.to_array(np.array([index]))
        return (array.toarray() if self.is_sparse else array)[:, 0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        array = self.to_array()
        return np.asarray(array.toarray() if self.is_sparse else array, dtype, copy=copy)

    # Sizes

    @property
    def n_entries(self) -> int:
        """The number of values or codes that are stored."""
        return self.shape[0] * self.shape[1]

    @property
    def max_gram_entries(self) -> int:
        """The size up to which least squares is faster on the whole Gram matrix than on the rows."""
        return self.n_entries

    @property
    def working_bytes(self) -> int:
        """An upper bound on what `take`, `moments` and one design allocate on a thread, besides what they return.

        It allows for products with 24 vectors and Gram matrices of 5,000 columns. With more, the results dominate.
        """
        n, p = self.shape
        blocks = 4 * 8 * min(n * p, max(BLOCK_ENTRIES, n))  # A block from `read` may have four float64 copies.
        return BYTES_PER_ROW * n + BYTES_PER_COLUMN * p + blocks

    @property
    def shared_bytes(self) -> int:
        """The part of `working_bytes` that a design of all the rows shares with those of its folds."""
        return 0

    def _column_blocks(self) -> Iterator[tuple[slice, Floats]]:
        n, p = self.shape
        for part in even_slices(p, max(BLOCK_ENTRIES // n, 1)):
            runtime.check_interrupt()
            yield part, self.read(np.arange(n), np.arange(part.start, part.stop))

    def _standardized(self, summary: Moments) -> tuple[Ints, Floats, Design]:
        """Return the columns that are not constant, their standard deviations, and their standardized design."""
        varying = np.flatnonzero(summary.variance > 0)
        sd = np.sqrt(summary.variance[varying])
        return varying, sd, self.design(varying, summary.mean[varying], sd)

    def _moments_of_all_rows(self, weights: Floats, y: Floats) -> Moments:
        summary, response = self.summary(weights), joint_moments(y, weights)
        varying, sd, design = self._standardized(summary)
        columns = np.arange(1, design.n_columns)
        with_y = design.transposed_times(columns, (y - response.mean) * weights[:, None]) * sd[:, None]

        p = self.shape[1]
        scatter = np.zeros((p + y.shape[1], p + y.shape[1]))
        scatter[np.ix_(varying, varying)] = design.gram(weights, columns) * sd * sd[:, None]
        scatter[varying, p:] = with_y
        scatter[p:, varying] = with_y.T
        scatter[p:, p:] = response.scatter
        return Moments(summary.rows, summary.weight, np.concatenate([summary.mean, response.mean]), scatter)


class DesignBackedMatrix(Matrix):
    """A format that overrides `design`, and reads its entries through that design."""

    def read(self, rows: Ints, columns: Ints) -> Floats:
        return self.take(rows).raw_design(columns).to_dense(np.arange(1, len(columns) + 1))


def select_columns(array: Any, columns: Ints | None) -> Any:
    """Return `array[:, columns]`, without a copy if that is the whole array."""
    is_whole = columns is None or (len(columns) == array.shape[1] and (columns[1:] > columns[:-1]).all())
    return array if is_whole else array[:, columns]


class _BlockwiseDesign(Design):
    """The default design, which standardizes and multiplies one dense block from `Matrix.read` at a time."""

    def __init__(self, matrix: Matrix, source: Ints, centre: Floats, scale: Floats) -> None:
        super().__init__(matrix.shape[0], source, centre, scale)
        self.matrix = matrix

    def product(self, columns: Ints, beta: Floats, rows: slice) -> Floats:
        eta = np.zeros((rows.stop - rows.start, beta.shape[1]))
        eta += beta[columns == 0].sum(axis=0)
        for part, block in self._blocks(columns, rows):
            eta += block @ beta[part]
        return eta

    def add_transposed(self, columns: Ints, r: Floats, rows: slice, out: Floats) -> None:
        out[columns == 0] += r.sum(axis=0)
        for part, block in self._blocks(columns, rows):
            out[part] += block.T @ r

    def _blocks(self, columns: Ints, rows: slice) -> Iterator[tuple[Ints, Floats]]:
        """Yield positions in `columns` and their standardized values, for all but the intercept's column."""
        indices, positions = np.arange(rows.start, rows.stop), np.flatnonzero(columns)
        for part in even_slices(len(positions), max(BLOCK_ENTRIES // max(len(indices), 1), 1)):
            runtime.check_interrupt()
            chosen = columns[positions[part]]
            block = self.matrix.read(indices, self.source[chosen])
            block -= self.centre[chosen]
            block *= self.multiplier[chosen]
            yield positions[part], block


class _ImputedMatrix(Matrix):
    """The default result of `Matrix.imputed`, which fills in missing values as they are read, and copies nothing."""

    def __init__(self, matrix: Matrix, fills: Floats) -> None:
        self.matrix = matrix
        self.fills = fills
        self.shape = matrix.shape

    def take(self, rows: Ints) -> Matrix:
        return _ImputedMatrix(self.matrix.take(rows), self.fills)

    def read(self, rows: Ints, columns: Ints) -> Floats:
        block = self.matrix.read(rows, columns)
        return np.where(np.isfinite(block), block, self.fills[columns])
