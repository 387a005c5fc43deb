"""The encoded rows that one target's fits learn from."""

from dataclasses import dataclass

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.caching import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.designs import Design, Matrix, Moments
from lambdapath.inputs.column_rules import ColumnRules
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.options import Options

COPIES = 5  # of the refit's columns, at once
PERVASIVE = 3  # times the largest eigenvalue that independent columns would give by chance
COMPONENT_TOL = 1e-8


@dataclass(frozen=True)
class Columns:
    """Writes out some of the rows' encoded columns, and finds the directions that pervade them all."""

    matrix: Matrix
    weights: Floats
    summary: Moments
    clusters: Ints | None  # numbered from 0, without gaps
    encoder: Encoder
    rules: ColumnRules
    options: Options

    @cached_property
    def deviations(self) -> Floats:
        deviations = np.sqrt(self.summary.variance)
        return np.where(deviations > 4 * np.finfo(float).eps * np.abs(self.summary.mean), deviations, 0.0)

    @cached_property
    def usable(self) -> Mask:
        return (self.deviations > 0) & (self.rules.factor < np.inf)

    @property
    def n_clusters(self) -> int:
        return self.matrix.shape[0] if self.clusters is None else int(self.clusters.max()) + 1

    def written(self, columns: Ints) -> Floats:
        """The ones, and then these columns, standardized."""
        size = 8.0 * COPIES * self.matrix.shape[0] * (len(columns) + 1)
        runtime.require_memory(size, f"The refit of {len(columns):,} columns", "Force fewer controls, or merge levels.")
        return self._standardized(columns).written(np.arange(len(columns) + 1))

    def with_groups(self, chosen: Mask) -> Mask:
        """A column brings the rest of its group."""
        groups = self.rules.groups
        return chosen if groups is None else np.isin(groups, groups[chosen]) & self.usable

    def pervasive_directions(self, most: int) -> Floats:
        """(columns, components): the few principal components, if any, that run through many columns at once.

        Where all columns share a cause, no few of them stand for it, and lassos alone leave a bias. As controls,
        the components remove it.
        """
        from scipy.sparse.linalg import LinearOperator, eigsh

        usable = np.flatnonzero(self.usable)
        shares = self.weights[:, None] / self.weights.sum()
        design = self._standardized(usable)
        own = np.arange(1, len(usable) + 1)
        most = min(most, len(usable) - 2)
        chance = (1 + np.sqrt(len(usable) * np.vdot(shares, shares))) ** 2

        def correlated(vector: Floats) -> Floats:
            runtime.checkpoint()
            return design.transposed_times(own, shares * design.product(own, vector.reshape(-1, 1), design.all_rows))

        operator = LinearOperator((len(usable),) * 2, correlated, dtype=float)
        start = np.random.default_rng(0).normal(size=len(usable))
        if most < 1 or eigsh(operator, 1, v0=start, tol=0.01)[0][0] <= PERVASIVE * chance:
            return np.empty((len(self.usable), 0))
        values, vectors = eigsh(operator, most, v0=start, tol=COMPONENT_TOL)
        directions = np.zeros((len(self.usable), most))
        directions[usable] = vectors / np.sqrt(np.maximum(values, chance))
        return directions[:, values > PERVASIVE * chance]

    def combined(self, columns: Ints, directions: Floats) -> Floats:
        """These columns, standardized, times their rows of `directions`."""
        if not directions.size:
            return np.empty((self.matrix.shape[0], 0))
        design = self._standardized(columns)
        return design.product(np.arange(1, design.n_columns), directions[columns], design.all_rows)

    def _standardized(self, columns: Ints) -> Design:
        return self.matrix.design(columns, self.summary.mean[columns], self.deviations[columns])
