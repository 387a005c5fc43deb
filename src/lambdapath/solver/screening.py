"""Screening: with many columns, the iterations see only a *strong set* of those that are likely to enter.

As with the strong rules of Tibshirani et al. (2012), the guess may be wrong, so the solutions are then checked against
the optimality conditions of all columns. As in Qian et al. (2020), one check serves a whole batch of λ. Two things are
ours: the strong set is chosen by extrapolating each column's gradient to the batch's end, and the check starts from an
estimate of the gradients with a proven error bound, so that only near misses are computed exactly.
"""

from typing import NamedTuple

import numpy as np

from lambdapath._support import cost_model
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints, Mask, ScreeningBound
from lambdapath.penalties import ElasticNet, ElasticNetCertificate
from lambdapath.solver.interfaces import Loss, PassCost
from lambdapath.solver.points import Points

BATCH_LENGTH = 16  # This many λ share one check against all columns.
MAX_REMAINDER = 8  # A batch is extended to the end of the grid if no more than this many λ would be left.
MIN_BATCH_LENGTH = 8  # A batch is shortened to no fewer, which is one window of descent.
PASSES_PER_SOLVE = 8  # A large point costs about this many passes over its strong set.
FREE_PASS_COST = 0.25  # The strong set may always grow until a pass costs this share of a solve.
MIN_CHECK_COST = 4  # Screening is used only if a check costs this many times `Loss.iteration_cost`.
CHEAP_CHECK_COST = 20  # A cheaper check is mostly interpreter time, so batches are then twice as long.
SMALL_STRONG_SET = 0.5  # They are also twice as long after a strong set under this share of the base size.
ALLOWED_ERROR = 0.2  # The screening bound may err by this share of a typical threshold, which few columns come within.
MAX_STRONG_SET_COST = 0.5  # Screening stops once a pass on the strong set costs this share of a full one.

# A coordinate's score is the λ at which it is predicted to enter, divided by the λ at which the batch ends.
MIN_SCORE = 0.5  # A coordinate with a lower score very rarely enters within one batch.
IDLE_SCORE = 0.6  # A member of the working set with a lower score is idle.
DOUBTFUL_SCORE = 0.7  # Among many coordinates with this score, some will probably enter.
IMMINENT_SCORE = 0.9  # A coordinate with this score is imminent: it is likely to enter.
BASE_SIZE, SIZE_PER_ACTIVE = 500, 3  # The strong set usually has a base size, and some more for each nonzero.
BASE_SIZE_PER_COST = 15  # Where checks are cheap, the base size is this times a check's cost in iterations.
MAX_GROWTH = 3  # The strong set may be this many times its usual size, if so many coordinates are imminent.
# Dropping idle members costs a new Hessian, so there must be more than MIN_IDLE + members // IDLE_DIVISOR of them.
MIN_IDLE, IDLE_DIVISOR = 50, 3


class CheckedPoints(NamedTuple):
    """The latest points, with a bound on their gradients on all coordinates. Their own gradients are exact."""

    points: Points
    bound: ScreeningBound
    n_pending: int = 0  # This many of the last points failed their check, and must be solved again.

    def combined_gradient(self, weights: Floats) -> Floats:
        """Estimate a weighted sum of the points' gradients, on all coordinates."""
        return self.bound.products @ (self.bound.combination @ weights)

    def select(self, which: list[int]) -> "CheckedPoints":
        bound = self.bound._replace(combination=self.bound.combination.take(which, 1), error=self.bound.error[which])
        return CheckedPoints(self.points.select(which), bound)


def is_worth_screening(loss: Loss) -> bool:
    return loss.screens and _check_cost(loss.pass_cost(np.arange(loss.size))) >= MIN_CHECK_COST * loss.iteration_cost


def _check_cost(full_pass: PassCost) -> float:
    return full_pass.fixed + BATCH_LENGTH * full_pass.per_point


def _point_cost(passes: PassCost, size: int) -> float:
    """Predict what one point adds to an iteration on a strong set. With sparse columns, much of it is bookkeeping."""
    return passes.per_point + cost_model.STRONG_SET_COORDINATE * size / native.BATCH_SIZE


class Screener:
    """Chooses each batch's strong set, and then extends its points' certificates to all columns."""

    def __init__(self, loss: Loss, penalty: ElasticNet, certificate: ElasticNetCertificate, rms: Floats) -> None:
        self.loss = loss
        self.rms = rms
        self.penalty = penalty
        self.certificate = certificate
        self._full_pass = loss.pass_cost(np.arange(loss.size))
        self._full_point_cost = _point_cost(self._full_pass, loss.size)
        self._allowed_error = ALLOWED_ERROR * float((penalty.thresholds / rms).mean())  # This is for λ = 1.
        # The cheaper a check is, the less it matters if a small strong set fails one.
        check_cost = _check_cost(self._full_pass) / loss.iteration_cost
        self._base_size = int(min(BASE_SIZE, BASE_SIZE_PER_COST * check_cost))
        self._is_cheap = check_cost < CHEAP_CHECK_COST
        self._was_small = False

    def next_batch(
        self, latest: CheckedPoints, lambdas: Floats, working: native.WorkingSet, solve_cost: float
    ) -> tuple[Floats, Ints | None]:
        """Return the next λ, and the coordinates to evaluate in their iterations, or None if that is most of them.

        `solve_cost` is that of one point's quadratic model. This also drops the working set's idle members, so that
        they need not be in the strong set.
        """
        length = 2 * BATCH_LENGTH if self._was_small or self._is_cheap else BATCH_LENGTH
        batch = lambdas if len(lambdas) <= length + MAX_REMAINDER else lambdas[:length]
        # Beside costly solves, a pass over this share of the columns is hardly noticed.
        free_share = FREE_PASS_COST * solve_cost / self._full_point_cost
        if free_share >= 1:
            return batch, None
        shortest = max(MIN_BATCH_LENGTH, latest.n_pending)
        while True:
            scores = self._scores(latest, batch)
            wanted = self._highest(scores, int(free_share * len(scores)))
            if len(batch) <= shortest or not self._is_costly_to_fail(len(batch), scores, wanted):
                break
            batch = batch[: max(len(batch) // 2, shortest)]
        members = working.coordinates
        if np.count_nonzero(scores[members] < IDLE_SCORE) > MIN_IDLE + len(members) // IDLE_DIVISOR:
            working.keep(scores >= IDLE_SCORE)
        wanted[working.coordinates] = True
        strong_set = wanted.nonzero()[0]
        self._was_small = len(strong_set) < SMALL_STRONG_SET * self._base_size
        cost = _point_cost(self.loss.pass_cost(strong_set), len(strong_set))
        return batch, strong_set if cost < MAX_STRONG_SET_COST * self._full_point_cost else None

    def _is_costly_to_fail(self, n_points: int, scores: Floats, wanted: Mask) -> bool:
        """Return whether the strong set leaves out likely entrants, and solving again would cost more than a check."""
        if scores[~wanted].max(initial=0) < DOUBTFUL_SCORE:
            return False
        solving = n_points * PASSES_PER_SOLVE * self.loss.pass_cost(wanted.nonzero()[0]).per_point
        return solving > _check_cost(self._full_pass)

    def likely_at(self, latest: CheckedPoints, lam: float, missed: Ints) -> Ints:
        """Return a strong set that includes the `missed` coordinates, for a path too jagged to be extrapolated."""
        scores = self._scores_at(latest, [(weights, lam) for weights in np.eye(len(latest.points))])
        wanted = self._highest(scores, 0)
        wanted[missed] = True
        return wanted.nonzero()[0]

    def start(self, latest: CheckedPoints, strong_set: Ints, exact: bool = False) -> Points:
        """Move the latest points to a new strong set. Unless they must be `exact`, new gradients may be estimates."""
        if strong_set is latest.points.coordinates:
            return latest.points
        # Least squares needs only one iteration for each λ, but only if it starts from exact gradients.
        return self._on_coordinates(latest, strong_set, exact=exact or self.loss.quadratic)

    def check(self, solved: Points, tol: float, max_iter: int) -> tuple[int, CheckedPoints]:
        """Check a batch against all columns. Return how many of its first points are done, and the latest points."""
        given_up = (solved.kkt > tol) | (solved.iterations >= max_iter)  # More columns would not help these.
        bound, outside, _ = self.check_outside(solved, tol)
        solved.kkt = np.maximum(solved.kkt, outside)
        failed = (~given_up & (solved.kkt > tol)).nonzero()[0]
        n_done = int(failed[0]) if len(failed) else len(solved)
        first = max(min(n_done, len(solved) - native.HISTORY_LENGTH), 0)
        bound = bound._replace(combination=bound.combination[:, first:], error=bound.error[first:])
        return n_done, CheckedPoints(solved[first:], bound, len(solved) - n_done)

    def check_outside(self, solved: Points, tol: float) -> tuple[ScreeningBound, Floats, Ints]:
        """Return the bound, each point's worst violation outside its strong set, and the coordinates above `tol`.

        Where the bound cannot decide, the gradient is computed exactly.
        """
        self.loss.route.kkt_checks += 1
        self.loss.route.passes += 1
        strong_set = solved.coordinates
        bound = self.loss.screening_bound(strong_set, solved.beta, self.rms, self._allowed_error * solved.lambdas)
        uncertain = self.certificate.may_enter(solved.lambdas, bound)
        uncertain[strong_set] = False
        if not uncertain.any():
            return bound, np.zeros(len(solved)), strong_set[:0]
        is_needed = uncertain.copy()
        is_needed[solved.support] = True
        coordinates = self.penalty.per_group(is_needed, np.logical_or).nonzero()[0]
        points = self._on_coordinates(CheckedPoints(solved, bound), coordinates, exact=True)
        certificate = self.certificate.take(coordinates)
        worst, violations = certificate.assess_some(
            points.statistics, points.beta, points.gradient, uncertain[coordinates]
        )
        return bound, worst, coordinates[violations > tol]

    def _on_coordinates(self, checked: CheckedPoints, coordinates: Ints, exact: bool) -> Points:
        """Move points to other coordinates. Unless `exact`, the gradients on new coordinates are only estimates."""
        points, bound, _ = checked
        moved = points.on_coordinates(coordinates, bound.products.take(coordinates, axis=0) @ bound.combination)
        rows = coordinates.searchsorted(points.coordinates).clip(max=len(coordinates) - 1)
        kept = (coordinates[rows] == points.coordinates).nonzero()[0]
        moved.gradient[rows[kept]] = points.gradient.take(kept, axis=0)
        if exact and bound.error.any():
            needed = np.ones(len(coordinates), bool)
            needed[rows[kept]] = False
            needed[moved.nonzero_rows()] = True
            moved.gradient[needed] = self.loss.run_pass(coordinates[needed], moved.beta[needed])[1]
        return moved

    def _scores(self, latest: CheckedPoints, batch: Floats) -> Floats:
        """Return each coordinate's largest score, at the batch's end and at each point that just failed its check."""
        points, _, n_pending = latest
        lambdas = points.lambdas.tolist()
        last = len(points) - 1
        identity = np.eye(len(points))
        targets = [(identity[k], lambdas[k]) for k in range(len(points) - n_pending, len(points))]
        if n_pending < len(batch):
            earlier = max(len(points) - native.HISTORY_LENGTH, 0)
            factor = native.extrapolation_factor(lambdas[earlier], lambdas[last], batch.item(-1))
            targets.append(((1 + factor) * identity[last] - factor * identity[earlier], batch.item(-1)))
        return self._scores_at(latest, targets)

    def _scores_at(self, latest: CheckedPoints, targets: list[tuple[Floats, float]]) -> Floats:
        """Return each coordinate's largest score over some combinations of the points, each with its λ."""
        scores = np.zeros(self.loss.size)
        for weights, lam in targets:
            np.fmax(scores, self.certificate.entry_lambdas(latest.combined_gradient(weights / lam)), out=scores)
        scores[latest.points.support] = np.inf
        scores[self.penalty.smooth] = np.inf
        return self.penalty.per_group(scores, np.maximum)

    def _highest(self, scores: Floats, free_size: int) -> Mask:
        """Mark the coordinates with the highest scores, up to the size allowed for the strong set."""
        n_active = int(np.count_nonzero(scores == np.inf))
        usual_size = self._base_size + SIZE_PER_ACTIVE * n_active
        max_size = min(max(usual_size, int(np.count_nonzero(scores >= IMMINENT_SCORE))), MAX_GROWTH * usual_size)
        max_size = max(max_size, free_size)
        cutoff = MIN_SCORE
        if np.count_nonzero(scores >= cutoff) > max_size:
            cutoff = np.partition(scores, -max_size)[-max_size] * (1 - native.TIE_TOLERANCE)
        return scores >= cutoff
