"""Locates the breakpoints of a path: the λ at which columns enter and leave. `Path.events` reports them.

LARS (Efron, Hastie, Johnstone and Tibshirani, 2004) finds these knots exactly for the Gaussian lasso. This search is
ours, and works for any loss. It adds exact solutions ever nearer to each breakpoint, by extrapolating a distance that
falls to zero there, until one lies beside it. For the Gaussian lasso, two points with the same signs have no breakpoint
between them, so every one is found. The levels of a large factor hardly affect one another, so their breakpoints are
accepted as soon as the extrapolation is precise, without a solution beside them.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.penalties import ElasticNet
from lambdapath.solver.interfaces import InMemoryLoss
from lambdapath.solver.newton import MAX_ITERATIONS, ProximalNewton
from lambdapath.solver.path import Solver
from lambdapath.solver.points import Points

TOLERANCE = 5e-9  # Points are solved to this tolerance, so that their error is far below a breakpoint's.
LAMBDA_PRECISION = 4e-7  # Each breakpoint is located to this share of its λ.
# A breakpoint may instead be extrapolated over this share of its λ, which is the promised error if the slope halves.
MAX_EXTRAPOLATION = 1e-6
# Its estimate from the other side must then agree to within these shares of the bracket and of λ.
MAX_BRACKET_DISAGREEMENT, MAX_DISAGREEMENT = 0.3, 5e-5
INITIAL_RATIO = 0.9  # The search starts from points whose successive λ have at least this ratio.
# A zero column is watched between grid points if its entry λ is above this share of a grid point's λ.
WATCHED_RATIO = 0.9
SLOPE_MARGIN = 2  # This multiplies the estimate of how far a slope may change.
MANY_LEVELS = 200  # A factor with this many levels counts as large.
MAX_UNCROWDED = 4  # A bracket with more breakpoints than this is cut in thirds, and not at each estimate.
MAX_REFINEMENTS = 120  # The bisections among these are enough to reach `LAMBDA_PRECISION` from any start.
BISECTION_PERIOD = 6  # Every sixth refinement also bisects the brackets.
MAX_CHANGES = 4  # A column that changes more often between two initial points is tied with others, and only flickers.
POINTS_PER_CHECK = 24  # This many points are checked against the columns that are not watched, in one pass.


class Breakpoint(NamedTuple):
    lam: float
    column: int  # A column of the solver's design, in which 0 is the intercept's.
    enters: bool
    coordinate: int  # The column's largest coefficient, on the side where the column is nonzero.
    sign: int


def find_breakpoints(solver: Solver, lambdas: Floats, betas: Floats) -> Iterator[Breakpoint]:
    """Search one section of a solved elastic-net path. `betas` is (coordinates, lambdas)."""
    newton = solver.newton(TOLERANCE, MAX_ITERATIONS)
    grid = Points.evaluated(solver.loss, solver.all_coordinates, betas, lambdas)
    grid.assess(newton.certificate)
    watched = newton.penalty.smooth | newton.penalty.per_group(np.abs(betas).sum(axis=1)).astype(bool)
    entry = np.array([newton.certificate.entry_lambdas(gradient) for gradient in grid.gradient.T])
    watched |= (entry > WATCHED_RATIO * lambdas[:, None]).any(axis=0)
    while True:
        on_watched = grid.on_rows(np.flatnonzero(watched))
        search = _BracketSearch(newton, on_watched)
        search.refine()
        doubtful = _may_enter(solver, newton.penalty, entry, on_watched, search.points)
        missed = search.violators(doubtful & ~watched)
        if not missed.any():
            yield from search.breakpoints()
            return
        watched |= missed
        newton = solver.newton(TOLERANCE, MAX_ITERATIONS)


def _may_enter(solver: Solver, penalty: ElasticNet, entry: Floats, grid: Points, points: Points) -> Mask:
    """Mark the coordinates that could be nonzero at one of the `points`, given their `entry` λ at each grid point.

    Let δβ and δg be the distances of a point and of its gradient from the chord between its neighbours on the grid. By
    the Cauchy–Schwarz inequality, no entry of δg exceeds √(Hⱼⱼ δβ'δg), and that needs only the nonzero coefficients.
    This is a bound for least squares. For other losses it is an estimate, with the null model's curvature.
    """
    roots = penalty.norms(solver.rms * np.sqrt(solver.null.scales.curvature))
    reach = np.divide(roots, penalty.l1, out=np.zeros(len(roots)), where=~penalty.smooth)
    ends = np.searchsorted(-points.lambdas, -grid.lambdas)
    found = np.zeros(len(reach), bool)
    for k in range(len(grid) - 1):
        inner, pair = points[ends[k] : ends[k + 1] + 1], grid[k : k + 2]
        share = (pair.lambdas[0] - inner.lambdas) / (pair.lambdas[0] - pair.lambdas[1])
        chord = np.array([1 - share, share])
        squares = np.einsum("ij,ij->j", inner.beta - pair.beta @ chord, inner.gradient - pair.gradient @ chord)
        found |= (entry[k : k + 2] + reach * np.sqrt(np.abs(squares).max()) > pair.lambdas[:, None]).any(axis=0)
    return found


class _Estimates(NamedTuple):
    """What is known of each change of state."""

    root: Floats  # The estimate of its λ.
    is_precise: Mask
    is_steady: Mask  # Whether the estimates from both sides agree, so that one solution beside it will be enough.


class _BracketSearch:
    """Keeps exact points in order of decreasing λ, with each watched column's state and distance at each of them.

    A column's *state* is its sign, or just whether it is nonzero if it has several coefficients. Its *distance* falls
    smoothly to zero where the state changes. A *bracket* is the interval between two successive points, and has the
    index of the upper one. Below, `columns` are indices into the watched columns. A column
    *flickers* if its state keeps changing, as it can where the optimum is not unique.
    """

    def __init__(self, newton: ProximalNewton, grid: Points) -> None:
        self._newton = newton
        self._certificate = newton.certificate.take(grid.coordinates)
        loss, penalty = newton.loss, newton.penalty.take(grid.coordinates)
        columns = loss.layout.column[grid.coordinates]
        selectable = np.flatnonzero(~penalty.smooth)
        self._rows = selectable[columns[selectable].argsort(kind="stable")]  # Each column's rows of β are adjacent.
        self._design_columns, self._starts = np.unique(columns[self._rows], return_index=True)
        is_ungrouped = penalty.per_group(np.ones(len(penalty))) == 1
        self._is_signed = is_ungrouped[self._rows[self._starts]] & (loss.n_outputs == 1)
        self._is_level = np.zeros(len(self._starts), bool)
        if isinstance(loss, InMemoryLoss) and np.count_nonzero(loss.largest_factor) >= MANY_LEVELS:
            self._is_level = loss.largest_factor[grid.coordinates[self._rows[self._starts]]]

        steps = [
            np.geomspace(a, b, int(np.ceil(np.log(b / a) / np.log(INITIAL_RATIO))), endpoint=False)
            for a, b in pairwise(grid.lambdas)
        ]
        self.points = self._solve(np.concatenate([*steps, grid.lambdas[-1:]]), grid)
        self._state, self._distance = self._states_and_distances(self.points)
        self._initial_lambdas = self.points.lambdas.copy()
        self._initial_state = self._state
        self._flickers = np.zeros(self._state.shape, bool)  # (columns, initial brackets)

    def refine(self) -> None:
        """Add points until every breakpoint is located precisely."""
        for refinement in range(1, MAX_REFINEMENTS):
            lambdas = self._next_lambdas(bisect=refinement % BISECTION_PERIOD == 0)
            if not len(lambdas):
                return
            solved = self._solve(lambdas, self.points)
            state, distance = self._states_and_distances(solved)
            order = np.argsort(-np.concatenate([self.points.lambdas, lambdas]))
            self.points = Points.join([self.points, solved]).select(order)
            self._state = np.hstack([self._state, state]).take(order, axis=1)
            self._distance = np.hstack([self._distance, distance]).take(order, axis=1)
            self._suppress_flicker()

    def breakpoints(self) -> Iterator[Breakpoint]:
        brackets, columns = self._changes()
        roots = self._locate(brackets, columns).root
        ends = np.append(self._starts[1:], len(self._rows))
        for bracket, column, root in zip(brackets.tolist(), columns.tolist(), roots.tolist(), strict=True):
            rows = self._rows[self._starts[column] : ends[column]]
            for enters, side in ((False, bracket), (True, bracket + 1)):
                if self._state[column, side]:
                    largest = rows[np.abs(self.points.beta[rows, side]).argmax()]
                    sign = 1 if self.points.beta[largest, side] > 0 else -1
                    coordinate = int(self.points.coordinates[largest])
                    yield Breakpoint(root, int(self._design_columns[column]), enters, coordinate, sign)

    def violators(self, doubtful: Mask) -> Mask:
        """Mark those of these coordinates, which are not watched, that violate their conditions beside a breakpoint."""
        found = np.zeros(len(doubtful), bool)
        if not doubtful.any():
            return found
        coordinates = np.union1d(self.points.coordinates, np.flatnonzero(doubtful))
        certificate, rows = (
            self._newton.certificate.take(coordinates),
            coordinates.searchsorted(self.points.coordinates),
        )
        brackets = self._changes()[0]
        ends = np.union1d(brackets, brackets + 1)
        for first in range(0, len(ends), POINTS_PER_CHECK):
            some = ends[first : first + POINTS_PER_CHECK]
            beta = np.zeros((len(coordinates), len(some)))
            beta[rows] = self.points.beta.take(some, axis=1)
            checked = Points.evaluated(self._newton.loss, coordinates, beta, self.points.lambdas[some])
            found[coordinates] |= checked.assess(certificate) > 10 * TOLERANCE
        return found & doubtful

    def _solve(self, lambdas: Floats, known: Points) -> Points:
        """Solve each λ, starting on the line between its two known neighbours."""
        below = np.searchsorted(-known.lambdas, -lambdas).clip(1, len(known) - 1)
        starts, lower = known.select(below - 1), known.select(below)
        share = (starts.lambdas - lambdas) / (starts.lambdas - lower.lambdas)
        starts.statistics += (lower.statistics - starts.statistics) * share
        starts.beta += (lower.beta - starts.beta) * share
        starts.gradient += (lower.gradient - starts.gradient) * share
        starts.lambdas = lambdas
        starts.iterations = 0
        # The true violation is unknown. Claiming a small one makes the loop solve the models to full accuracy.
        starts.kkt = TOLERANCE
        return self._newton.solve(lambdas, starts, len(lambdas))

    def _states_and_distances(self, points: Points) -> tuple[Array, Floats]:
        """Return two (columns, points) matrices. The distance is Σ|β|, or for a zero column λ minus its entry λ."""
        if not len(self._rows):
            return np.zeros((0, len(points)), np.int64), np.zeros((0, len(points)))
        beta = points.beta[self._rows]
        entry = np.array([self._certificate.entry_lambdas(gradient) for gradient in points.gradient.T]).T[self._rows]
        size = np.abs(beta)
        if len(self._starts) < len(self._rows):
            size, entry = np.add.reduceat(size, self._starts), np.maximum.reduceat(entry, self._starts)
        state = np.where(self._is_signed[:, None], np.sign(beta[self._starts]), size > 0).astype(np.int8)
        return state, np.where(size > 0, size, points.lambdas - entry)

    def _suppress_flicker(self) -> None:
        """Freeze the state of a column that flickers, until the next initial point."""
        brackets, columns = self._changes()
        initial = self._initial_brackets()
        counts = np.zeros(self._flickers.shape, np.int64)
        np.add.at(counts, (columns, initial[brackets]), 1)
        self._flickers |= counts > MAX_CHANGES
        if self._flickers.any():
            self._state = np.where(self._flickers[:, initial], self._initial_state[:, initial], self._state)

    def _initial_brackets(self) -> Ints:
        """Return, for each point, the index of the nearest initial point at or above it."""
        return np.searchsorted(-self._initial_lambdas, -self.points.lambdas, side="right") - 1

    def _changes(self) -> tuple[Ints, Ints]:
        """Return the bracket and the column of each change of state, in order of decreasing λ."""
        changed = self._state[:, 1:] != self._state[:, :-1]
        changing = np.flatnonzero(changed.any(axis=1))
        brackets, indices = np.nonzero(changed[changing].T)
        return brackets, changing[indices]

    def _locate(self, brackets: Ints, columns: Ints) -> _Estimates:
        """Estimate the λ of each change, and say whether that estimate is precise enough."""
        top = self.points.lambdas[brackets]
        bottom = self.points.lambdas[brackets + 1]
        above, above_change = self._extrapolate(columns, brackets, -1)
        below, below_change = self._extrapolate(columns, brackets + 1, 1)
        slack = LAMBDA_PRECISION * top
        # Other breakpoints can have misled an estimate by no more than the distance over which it extrapolates.
        above_error = np.where((above >= bottom - slack) & (above <= top + slack), np.abs(top - above), np.inf)
        below_error = np.where((below >= bottom - slack) & (below <= top + slack), np.abs(below - bottom), np.inf)
        error = np.minimum(above_error, below_error)
        from_above = above_error <= below_error
        roots = np.where(error == np.inf, (top + bottom) / 2, np.where(from_above, above, below))
        # If no other breakpoint is in the way, that bound is multiplied by the relative change in the slope.
        highest = np.zeros(len(self.points))
        lowest = np.full(len(self.points), np.inf)
        np.maximum.at(highest, brackets, np.where(above_error < np.inf, above, roots))
        np.minimum.at(lowest, brackets, np.where(below_error < np.inf, below, roots))
        is_nearest = roots == np.where(from_above, highest[brackets], lowest[brackets])
        share = np.fmin(np.where(is_nearest, SLOPE_MARGIN * np.where(from_above, above_change, below_change), 1), 1)
        is_accurate = (error < np.inf) & (np.fmin(error * share, np.abs(above - below)) <= slack)
        # A change of sign is two breakpoints, and the zero between them must still be found.
        is_single = self._state[columns, brackets] * self._state[columns, brackets + 1] == 0
        flickers = self._flickers[columns, self._initial_brackets()[brackets]]
        # A column that lingers at its threshold, as one of two near copies does, gives estimates that disagree.
        allowed = np.minimum(MAX_BRACKET_DISAGREEMENT * (top - bottom), MAX_DISAGREEMENT * top)
        is_steady = is_single & (error > 0) & (np.abs(above - below) <= allowed)
        is_beside = is_steady & (error <= MAX_EXTRAPOLATION * top)
        is_narrow = top - bottom <= slack
        is_precise = (self._is_level[columns] & is_single & is_accurate) | is_beside | is_narrow | flickers
        return _Estimates(roots.clip(bottom, top), is_precise, is_steady)

    def _extrapolate(self, columns: Ints, nearest: Ints, away: int) -> tuple[Floats, Floats]:
        """Return the λ at which each distance reaches zero, and the relative change in its slope.

        It uses up to three points with the same state, from `nearest` in the direction `away`. Too few give NaN.
        """
        steps = nearest + away * np.arange(3)[:, None]
        inside = steps.clip(0, len(self.points) - 1)
        usable = np.logical_and.accumulate(
            (steps == inside) & (self._state[columns, inside] == self._state[columns, nearest])
        )
        a, b, c = self.points.lambdas[inside]
        x, y, z = np.where(usable, self._distance[columns, inside], np.nan)
        # This is inverse quadratic interpolation, which falls back on the secant if the correction is large.
        slope = (b - a) / (y - x)
        second_difference = ((c - b) / (z - y) - slope) / (z - x)
        secant = a - slope * x
        correction = second_difference * x * y
        roots = np.where(np.abs(correction) < np.abs(secant - a) / 10, secant + correction, secant)
        at_threshold = (self._state[columns, nearest] == 0) & (np.abs(x) <= TOLERANCE * a)
        return np.where(at_threshold, a, roots), np.abs(second_difference * (z - x) / slope)

    def _next_lambdas(self, bisect: bool) -> Floats:
        """Return the decreasing λ to solve next, which lie on one or both sides of each imprecise estimate."""
        brackets, columns = self._changes()
        roots, precise, steady = self._locate(brackets, columns)
        brackets, roots, one_side = brackets[~precise], roots[~precise], (steady | self._is_level[columns])[~precise]
        crowded = np.bincount(brackets, minlength=1)[brackets] > MAX_UNCROWDED
        top = self.points.lambdas[brackets]
        bottom = self.points.lambdas[brackets + 1]
        margin = LAMBDA_PRECISION / 3 * top
        sides = [np.clip(roots + side * margin, bottom + margin, top - margin) for side in (1, -1)]
        cuts = [(top - (top - bottom) * share)[crowded] for share in (1 / 3, 2 / 3)]
        middles = (top + bottom)[~crowded & bisect] / 2
        lambdas = np.unique(np.concatenate([sides[0][~crowded], sides[1][~crowded & ~one_side], *cuts, middles]))[::-1]
        return lambdas[np.diff(lambdas, prepend=np.inf) < -LAMBDA_PRECISION / 10 * lambdas]
