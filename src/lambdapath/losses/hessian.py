"""The Hessian of a `RowLoss` in the coefficients, Z' W Z.

Z is the design, and W is the family's Hessian in the linear predictor η. The three classes differ in the structure of
W. `solver/interfaces.py` documents their methods.
"""

from itertools import combinations
from typing import Any

import numpy as np

from lambdapath._support import cost_model, runtime
from lambdapath._support.kernels import native, submatrix
from lambdapath._support.runtime import cached_property
from lambdapath._support.tiles import BLOCK_ENTRIES, DENSE_BATCH_COLUMNS, MIN_TILE_ROWS, even_slices
from lambdapath._support.types import Floats, Ints
from lambdapath.designs import Design
from lambdapath.families import RowWeights
from lambdapath.solver.interfaces import ArrowBlocks, InMemoryCurvature, RowSpace
from lambdapath.solver.scaling import Layout

DENSE_TILE_ENTRIES = 2 * BLOCK_ENTRIES  # The entries of Z that a multinomial Hessian makes dense at a time.
RANK_TOLERANCE = 1e-13  # An eigenvalue below this fraction of the largest is taken as zero.


class RowHessian(InMemoryCurvature):
    """The Hessian of an ordinary GLM, in which W is diagonal. Unless it is `exact`, it may come from a rounded Z."""

    def __init__(
        self,
        design: Design,
        layout: Layout,
        weights: RowWeights,
        centred: bool,
        exact: bool,
        row_gram_cache: dict[bytes, Floats],
    ) -> None:
        """`row_gram_cache` belongs to the loss, and carries the last Z Z' from one Hessian to the next."""
        self.design = design
        self.layout = layout
        self.weights = weights
        self.centred = centred
        self.exact = exact
        self.row_gram_cache = row_gram_cache
        self.row_weights = weights.diagonal
        self.magnitude = weights.magnitude

    def block(self, coordinates: Ints) -> Floats:
        return self._gram(self.row_weights[0], self.layout.column[coordinates])

    def border(self, new: Ints, coordinates: Ints) -> Floats:
        cross = self.design.cross if self.exact else self.design.approximate_border
        return cross(self.row_weights[0], self.layout.column[new], self.layout.column[coordinates])

    def is_rounded(self, size: int) -> bool:
        return not self.exact and self.layout.n_outputs == 1 and self.design.quantizes_gram(size)

    def means(self, coordinates: Ints) -> Floats:
        return self.design.transposed_times(self.layout.column[coordinates], self.row_weights.T)[:, 0] / self.magnitude

    def dense_columns(self, coordinates: Ints) -> Floats:
        roots = np.sqrt(self.row_weights[0])
        columns = self.design.dense_tile(self.layout.column[coordinates], 0, roots).T
        if self.centred:
            native.add_outer(columns @ (roots / (roots @ roots)), -roots, columns)
        return columns

    def arrow(self, levels: Ints, others: Ints) -> ArrowBlocks:
        design, weights = self.design, self.row_weights[0]
        levels, others = self.layout.column[levels], self.layout.column[others]
        shift = design.shift(levels)
        corner = design.gram(weights, others)
        border = design.cross(weights, others, levels)
        diagonal = design.diagonal(weights, levels)
        if self.centred:
            border -= np.outer(corner[0], shift)
            diagonal -= shift * (2 * border[0] + shift * corner[0, 0])
        return ArrowBlocks(diagonal, border, corner, shift)

    def row_space(self, coordinates: Ints, weights: Floats) -> RowSpace:
        columns, design = self.layout.column[coordinates], self.design
        key = columns.tobytes()
        if key not in self.row_gram_cache:
            self.row_gram_cache.clear()
            self.row_gram_cache[key] = design.row_gram(columns, weights)
        root = self._root
        eigenvalues, vectors = np.linalg.eigh(root.T @ self.row_gram_cache[key] @ root)
        vectors = root @ vectors
        return RowSpace(
            eigenvalues.clip(0),
            lambda beta: vectors.T @ design.product(columns, beta, design.all_rows),
            lambda values: design.transposed_times(columns, vectors @ values),
        )

    @cached_property
    def _root(self) -> Floats:
        """A square root R, with R R' = W, once the intercept has been profiled out."""
        roots = np.sqrt(self.row_weights[0])
        return np.diag(roots) - (np.outer(roots**2, roots / (roots @ roots)) if self.centred else 0)

    def _gram(self, weights: Floats, columns: Ints) -> Floats:
        return self.design.gram(weights, columns) if self.exact else self.design.approximate_gram(weights, columns)


class InteractingHessian(RowHessian):
    """The Hessian of a Cox model, in which the risk sets make W a full matrix: a diagonal minus a product."""

    def block(self, coordinates: Ints) -> Floats:
        columns = self.layout.column[coordinates]
        if self._low_rank_part is not None:
            means = self.design.transposed_times(columns, self._low_rank_part)
            return self._gram(self.row_weights[0], columns) - means @ means.T
        block = np.empty((len(columns), len(columns)))
        for part in even_slices(len(columns), DENSE_BATCH_COLUMNS):
            block[part.start :, part] = self._exact_cross(columns[part], columns[part.start :])
            block[part, part.stop :] = block[part.stop :, part].T
        return block

    def border(self, new: Ints, coordinates: Ints) -> Floats:
        left, right = self.layout.column[new], self.layout.column[coordinates]
        if self._low_rank_part is not None:
            means, other_means = (self.design.transposed_times(side, self._low_rank_part) for side in (left, right))
            return super().border(new, coordinates) - means @ other_means.T
        return np.vstack(
            [self._exact_cross(left[part], right).T for part in even_slices(len(left), DENSE_BATCH_COLUMNS)]
        )

    def dense_columns(self, coordinates: Ints) -> Floats:
        if self.design.n_rows > cost_model.MAX_ROWS_FOR_ROOT:
            return super().dense_columns(coordinates)  # With this many rows, W's diagonal is a fair approximation.
        return self.design.transposed_times(self.layout.column[coordinates], self._root)

    @cached_property
    def _root(self) -> Floats:
        assert self.weights.times
        eigenvalues, vectors = np.linalg.eigh(self.weights.times(np.eye(self.design.n_rows)))
        kept = np.where(eigenvalues > RANK_TOLERANCE * eigenvalues[-1], eigenvalues, 0)
        return np.ascontiguousarray(vectors * np.sqrt(kept))

    @cached_property
    def _low_rank_part(self) -> Floats | None:
        """A thin matrix U such that W is approximately diag(w) − U U', if an approximation is allowed."""
        return self.weights.low_rank_part() if self.weights.low_rank_part and not self.exact else None

    def _exact_cross(self, few: Ints, columns: Ints) -> Floats:
        """Return Z[:, columns].T @ W @ Z[:, few]."""
        assert self.weights.times
        runtime.check_interrupt()
        dense = self.design.product(few, np.eye(len(few)), self.design.all_rows)
        return self.design.transposed_times(columns, self.weights.times(dense))


class MultiOutputHessian(RowHessian):
    """The Hessian for several responses or classes.

    The entry for two coefficients is the product of their columns, weighted by each row's second derivative in their
    two outputs. For classes with probabilities p, those derivatives are diag(p) − p p'.
    """

    def block(self, coordinates: Ints) -> Floats:
        return self._entries(coordinates, None)

    def border(self, new: Ints, coordinates: Ints) -> Floats:
        return self._entries(new, coordinates)

    def _entries(self, left: Ints, right: Ints | None) -> Floats:
        """Return the entries in rows `left` and columns `right`, or the symmetric block on `left` if that is None."""
        layout = self.layout
        both = left if right is None else np.concatenate([left, right])
        outputs = layout.output[both]
        if outputs.min() == outputs.max():
            return self._weighted_cross(
                np.abs(self._pair_weights(outputs[0], outputs[0])),
                layout.column[left],
                None if right is None else layout.column[right],
            )
        if self.weights.coupling is not None:
            by_pairs, by_rows = coupled_costs(self.design, layout, left if right is None else right)
            if by_rows < by_pairs:
                return self._from_rows(left, right)
        return self._from_pairs(left, right)

    def _from_pairs(self, left: Ints, right: Ints | None) -> Floats:
        """Assemble the entries from one Gram matrix per pair of outputs. This suits columns that most outputs use."""
        layout, outputs = self.layout, self.layout.n_outputs
        left_columns, left_cells = layout.tabulate(left)
        right_columns, right_cells = (left_columns, left_cells) if right is None else layout.tabulate(right)
        other = None if right is None else right_columns
        table = np.zeros((outputs, len(left_columns), outputs, len(right_columns)))
        if self.weights.coupling is None:  # Independent responses all have the same weights.
            every = np.arange(outputs)
            table[every, :, every] = self._weighted_cross(self.row_weights[0], left_columns, other)
        else:
            # Each row of diag(p) − p p' sums to zero, so a diagonal block is minus the sum of those beside it.
            for k, m in combinations(range(outputs), 2):
                gram = self._weighted_cross(-self._pair_weights(k, m), left_columns, other)
                table[k, :, m] = table[m, :, k] = -gram
                table[k, :, k] += gram
                table[m, :, m] += gram
        left_cells = left_cells % outputs * len(left_columns) + left_cells // outputs
        right_cells = right_cells % outputs * len(right_columns) + right_cells // outputs
        return submatrix(table.reshape(outputs * len(left_columns), -1), left_cells, right_cells)

    def _from_rows(self, left: Ints, right: Ints | None) -> Floats:
        """Compute the entries from one dense column per coordinate. This suits outputs that use different columns."""
        layout, coupling = self.layout, self.weights.coupling
        assert coupling is not None
        wide = left if right is None else right
        between, within = np.zeros((2, len(left), len(wide)))
        # A large product within the classes is taken one class at a time, which leaves out the unwanted pairs.
        parts: list[tuple[Any, Any, Any]] = [(slice(None),) * 3]
        if self.design.n_rows * within.size > cost_model.ITERATION * layout.n_outputs:
            parts = [(*pair, np.ix_(*pair)) for pair in zip(*map(layout.by_output, (left, wide)), strict=True)]
        for rows in even_slices(self.design.n_rows, max(DENSE_TILE_ENTRIES // len(wide), MIN_TILE_ROWS)):
            runtime.check_interrupt()
            first = self._dense_rows(left, rows)
            second = first if right is None else self._dense_rows(right, rows)
            # Within one class the weight is p (1 − p), which is formed per row to avoid cancellation in the sums.
            variances = np.maximum(self.row_weights[:, rows] - coupling[:, rows] ** 2, 0)
            for ours, theirs, pairs in parts:
                within[pairs] += (first[ours] * variances[layout.output[left[ours]]]) @ second[theirs].T
            first = first * coupling[layout.output[left], rows]
            between -= first @ (first if right is None else second * coupling[layout.output[wide], rows]).T
        return np.where(layout.output[left, None] == layout.output[wide], within, between)

    def _dense_rows(self, coordinates: Ints, rows: slice) -> Floats:
        """Return each coordinate's column of Z on some rows, with shape (coordinates, rows)."""
        columns, cells = self.layout.tabulate(coordinates)
        dense = self.design.dense_tile(columns, rows.start, np.ones(rows.stop - rows.start))
        return dense.T[cells // self.layout.n_outputs]

    def _weighted_cross(self, weights: Floats, left: Ints, right: Ints | None) -> Floats:
        return self._gram(weights, left) if right is None else self.design.cross(weights, left, right)

    def _pair_weights(self, k: int, m: int) -> Floats:
        """Return each row's second derivative in outputs k and m."""
        coupling = self.weights.coupling
        if coupling is None:
            return self.row_weights[k]
        return (self.row_weights[k] if k == m else 0.0) - coupling[k] * coupling[m]


def coupled_costs(design: Design, layout: Layout, coordinates: Ints) -> tuple[float, float]:
    """Estimate the costs of a multinomial Hessian from pairs of outputs, and from dense columns."""
    columns = layout.columns_of(coordinates)
    size = len(coordinates)
    outputs = layout.n_outputs
    by_pairs = outputs * (outputs - 1) / 2 * (cost_model.ITERATION + design.gram_cost(columns))
    by_pairs += cost_model.ASSEMBLED_ENTRY * (outputs * len(columns)) ** 2
    if design.n_rows * size > DENSE_TILE_ENTRIES and not design.is_dense:
        return by_pairs, np.inf
    by_rows = 2 * cost_model.ITERATION + design.n_rows * size * (3 * size + cost_model.WRITTEN_ENTRY)
    return by_pairs, by_rows + cost_model.ASSEMBLED_ENTRY * size**2
