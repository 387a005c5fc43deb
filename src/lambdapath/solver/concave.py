"""The path of a concave penalty, such as MCP or SCAD, whose objective can have many stationary points.

Which of them is found must not depend on how X is stored or on how the work is divided. So the path is defined in
*stages*, by a rule of our own. From a stationary point, the columns that most violate their conditions at the next λ
are admitted, the objective is lowered over them and the nonzero columns until it is stationary again, and that is
repeated until no column violates. The stages are run on a strong set. Each is later checked against all columns, and is
run again if a column outside would have been admitted.
"""

from collections.abc import Callable, Iterator

from functools import partial

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints, ScreeningBound
from lambdapath.penalties import ConcaveCertificate
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic.concave import ConcaveModel
from lambdapath.solver.screening import BATCH_LENGTH, CheckedPoints, Screener, is_worth_screening
from lambdapath.solver.unpenalized import FLAT_SHARE, NullFit, SeparationError, UnpenalizedSolver

# Between two λ whose ratio is below this, the path also passes through those of the default grid for tall data.
MIN_STEP_RATIO = 0.9
LATTICE = 1e-4 ** (np.arange(1, 100) / 99)
MIN_ADMITTED = 32  # A stage admits at most this many violators, or as many as there are nonzero coefficients.
N_RUNNERS_UP, RUNNER_UP_SHARE = 24, 0.5  # The Hessian takes in this many early, if they would enter by this share of λ.
MIN_BATCH_LENGTH, MAX_BATCH_LENGTH = 4, 2 * BATCH_LENGTH  # A batch is halved if it fails its check, and else doubled.

SLOW_RATIO = 0.3  # An iteration that leaves more than this share of the violation calls for a new Hessian.
APPROXIMATE_ITERATIONS = 12  # After this many iterations in one stage, every new Hessian is exact.
# A step that raises the objective is tried again with the Hessian multiplied by this, up to the limit.
DAMPING_FACTOR, MAX_DAMPING = 4, 1e12
# A coefficient that runs off to infinity loses curvature as it loses gradient, so at `tol` it has under this many times
# `tol` of it left.
CURVATURE_PER_TOL = 100


def with_steps_between(lambdas: Floats, start: float, lambda_max: float) -> Floats:
    """Add λ wherever the grid, which comes down from `start`, is too coarse for a path to be followed."""
    nodes, lattice = np.append(min(start, lambda_max), lambdas), lambda_max * LATTICE
    coarse = np.flatnonzero(nodes[1:] < MIN_STEP_RATIO * nodes[:-1])
    between = ((lattice < nodes[coarse, None]) & (lattice > nodes[coarse + 1, None])).any(axis=0)
    return np.union1d(lambdas, lattice[between])[::-1]


def _runners_up(point: Points, certificate: ConcaveCertificate) -> Ints:
    """Return the few coordinates that are nearest to entering."""
    entry = certificate.entry_lambdas(point.gradient[:, 0])
    return point.coordinates[entry >= np.sort(entry)[-N_RUNNERS_UP:][0].clip(RUNNER_UP_SHARE * point.lambdas[0])]


class ConcavePath:
    """Follows one path. `follow` raises `SeparationError` where it runs off to infinity."""

    def __init__(self, null: NullFit, certificate: ConcaveCertificate, tol: float, max_iter: int) -> None:
        self.null, self.loss = null, null.loss
        self.certificate, self.penalty = certificate, certificate.penalty
        self.tol, self.max_iter = tol, max_iter
        self._model = ConcaveModel(self.loss, certificate)
        can_diverge = not (self.loss.quadratic or self.penalty.has_ridge)
        self._separable_loss = self.loss.separable_below() if can_diverge else None

    def follow(self, lambdas: Floats, start: Points, within_horizon: Callable[[Floats], Floats]) -> Iterator[Points]:
        """Yield the points at these closely spaced λ. `start` is a stationary point on all coordinates."""
        screener = None
        if is_worth_screening(self.loss):
            screener = Screener(self.loss, self.penalty, self.certificate, self.null.rms)
        latest = CheckedPoints(start, ScreeningBound.exact(start.gradient))
        missed = start.coordinates[:0]
        length = BATCH_LENGTH
        while len(lambdas):
            batch = within_horizon(lambdas)[:length]
            first = latest.points
            if screener:
                first = screener.start(latest, screener.likely_at(latest, batch.item(-1), missed), exact=True)
            stages, ends = self._run_stages(first[:1], batch)
            resume = len(stages) - 1
            if screener:
                bound, outside, violators = screener.check_outside(stages, self.tol)
                stages.kkt = np.maximum(stages.kkt, outside)
                if len(failed := np.flatnonzero(outside > self.tol)):
                    resume = int(failed[0])
                    ends = ends[ends < resume]
                missed = violators if resume else np.union1d(missed, violators)
                length = max(length // 2, MIN_BATCH_LENGTH) if len(failed) else min(2 * length, MAX_BATCH_LENGTH)
                # The last stage is no longer on the path if a check failed, but it still shows which columns may enter.
                latest = CheckedPoints(stages, bound).select([resume, len(stages) - 1])
            else:
                latest = latest._replace(points=stages.select([resume]))
            if len(ends):
                yield from self._while_finite(stages.select(ends))
            lambdas = lambdas[len(ends) :]

    def _run_stages(self, point: Points, lambdas: Floats) -> tuple[Points, Ints]:
        """Solve each λ on the point's coordinates. Return every stage's point, and the positions of each λ's last."""
        coordinates = point.coordinates
        certificate = self.certificate.take(coordinates)
        stages: list[Points] = []
        ends = []
        for lam in lambdas.tolist():
            iterations, has_stalled = 0, False
            while True:
                runtime.check_interrupt()
                point = Points(coordinates, point.statistics.copy(), point.beta, point.gradient)
                point.kkt_before = point.kkt if iterations else np.inf
                point.lambdas, point.iterations = lam, iterations
                violations = point.assess(certificate)
                stages.append(point)
                if point.kkt.item(0) <= self.tol or iterations >= self.max_iter or has_stalled:
                    break
                rows = self._admit(point, violations, certificate)
                beta = np.zeros(point.beta.shape)
                moving = point.on_rows(rows)
                self._model.set_coordinates(moving, partial(_runners_up, point, certificate))
                beta[rows], used, has_stalled = self._descend(moving, self.max_iter - iterations)
                iterations += used
                has_stalled |= np.array_equal(beta, point.beta)
                point = Points.evaluated(self.loss, coordinates, beta)
            ends.append(len(stages) - 1)
            self.loss.route.points += 1
            self.loss.route.iterations += iterations
            if self._is_separated(point):
                break
        return Points.join(stages), np.array(ends)

    def _admit(self, point: Points, violations: Floats, certificate: ConcaveCertificate) -> Ints:
        """Return the positions of the coefficients that may move in the next stage."""
        penalty = certificate.penalty
        is_in = (penalty.norms(point.beta[:, 0]) > 0) | penalty.smooth
        violations[is_in] = 0
        count, cutoff = max(MIN_ADMITTED, int(np.count_nonzero(is_in))), self.tol
        if np.count_nonzero(violations > cutoff) > count:
            cutoff = np.partition(violations, -count)[-count] * (1 - native.TIE_TOLERANCE)
        return ((is_in | (violations > cutoff)) & penalty.movable).nonzero()[0]

    def _descend(self, point: Points, max_iter: int) -> tuple[Floats, int, bool]:
        """Find a stationary β on the point's coordinates, by damped proximal Newton steps.

        Also return the number of iterations, and whether they stalled.
        """
        model, lam = self._model, point.lambdas.item(0)
        if self.loss.quadratic:
            return model.minimize(point, self.tol), 1, False
        certificate = self.certificate.take(point.coordinates)
        point.statistics = point.statistics.copy()
        point.assess(certificate)
        damping, is_fresh = 1.0, False
        for iteration in range(1, max_iter + 1):
            trial = Points.evaluated(self.loss, point.coordinates, model.minimize(point, self.tol, damping), lam)
            trial.assess(certificate)
            change, kkt, kkt_before = (trial.objective - point.objective).item(0), trial.kkt[0], point.kkt[0]
            if (change < 0 and kkt < np.inf) or (change <= self.null.noise and kkt < kkt_before):
                if kkt <= self.tol:
                    return trial.beta, iteration, False
                point, damping, is_fresh = trial, max(damping / DAMPING_FACTOR, 1), False
                if kkt > SLOW_RATIO * kkt_before:
                    model.refresh_hessian(point, exact=iteration > APPROXIMATE_ITERATIONS)
            elif not is_fresh:
                model.refresh_hessian(point, exact=True)
                is_fresh = True
            elif (damping := damping * DAMPING_FACTOR) > MAX_DAMPING:
                break
        return point.beta, iteration, True

    def _while_finite(self, points: Points) -> Iterator[Points]:
        """Yield the points before the first that has run off to infinity, and then raise the error if there is one.

        A coefficient that has run off has no gradient left to bring it back, so the last point speaks for them all.
        """
        n_finite, end, separating = 0, len(points), None
        tried = end - 1
        while n_finite < end:
            if (found := self._separating(points[tried : tried + 1])) is None:
                n_finite = tried + 1
            else:
                end, separating = tried, found
            tried = end - 1 if end == len(points) - 1 else (n_finite + end) // 2
        if n_finite:
            yield points[:n_finite].on_support()
        if separating is not None:
            raise SeparationError(separating)

    def _separating(self, point: Points) -> Ints | None:
        """Return the coordinates of a direction in which the loss falls for ever at no further penalty, if any.

        The gradient alone would pass such a point as stationary, since it vanishes along that direction.
        """
        if self._separable_loss is None:
            return None
        penalty = self.penalty.take(point.coordinates)
        free = point.coordinates[penalty.is_unrestrained(point.beta[:, 0], point.lambdas.item(0))]
        if self.penalty.unpenalized[free].all():  # The null model has an optimum.
            return None
        if self._is_separated(point):
            return free
        return self._unpenalized.find_separating(point, free, max(CURVATURE_PER_TOL * self.tol, FLAT_SHARE))

    def _is_separated(self, point: Points) -> bool:
        """Return whether coefficients that could all grow freely already classify every row correctly."""
        if not (self._separable_loss and point.loss.item(0) < self._separable_loss):
            return False
        penalty, beta = self.penalty.take(point.coordinates), point.beta[:, 0]
        return bool((penalty.is_unrestrained(beta, point.lambdas.item(0)) & penalty.unlimited)[beta != 0].all())

    @cached_property
    def _unpenalized(self) -> UnpenalizedSolver:
        return self.null.unpenalized_solver()
