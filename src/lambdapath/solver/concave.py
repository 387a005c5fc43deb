"""The path of a concave penalty, such as MCP or SCAD, whose objective can have many stationary points.

Which of them is found must not depend on how X is stored or on how the work is divided. So the path is defined in
*stages*, by a rule of our own. From a stationary point, the columns that most violate their conditions at the next λ
are admitted, the objective is lowered over them and the nonzero columns until it is stationary again, and that is
repeated until no column violates. The stages are run on a strong set. Each is later checked against all columns, and is
run again if a column outside would have been admitted.
"""

from collections.abc import Callable, Iterator

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints, ScreeningBound
from lambdapath.penalties import ConcaveCertificate
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic import HessianCache
from lambdapath.solver.quadratic.concave import ConcaveModel
from lambdapath.solver.screening import CheckedPoints, Screener, is_worth_screening
from lambdapath.solver.unpenalized import NullFit

# Between two λ whose ratio is below this, the path also passes through those of the default grid for tall data.
MIN_STEP_RATIO = 0.9
LATTICE = 1e-4 ** (np.arange(1, 100) / 99)
MIN_ADMITTED = 32  # A stage admits at most this many violators, or as many as there are nonzero coefficients.
BATCH_LENGTH = 8  # This many λ share a check. With more, too much is solved again after a check fails.

SLOW_RATIO = 0.3  # An iteration that leaves more than this share of the violation calls for a new Hessian.
SHORTER_STEPS = 0.45 ** np.arange(1, 9)  # These shares of a step are tried if it raises the objective.
# The Hessian is then multiplied by 1 + a damping, which acts as a trust region near a saddle.
MIN_DAMPING, MAX_DAMPING, DAMPING_RISE, DAMPING_FALL = 0.02, 1e12, 5, 3

# These are for the test of divergence. It is made after each batch, and after any λ that takes this many iterations.
SUSPECT_ITERATIONS = 10
MAX_NEWTON_STEPS = 25  # On the way to infinity, each step divides the curvature by about e.
STEP_LENGTHS = 0.3 ** np.arange(4)  # The first of these that does not raise the loss is taken.
NEGLIGIBLE_MOVE = 1e-4  # This root mean square is far less than a unit move of one row in a million.
LOST_CURVATURE = 1e-8  # This share of the null model's curvature counts as none.
JITTER = 1e-12  # This share of it is added, so that dependent columns can be factored.


class DivergenceError(Exception):
    """The path has run off to infinity."""


def with_steps_between(lambdas: Floats, start: float, lambda_max: float) -> Floats:
    """Add λ wherever the grid, which comes down from `start`, is too coarse for a path to be followed."""
    nodes, lattice = np.append(min(start, lambda_max), lambdas), lambda_max * LATTICE
    coarse = np.flatnonzero(nodes[1:] < MIN_STEP_RATIO * nodes[:-1])
    between = ((lattice < nodes[coarse, None]) & (lattice > nodes[coarse + 1, None])).any(axis=0)
    return np.union1d(lambdas, lattice[between])[::-1]


class ConcavePath:
    """Follows one path. `follow` raises `DivergenceError` where it runs off to infinity."""

    def __init__(self, null: NullFit, certificate: ConcaveCertificate, tol: float, max_iter: int) -> None:
        self.null, self.loss = null, null.loss
        self.certificate, self.penalty = certificate, certificate.penalty
        self.tol, self.max_iter = tol, max_iter
        self._null_hessian = HessianCache.exactly_at(self.loss, null.intercept_only)

    def follow(self, lambdas: Floats, start: Points, within_horizon: Callable[[Floats], Floats]) -> Iterator[Points]:
        """Yield the points at these closely spaced λ. `start` is a stationary point on all coordinates."""
        self._model = ConcaveModel(self.loss, self.certificate, start)
        screener = None
        if is_worth_screening(self.loss):
            screener = Screener(self.loss, self.penalty, self.certificate, self.null.rms)
        latest = CheckedPoints(start, ScreeningBound.exact(start.gradient))
        missed = start.coordinates[:0]
        while len(lambdas):
            batch = within_horizon(lambdas)[:BATCH_LENGTH]
            first = latest.points
            if screener:
                first = screener.start(latest, screener.likely_at(latest, batch.item(-1), missed), exact=True)
            stages, ends, hessian_points = self._run_stages(first[:1], batch)
            resume = len(stages) - 1
            if screener:
                bound, outside, violators = screener.check_outside(stages, self.tol)
                stages.kkt = np.maximum(stages.kkt, outside)
                if len(failed := np.flatnonzero(outside > self.tol)):
                    resume = int(failed[0])
                    ends = ends[ends < resume]
                    if hessian_points[resume] is not self._model.hessian_point:
                        self._model = ConcaveModel(self.loss, self.certificate, hessian_points[resume])
                missed = violators if resume else np.union1d(missed, violators)
                # The last stage is no longer on the path if a check failed, but it still shows which columns may enter.
                latest = CheckedPoints(stages, bound).select([resume, len(stages) - 1])
            else:
                latest = latest._replace(points=stages.select([resume]))
            if len(ends):
                yield from self._while_finite(stages.select(ends))
            lambdas = lambdas[len(ends) :]

    def _run_stages(self, point: Points, lambdas: Floats) -> tuple[Points, Ints, list[Points]]:
        """Solve each λ on the point's coordinates.

        Return the point that each stage starts from, the positions of those that are solutions, and the point at which
        each stage's first Hessian was taken.
        """
        coordinates = point.coordinates
        certificate = self.certificate.take(coordinates)
        stages: list[Points] = []
        ends, hessian_points = [], []
        for lam in lambdas.tolist():
            iterations, has_stalled = 0, False
            while True:
                runtime.check_interrupt()
                point = Points(coordinates, point.statistics.copy(), point.beta, point.gradient)
                point.kkt_before = point.kkt if iterations else np.inf
                point.lambdas, point.iterations = lam, iterations
                violations = point.assess(certificate)
                stages.append(point)
                hessian_points.append(self._model.hessian_point)
                if point.kkt.item(0) <= self.tol or iterations >= self.max_iter or has_stalled:
                    break
                rows = self._admit(point, violations, certificate)
                beta = np.zeros(point.beta.shape)
                beta[rows], used, has_stalled = self._descend(point.on_rows(rows), self.max_iter - iterations)
                iterations += used
                has_stalled |= np.array_equal(beta, point.beta)
                point = Points.evaluated(self.loss, coordinates, beta)
            ends.append(len(stages) - 1)
            self.loss.route.points += 1
            self.loss.route.iterations += iterations
            if iterations >= SUSPECT_ITERATIONS and self._diverges(point):
                break
        return Points.join(stages), np.array(ends), hessian_points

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
        model = self._model
        model.set_coordinates(point)
        if self.loss.quadratic:
            return model.minimize(point, self.tol), 1, False
        certificate = self.certificate.take(point.coordinates)
        point.statistics = point.statistics.copy()
        point.assess(certificate)
        damping = 0.0
        for iteration in range(1, max_iter + 1):
            beta = model.minimize(point, self.tol, 1 + damping)
            is_full = (trial := self._best_improvement(point, beta, certificate)) is not None
            damping = damping / DAMPING_FALL if is_full else max(damping * DAMPING_RISE, MIN_DAMPING)
            if not is_full:
                trial = self._best_improvement(point, point.beta + (beta - point.beta) * SHORTER_STEPS, certificate)
            if trial and trial.kkt[0] <= self.tol:
                return trial.beta, iteration, False
            if trial is None and damping > MAX_DAMPING:
                break
            is_slow = trial is None or not is_full or trial.kkt[0] > SLOW_RATIO * point.kkt[0]
            point = trial or point
            if is_slow and model.hessian_point is not point:
                model.refresh_hessian(point)
        return point.beta, iteration, True

    def _best_improvement(self, point: Points, betas: Floats, certificate: ConcaveCertificate) -> Points | None:
        """Return the best of these β, if it improves on the point. Where rounding hides that, the violation decides."""
        tried = Points.evaluated(self.loss, point.coordinates, betas, point.lambdas.item(0))
        tried.assess(certificate)
        best = tried.select([int(np.where(tried.kkt < np.inf, tried.objective, np.inf).argmin())])
        change, kkt = (best.objective - point.objective).item(0), best.kkt[0]
        return best if (change < 0 and kkt < np.inf) or (change <= self.null.noise and kkt < point.kkt[0]) else None

    def _while_finite(self, points: Points) -> Iterator[Points]:
        """Yield the points before the first that has run off to infinity, and then raise `DivergenceError` if one has.

        A coefficient that has run off has no gradient left to bring it back, so the last point speaks for them all.
        """
        n_finite = len(points)
        while n_finite and self._diverges(points[n_finite - 1 : n_finite]):
            n_finite -= 1
        if n_finite:
            yield points[:n_finite].on_support()
        if n_finite < len(points):
            raise DivergenceError

    def _diverges(self, point: Points) -> bool:
        """Return whether the coefficients that the penalty no longer restrains are on their way to infinity.

        Such a point would pass as stationary, because its gradient vanishes. But Newton's steps on those coefficients
        do not shrink, as they would near a minimum, and soon lead where the loss has no curvature left.
        """
        from scipy.linalg import lapack

        if self.loss.quadratic:
            return False
        penalty, beta = self.penalty.take(point.coordinates), point.beta[:, 0]
        is_free = penalty.is_unrestrained(beta, point.lambdas.item(0))
        if penalty.unpenalized[is_free].all():  # The null model has an optimum.
            return False
        rows = np.flatnonzero(is_free | (beta != 0))
        point, is_free = point.on_rows(rows), is_free[rows]
        free = point.coordinates[is_free]
        at_null = self._null_hessian.block(free)
        for _ in range(MAX_NEWTON_STEPS):
            hessian = HessianCache.exactly_at(self.loss, point).block(free)
            _, step, failure = lapack.dposv(hessian + np.diag(JITTER * at_null.diagonal()), -point.gradient[is_free, 0])
            length = step @ at_null @ step
            if failure or not length > NEGLIGIBLE_MOVE**2 * self.null.scales.curvature:
                return False
            if step @ hessian @ step < LOST_CURVATURE * length:
                return True
            trials = point.beta.repeat(len(STEP_LENGTHS), axis=1)
            trials[is_free] += np.outer(step, STEP_LENGTHS)
            tried = Points.evaluated(self.loss, point.coordinates, trials)
            if not len(lower := np.flatnonzero(tried.loss <= point.loss.item(0) + self.null.noise)):
                return False
            point = tried.select(lower[:1])
        return False
