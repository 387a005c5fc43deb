"""The Hessian in the coefficients, from a design and the family's Hessian in η."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations, product

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints
from lambdapath.designs import DenseDesign, Design
from lambdapath.designs.base import WRITTEN_AT_ONCE, row_tiles
from lambdapath.families import RowWeights
from lambdapath.solver.interfaces import RowsCurvature, RowSpace
from lambdapath.solver.layout import Layout

MOST_ROWS_FOR_ROOT = 2000  # beyond this, one LAPACK call would keep Ctrl-C waiting
ROUNDING = 1e-13  # of the largest eigenvalue


class RowHessian(RowsCurvature):
    """For one output whose rows do not interact: Z' diag(w) Z. Unless it is `exact`, Z may be rounded."""

    def __init__(
        self,
        design: Design,
        layout: Layout,
        weights: RowWeights,
        centred: bool,
        exact: bool,
        row_grams: dict[bytes, Floats],
    ) -> None:
        """`row_grams` keeps the design's latest Z Z' from one Hessian to the next."""
        self.design = design
        self.layout = layout
        self.weights = weights
        self.centred = centred
        self.exact = exact
        self.row_grams = row_grams
        self.row_weights = weights.diagonal
        self.level = weights.level

    def block(self, coordinates: Ints) -> Floats:
        return self._gram(self.row_weights[0], self.layout.column[coordinates])

    def border(self, new: Ints, coordinates: Ints) -> Floats:
        return self.design.cross(self.row_weights[0], self.layout.column[new], self.layout.column[coordinates])

    def operator(self, coordinates: Ints) -> Callable[[Floats], Floats]:
        columns, places = self.layout.tabulate(coordinates)
        diagonal = self.row_weights.T.copy()
        coupling = None if self.weights.coupling is None else self.weights.coupling.T.copy()

        def respond(eta: Floats, rows: slice) -> None:
            shared = 0 if coupling is None else np.einsum("ik,ik->i", coupling[rows], eta)[:, None] * coupling[rows]
            eta *= diagonal[rows]
            eta -= shared

        def times(vector: Floats) -> Floats:
            table = np.zeros((len(columns), self.layout.n_outputs))
            table.ravel()[places] = vector
            return self.design.round_trip(columns, table, self.design.tiles(table.shape[1]), respond).ravel()[places]

        return times

    def means(self, coordinates: Ints) -> Floats:
        return self.design.transposed_times(self.layout.column[coordinates], self.row_weights.T)[:, 0] / self.level

    def dense_columns(self, coordinates: Ints) -> Floats:
        assert isinstance(self.design, DenseDesign)
        roots = np.sqrt(self.row_weights[0])
        columns = self.design.tile(self.layout.column[coordinates], 0, roots).T
        if self.centred:
            columns -= np.outer(columns @ (roots / (roots @ roots)), roots)
        return columns

    def row_space(self, coordinates: Ints, weights: Floats) -> RowSpace:
        columns, design = self.layout.column[coordinates], self.design
        key = columns.tobytes()
        if key not in self.row_grams:
            self.row_grams.clear()
            self.row_grams[key] = design.row_gram(columns, weights)
        root = self._root
        eigenvalues, axes = np.linalg.eigh(root.T @ self.row_grams[key] @ root)
        axes = root @ axes
        return RowSpace(
            eigenvalues.clip(0),
            lambda beta: axes.T @ design.product(columns, beta, design.all_rows),
            lambda values: design.transposed_times(columns, axes @ values),
        )

    @cached_property
    def _root(self) -> Floats:
        """R with R R' the Hessian in η, once the intercept has been taken out."""
        roots = np.sqrt(self.row_weights[0])
        return np.diag(roots) - (np.outer(roots**2, roots / (roots @ roots)) if self.centred else 0)

    def _gram(self, weights: Floats, columns: Ints) -> Floats:
        return self.design.gram(weights, columns) if self.exact else self.design.rough_gram(weights, columns)


class InteractingHessian(RowHessian):
    """For one output whose rows interact, as in Cox's risk sets."""

    def block(self, coordinates: Ints) -> Floats:
        columns = self.layout.column[coordinates]
        if self._outline is not None:
            means = self.design.transposed_times(columns, self._outline)
            return self._gram(self.row_weights[0], columns) - means @ means.T
        block = np.empty((len(columns), len(columns)))
        for part in row_tiles(len(columns), WRITTEN_AT_ONCE):
            block[part.start :, part] = self._against(columns[part], columns[part.start :])
            block[part, part.stop :] = block[part.stop :, part].T
        return block

    def border(self, new: Ints, coordinates: Ints) -> Floats:
        left, right = self.layout.column[new], self.layout.column[coordinates]
        if self._outline is not None:
            means, other_means = (self.design.transposed_times(side, self._outline) for side in (left, right))
            return super().border(new, coordinates) - means @ other_means.T
        return np.vstack([self._against(left[part], right).T for part in row_tiles(len(left), WRITTEN_AT_ONCE)])

    def dense_columns(self, coordinates: Ints) -> Floats:
        if self.design.n_rows > MOST_ROWS_FOR_ROOT:
            return super().dense_columns(coordinates)  # among so many rows, the diagonal alone is a fair guide
        return self.design.transposed_times(self.layout.column[coordinates], self._root)

    @cached_property
    def _root(self) -> Floats:
        assert self.weights.times
        sizes, axes = np.linalg.eigh(self.weights.times(np.eye(self.design.n_rows)))
        return np.ascontiguousarray(axes * np.sqrt(np.where(sizes > ROUNDING * sizes[-1], sizes, 0)))

    @cached_property
    def _outline(self) -> Floats | None:
        return self.weights.outline() if self.weights.outline and not self.exact else None

    def _against(self, few: Ints, columns: Ints) -> Floats:
        assert self.weights.times
        runtime.checkpoint()
        written = self.design.product(few, np.eye(len(few)), self.design.all_rows)
        return self.design.transposed_times(columns, self.weights.times(written))


class OutputsHessian(RowHessian):
    """For several outputs. Coupled rows sum to zero, so the Hessian is then a sum over pairs of outputs, each moving
    against the other."""

    def block(self, coordinates: Ints) -> Floats:
        return self._assemble(coordinates, None)

    def border(self, new: Ints, coordinates: Ints) -> Floats:
        return self._assemble(new, coordinates)

    def _assemble(self, left: Ints, right: Ints | None) -> Floats:
        """Without `right`, the block on `left`."""
        layout = self.layout
        other = left if right is None else right
        outputs = np.concatenate([layout.output[left], layout.output[other]])
        if outputs.min() == outputs.max():
            weights, columns = np.abs(self._pair(outputs[0], outputs[0])), layout.column[left]
            return (
                self._gram(weights, columns)
                if right is None
                else self.design.cross(weights, columns, layout.column[right])
            )
        lefts = self._by_output(left)
        rights = lefts if right is None else self._by_output(right)
        tops, starts = (np.cumsum([0] + [len(places) for places, _ in side]) for side in (lefts, rights))
        blocks = np.zeros((len(left), len(other)))
        for pair in combinations(range(layout.n_outputs), 1 if self.weights.coupling is None else 2):
            down = _union(lefts[pair[0]][1], lefts[pair[-1]][1])
            across = down if right is None else _union(rights[pair[0]][1], rights[pair[-1]][1])
            if not (len(down) and len(across)):
                continue
            weights = np.abs(self._pair(pair[0], pair[-1]))
            gram = self._gram(weights, down) if right is None else self.design.cross(weights, down, across)
            for k, m in product(pair, repeat=2):
                part = _picked(_picked(gram, down, lefts[k][1], 0), across, rights[m][1], 1)
                block = blocks[tops[k] : tops[k + 1], starts[m] : starts[m + 1]]
                (np.add if k == m else np.subtract)(block, part, out=block)
        rows, columns = (np.argsort(np.concatenate([places for places, _ in side])) for side in (lefts, rights))
        return blocks.take(rows, axis=0).take(columns, axis=1)

    def _by_output(self, coordinates: Ints) -> list[tuple[Ints, Ints]]:
        """For each output: its places among the coordinates, and their columns, in increasing order."""
        columns = self.layout.column[coordinates]
        order = np.argsort(columns)
        return [(order[own], columns[order[own]]) for own in self.layout.by_output(coordinates[order])]

    def _pair(self, k: int, m: int) -> Floats:
        """Each row's second derivative in outputs k and m."""
        own, coupling = self.row_weights[k] if k == m else 0.0, self.weights.coupling
        return self.row_weights[k] if coupling is None else own - coupling[k] * coupling[m]


def _union(first: Ints, second: Ints) -> Ints:
    return np.bincount(np.concatenate([first, second])).nonzero()[0]


def _picked(gram: Floats, held: Ints, wanted: Ints, axis: int) -> Floats:
    return gram if len(wanted) == len(held) else gram.take(held.searchsorted(wanted), axis=axis)
