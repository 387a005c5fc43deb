"""The Hessian in the coefficients, from a design and the family's Hessian in η."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations, product
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints
from lambdapath.designs import DenseDesign, Design
from lambdapath.families import RowWeights
from lambdapath.solver.interfaces import Profile, RowsCurvature, RowSpace

CHUNK = 24  # columns at a time, where they must be written out

MOST_ROWS_FOR_ROOT = 2000


def column_layout(coordinates: Ints, n_outputs: int) -> tuple[Ints, Ints]:
    """The coordinates' columns, and their places in a flat table of those columns by output."""
    column, output = np.divmod(coordinates, n_outputs)
    used = np.bincount(column) > 0
    return used.nonzero()[0], (used.cumsum() - 1)[column] * n_outputs + output


def _union(first: Ints, second: Ints) -> Ints:
    return np.bincount(np.concatenate([first, second])).nonzero()[0]


def _picked(gram: Floats, held: Ints, wanted: Ints, axis: int) -> Floats:
    return gram if len(wanted) == len(held) else gram.take(held.searchsorted(wanted), axis=axis)


class RowHessian(RowsCurvature):
    def __init__(
        self, design: Design, weights: RowWeights, centred: bool, row_grams: dict[bytes, Floats], constant: bool
    ) -> None:
        """A `constant` Hessian is formed exactly, since one round then solves a point."""
        self.constant = constant
        self.design, self.weights, self.centred, self.row_grams = design, weights, centred, row_grams
        self.n_outputs, self.rows = len(weights.diagonal), slice(0, design.n_rows)
        self.level = weights.level

    def block(self, left: Ints, right: Ints) -> Floats:
        if self._outline is not None:
            other = self.design.transposed_times(right, self._outline)
            own = other if left is right else self.design.transposed_times(left, self._outline)
            return self._gram(self.weights.diagonal[0], left, right) - own @ other.T
        if self.weights.times:
            return self._through_operator(left, right)
        if self.n_outputs == 1:
            return self._gram(self.weights.diagonal[0], left, right)
        if len(outputs := _union(left % self.n_outputs, right % self.n_outputs)) == 1:
            down, weights = left // self.n_outputs, np.abs(self._pair(outputs[0], outputs[0]))
            return self._gram(weights, down, down if right is left else right // self.n_outputs)
        lefts = self._by_output(left)
        rights = lefts if right is left else self._by_output(right)
        tops, starts = (np.cumsum([0] + [len(places) for places, _ in side]) for side in (lefts, rights))
        blocks = np.zeros((len(left), len(right)))
        for pair in combinations(range(self.n_outputs), 1 if self.weights.coupling is None else 2):
            # Coupled rows sum to zero, so the Hessian is a sum over pairs of outputs, each moving against the other.
            down = _union(lefts[pair[0]][1], lefts[pair[-1]][1])
            across = down if right is left else _union(rights[pair[0]][1], rights[pair[-1]][1])
            if len(down) and len(across):
                gram = self._gram(np.abs(self._pair(pair[0], pair[-1])), down, across)
                for k, m in product(pair, repeat=2):
                    part = _picked(_picked(gram, down, lefts[k][1], 0), across, rights[m][1], 1)
                    block = blocks[tops[k] : tops[k + 1], starts[m] : starts[m + 1]]
                    (np.add if k == m else np.subtract)(block, part, out=block)
        rows, columns = (np.argsort(np.concatenate([places for places, _ in side])) for side in (lefts, rights))
        return blocks.take(rows, axis=0).take(columns, axis=1)

    def by_output(self, coordinates: Ints) -> list[Ints]:
        outputs = coordinates % self.n_outputs
        return [np.flatnonzero(outputs == k) for k in range(self.n_outputs)]

    def operator(self, coordinates: Ints) -> Callable[[Floats], Floats]:
        columns, places = column_layout(coordinates, self.n_outputs)
        diagonal = self.weights.diagonal.T.copy()
        coupling = None if self.weights.coupling is None else self.weights.coupling.T.copy()

        def times(vector: Floats) -> Floats:
            table = np.zeros((len(columns), self.n_outputs))
            table.ravel()[places] = vector
            eta = self.design.product(columns, table, self.rows)
            shared = 0 if coupling is None else np.einsum("ik,ik->i", coupling, eta)[:, None] * coupling
            eta *= diagonal
            eta -= shared
            return self.design.transposed_times(columns, eta).ravel()[places]

        return times

    def profile(self, coordinates: Ints) -> Profile:
        outputs = self.n_outputs if self.centred else 0
        cross = np.zeros((len(coordinates), outputs))
        for k, (places, columns) in enumerate(self._by_output(coordinates)[:outputs]):
            cross[places] = self.design.transposed_times(
                columns, np.column_stack([self._pair(k, m) for m in range(outputs)])
            )
        return Profile(self._corner_root @ self._corner_root.T, cross)

    def dense_form(self, coordinates: Ints, profile: Profile) -> Floats | None:
        if self._root is not None:
            return self.design.transposed_times(coordinates, self._root)
        if self.n_outputs > 1 or not isinstance(self.design, DenseDesign):
            return None
        roots = np.sqrt(self.weights.diagonal[0])
        columns = np.ascontiguousarray(self.design.tile(coordinates, 0, roots).T)
        if self.centred:
            columns -= (profile.cross @ profile.inverse) * roots
        return columns

    def column_form(self, coordinates: Ints, profile: Profile) -> tuple[Any, ...]:
        columns, position = np.unique(coordinates // self.n_outputs, return_inverse=True)
        found, output = self.design.compressed(columns), coordinates % self.n_outputs
        low_rank = profile.cross
        if self.centred:
            low_rank = (low_rank - found.shift[position, None] * self._corner[output]) @ self._corner_root
        coupling = np.empty((0, 0)) if self.weights.coupling is None else self.weights.coupling
        return (
            *found[:3],
            found.stored[position],
            output,
            found.factor[position],
            self.weights.diagonal,
            coupling,
            low_rank,
        )

    def row_space(self, coordinates: Ints, weights: Floats) -> RowSpace:
        key = coordinates.tobytes()
        if key not in self.row_grams:
            self.row_grams.clear()
            self.row_grams[key] = self.design.row_gram(coordinates, weights)
        root = self._root
        if root is None:
            size = np.sqrt(self.weights.diagonal[0])
            root = np.diag(size) - (np.outer(size**2, size / (size @ size)) if self.centred else 0)
        eigenvalues, axes = np.linalg.eigh(root.T @ self.row_grams[key] @ root)
        axes = root @ axes
        return RowSpace(
            eigenvalues.clip(0),
            lambda beta: axes.T @ self.design.product(coordinates, beta, self.rows),
            lambda values: self.design.transposed_times(coordinates, axes @ values),
        )

    @cached_property
    def _outline(self) -> Floats | None:
        return self.weights.outline() if self.weights.outline else None

    @cached_property
    def _root(self) -> Floats | None:
        """R with R R' the Hessian in η, where rows interact and are few. Their diagonal alone is a poor guide."""
        if not self.weights.times or self.design.n_rows > MOST_ROWS_FOR_ROOT:
            return None
        sizes, axes = np.linalg.eigh(self.weights.times(np.eye(self.design.n_rows)))
        return np.ascontiguousarray(axes * np.sqrt(np.where(sizes > 1e-13 * sizes[-1], sizes, 0)))

    def _gram(self, weights: Floats, left: Ints, right: Ints) -> Floats:
        if left is not right:
            return self.design.cross(weights, left, right)
        return self.design.gram(weights, left) if self.constant else self.design.rough_gram(weights, left)

    def _by_output(self, coordinates: Ints) -> list[tuple[Ints, Ints]]:
        """For each output: its places among the coordinates, and their columns, in increasing order."""
        order = np.argsort(coordinates)
        places = (order[coordinates[order] % self.n_outputs == k] for k in range(self.n_outputs))
        return [(own, coordinates[own] // self.n_outputs) for own in places]

    def _pair(self, k: int, m: int) -> Floats:
        """Each row's second derivative in outputs k and m."""
        own = self.weights.diagonal[k] * (k == m)
        return own if self.weights.coupling is None else own - self.weights.coupling[k] * self.weights.coupling[m]

    @cached_property
    def _corner_root(self) -> Floats:
        """R with R R' the corner's pseudo-inverse."""
        sizes, axes = np.linalg.eigh(self._corner)
        return axes / np.sqrt(np.where(sizes > 1e-10 * sizes.max(initial=0), sizes, np.inf))

    @cached_property
    def _corner(self) -> Floats:
        """The intercepts' block."""
        if not self.centred:
            return np.empty((0, 0))
        corner, coupling = np.diag(self.weights.diagonal.sum(axis=1)), self.weights.coupling
        return corner if coupling is None else corner - coupling @ coupling.T

    def _through_operator(self, left: Ints, right: Ints) -> Floats:
        assert self.weights.times
        out = np.empty((len(left), len(right)))
        for first in range(0, len(left), CHUNK):
            runtime.checkpoint()
            chunk, rest = left[first : first + CHUNK], first if right is left else 0
            applied = self.weights.times(self.design.product(chunk, np.eye(len(chunk)), self.rows))
            out[first : first + CHUNK, rest:] = self.design.transposed_times(right[rest:], applied).T
            if right is left:
                out[first + CHUNK :, first : first + CHUNK] = out[first : first + CHUNK, first + CHUNK :].T
        return out
