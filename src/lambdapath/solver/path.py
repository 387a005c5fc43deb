"""The entry point of the solver: from a loss, a penalty and a grid of λ to certified points.

    solver = Solver(loss, penalty)
    for points in solver.follow(solver.automatic_grid(100)):
        ...

Each λ is warm-started from those before it, as in glmnet (Friedman, Hastie and Tibshirani, 2010).
"""

from collections.abc import Callable, Generator, Iterator

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, ScreeningBound
from lambdapath.penalties import ConcaveCertificate, ElasticNet, ElasticNetCertificate, FoldedConcave, Penalty
from lambdapath.solver.concave import ConcavePath, with_steps_between
from lambdapath.solver.duplicates import Duplicates, find_duplicates
from lambdapath.solver.interfaces import Loss
from lambdapath.solver.newton import MAX_ITERATIONS, ProximalNewton
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic import SMALL_SIZE
from lambdapath.solver.ridge import KrylovRidge
from lambdapath.solver.screening import CheckedPoints, Screener, is_worth_screening
from lambdapath.solver.textbook import MAX_TEXTBOOK_ITERATIONS, CoordinateDescent, ProximalGradient
from lambdapath.solver.unpenalized import NullFit

LAMBDA_MAX_TOLERANCE = 1e-12  # A λ within this share of lambda_max differs from it only by rounding.
# The solver aims this far below `tol`, or at `tol` / 2 if that is larger, so that rounding cannot push a point over.
ROUNDING_MARGIN = 1e-7

TALL_MIN_RATIO, WIDE_MIN_RATIO = 1e-4, 1e-2  # The defaults of `lambda_min_ratio`, as in glmnet.
# Ridge has no lambda_max. Its grid starts at a λ so large that the fit lowers the loss by at most this share, and every
# coefficient is shrunk at least this many times.
RIDGE_FIRST_GAIN, RIDGE_FIRST_SHRINKAGE = 1e-3, 100
RIDGE_LAST_WEIGHT = 10  # At the grid's end, the ridge term is at most this × `lambda_min_ratio` × the curvature.

TraceCallback = Callable[[Points], None]  # It is given each λ's iterates, with the starting point first.


class Solver:
    """A loss and a penalty, ready to be solved at any λ.

    `rms` is the root mean square of each coordinate's column, and is 1 by default. `algorithm` is "auto",
    "coordinate_descent" or "proximal_gradient", and `step` fixes the step length of the last. "auto" means proximal
    Newton if that takes the penalty, in stages if it is concave, and otherwise proximal gradient.

    The constructor raises `SeparationError` if the unpenalized coefficients have no finite optimum.
    """

    def __init__(
        self,
        loss: Loss,
        penalty: Penalty,
        rms: Floats | None = None,
        tol: float = 1e-4,
        max_iter: int | None = None,
        algorithm: str = "auto",
        step: float | None = None,
    ) -> None:
        if algorithm == "auto" and type(penalty) not in (*ProximalNewton.penalty_types, FoldedConcave):
            algorithm = "proximal_gradient"
        self.loss = loss
        self.rms = np.ones(loss.size) if rms is None else rms
        self.tol = tol
        self.target = tol - min(ROUNDING_MARGIN, tol / 2)
        self.max_iter = max_iter or (MAX_ITERATIONS if algorithm == "auto" else MAX_TEXTBOOK_ITERATIONS)
        self._algorithm = algorithm
        self._step = step
        # `follow` solves no λ below this before it has yielded those above. A caller lowers it to go on.
        self.horizon = 0.0

        # Fit the intercept and the unpenalized columns. The gradient there gives lambda_max.
        self.null = NullFit(loss, penalty, self.rms)
        self.all_coordinates = self.null.point.coordinates
        self._to_merge: Duplicates | None = None
        # Among few ungrouped coefficients, the active-set method itself keeps only the first of identical columns.
        if type(penalty) is ElasticNet and (loss.size > SMALL_SIZE or penalty.grouped):
            duplicates = find_duplicates(loss, penalty, self.null)
            if penalty.has_ridge:
                self._to_merge = duplicates
            elif duplicates:
                penalty = duplicates.reduced_penalty(penalty)
        self.penalty = penalty
        self.certificate = penalty.certificate(self.null.floor, self.null.ceiling)
        self.lambda_max = self.null.lambda_max(penalty)

    def automatic_grid(self, n_lambdas: int, min_ratio: float | None = None) -> Floats:
        """Return a geometric grid from the null model to a practically unpenalized one, in any units of y."""
        if self.lambda_max == 0:
            return np.zeros(1)
        top, null = self.lambda_max, self.null
        is_wide = self.loss.n_rows < self.loss.layout.n_columns - 1
        ratio = min_ratio or (WIDE_MIN_RATIO if is_wide else TALL_MIN_RATIO)
        if ridge := self.penalty.ridge_scales(null.point.gradient[:, 0], null.scales.curvature * self.rms**2):
            halving_lambdas, gain = ridge
            if np.isinf(top):
                null_loss = max(null.point.loss[0], null.noise)
                top = max(gain / null_loss / RIDGE_FIRST_GAIN, RIDGE_FIRST_SHRINKAGE * halving_lambdas.max())
            if min_ratio is None:
                ratio = min(ratio, RIDGE_LAST_WEIGHT * ratio * halving_lambdas.min() / top)
        return top * ratio ** (np.arange(n_lambdas) / max(n_lambdas - 1, 1))

    def follow(
        self,
        lambdas: Floats,
        start: Floats | None = None,
        trace: TraceCallback | None = None,
        start_lambda: float = np.inf,
    ) -> Iterator[Points]:
        """Yield points for the decreasing `lambdas`, a few at a time. A point has converged if its `kkt` ≤ `tol`.

        `start` is a β on all coordinates, and by default the null model. A concave penalty's path is followed all the
        way from there, which is at `start_lambda`, and raises `DivergenceError` if it runs off to infinity.
        """
        if self.lambda_max == 0:
            for point in self._null_points(lambdas):
                lambdas, start = lambdas[1:], None
                if trace:
                    trace(point)
                yield point.on_support()
        if not len(lambdas):
            return
        if self._algorithm != "auto":
            yield from self._follow_textbook(lambdas, start, trace)
        elif isinstance(self.certificate, ConcaveCertificate):
            yield from self._follow_concave(self.certificate, lambdas, start, start_lambda)
        elif trace:
            yield from self._follow_traced(lambdas, start, trace)
        elif duplicates := self._to_merge:
            self.loss.route.merged_duplicates = len(duplicates.copies)
            start = None if start is None else duplicates.merge(start)
            yield from map(duplicates.split, self._follow_newton(lambdas, start, duplicates))
        else:
            yield from self._follow_newton(lambdas, start)

    def newton(self, tol: float, max_iter: int, merged: Duplicates | None = None) -> ProximalNewton:
        """Return a new proximal Newton solver for this problem, or for the one with these duplicates `merged`."""
        penalty, certificate = self.penalty, self.certificate
        assert isinstance(penalty, ElasticNet)
        assert isinstance(certificate, ElasticNetCertificate)
        if merged:
            penalty = merged.reduced_penalty(penalty)
            certificate = penalty.certificate(self.null.floor, self.null.ceiling)
        return ProximalNewton(self.loss, penalty, certificate, tol, max_iter, self.null.noise)

    def certify(self, beta: Floats, lam: float) -> Points:
        """Evaluate any β on all coordinates, and measure its violation at this λ."""
        point = Points.evaluated(self.loss, self.all_coordinates, beta.reshape(-1, 1), lam)
        point.assess(self.certificate)
        return point

    def _follow_newton(
        self, lambdas: Floats, start: Floats | None, merged: Duplicates | None = None
    ) -> Iterator[Points]:
        if start is None:
            for point in self._null_points(lambdas):
                lambdas = lambdas[1:]
                yield point.on_support()
            if not len(lambdas):
                return
        newton = self.newton(self.target, self.max_iter, merged)
        newton.quadratic.set_grid(lambdas)
        if start is None:
            first = self._null_at(self.lambda_max)
            # It has no iterations that a smaller `max_iter` could limit.
            if self.max_iter >= MAX_ITERATIONS and KrylovRidge.suits(self.loss, newton.penalty):
                ridge = KrylovRidge(newton, first, self.target)
                lambdas = yield from self._follow_ridge(ridge, lambdas)
                if not len(lambdas):
                    return
                first = ridge.latest
        else:
            first = Points.evaluated(self.loss, self.all_coordinates, start.reshape(-1, 1), lambdas[0])
            first.assess(newton.certificate)
        if not is_worth_screening(self.loss):
            yield from self._follow_unscreened(newton, lambdas, first, n_pending=0)
            return

        # With many columns, solve each batch of λ on a strong set, and then check it against all columns.
        latest = CheckedPoints(first, ScreeningBound.exact(first.gradient))
        screener = Screener(self.loss, newton.penalty, newton.certificate, self.rms)
        while len(lambdas):
            ahead = self._within_horizon(lambdas)
            batch, strong_set = screener.next_batch(latest, ahead, newton.working, newton.quadratic.cost.solve)
            if strong_set is None:
                on_all = screener.start(latest, self.all_coordinates)
                yield from self._follow_unscreened(newton, lambdas, on_all, latest.n_pending)
                return
            solved = newton.solve(batch, screener.start(latest, strong_set), latest.n_pending)
            n_done, latest = screener.check(solved, self.target, self.max_iter)
            if n_done:
                yield solved[:n_done].on_support()
            lambdas = lambdas[n_done:]

    def _follow_concave(
        self, certificate: ConcaveCertificate, lambdas: Floats, start: Floats | None, start_lambda: float
    ) -> Iterator[Points]:
        first = self._null_at(self.lambda_max) if start is None else self.certify(start, start_lambda)
        steps = with_steps_between(lambdas, start_lambda, self.lambda_max)
        path = ConcavePath(self.null, certificate, self.target, self.max_iter)
        for points in path.follow(steps, first, self._within_horizon):
            if len(steps) == len(lambdas):
                yield points
            elif len(wanted := np.flatnonzero(np.isin(points.lambdas, lambdas))):
                yield points.select(wanted)

    def _follow_ridge(self, ridge: KrylovRidge, lambdas: Floats) -> Generator[Points, None, Floats]:
        """Yield points for as long as the subspace serves, and return the λ that are left."""
        n_later = len(lambdas)
        while 0 < len(lambdas) == n_later:
            batch = self._within_horizon(lambdas)
            n_later -= len(batch)
            for points in ridge.follow(batch):
                lambdas = lambdas[len(points) :]
                yield points
        return lambdas

    def _follow_unscreened(
        self, newton: ProximalNewton, lambdas: Floats, latest: Points, n_pending: int
    ) -> Iterator[Points]:
        while len(batch := self._within_horizon(lambdas)) < len(lambdas):
            solved = newton.solve(batch, latest, n_pending)
            yield solved.on_support()
            lambdas, latest, n_pending = lambdas[len(batch) :], solved[-native.HISTORY_LENGTH :], 0
        yield from newton.follow(lambdas, latest, n_pending)

    def _within_horizon(self, lambdas: Floats) -> Floats:
        return lambdas[: max(np.count_nonzero(lambdas >= self.horizon), 1)] if self.horizon else lambdas

    def _follow_traced(self, lambdas: Floats, start: Floats | None, trace: TraceCallback) -> Iterator[Points]:
        """Run proximal Newton on one λ and for one iteration at a time, so that every iterate can be seen."""
        newton = self.newton(self.target, max_iter=1)
        beta = self.null.point.beta if start is None else start
        for k, lam in enumerate(lambdas):
            iterates = [self.certify(beta, lam)]
            while iterates[-1].kkt[0] > self.target and len(iterates) <= self.max_iter:
                last = iterates[-1]
                newton.quadratic.refresh_hessian(last.coordinates, last.beta[:, 0], last.loss.item(0), exact=True)
                iterates.append(newton.solve(lambdas[k : k + 1], last, n_pending=1))
            trace(Points.join(iterates))
            beta = iterates[-1].dense_beta(self.loss.size)
            yield iterates[-1]

    def _follow_textbook(self, lambdas: Floats, start: Floats | None, trace: TraceCallback | None) -> Iterator[Points]:
        update: Callable[[Points], Points]
        if self._algorithm == "proximal_gradient":
            update = ProximalGradient(self.penalty, self.null, self.certify, self._step)
        else:
            update = CoordinateDescent(self.penalty, self.null, self.certify)
        beta = self.null.point.beta if start is None else start
        for lam in lambdas:
            point = self.certify(beta, lam)
            iterates = [point]
            iterations = 0
            while point.kkt[0] > self.target and iterations < self.max_iter:
                runtime.check_interrupt()
                point = update(point)
                iterations += 1
                if trace:
                    iterates.append(point)
            if trace:
                trace(Points.join(iterates))
            self.loss.route.methods[type(update).__name__] += iterations
            point.iterations = iterations
            beta = point.beta
            yield point

    def _null_points(self, lambdas: Floats) -> Iterator[Points]:
        """Yield the null model at each leading λ for which it is the solution."""
        for lam in lambdas:
            if lam < self.lambda_max * (1 - LAMBDA_MAX_TOLERANCE):
                return
            point = self._null_at(lam)
            if self.lambda_max == 0 and self.null.converged:
                point.kkt = 0  # Whatever gradient is left is rounding.
            if point.kkt[0] > self.tol:
                return
            yield point

    def _null_at(self, lam: float) -> Points:
        null = self.null.point
        point = Points(null.coordinates, null.statistics.copy(), null.beta, null.gradient)
        point.lambdas = lam if lam < np.inf else 0.0
        point.assess(self.certificate)
        return point
