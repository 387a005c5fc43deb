"""`Problem`, through which the rest of the package uses the solver: it solves paths, stops them, and refits them."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.errors import Argument, NoOptimumError, Use
from lambdapath.losses import Sample
from lambdapath.problem.solution import Solution, Status, StopReason
from lambdapath.problem.specification import ColumnRules, Specification, choose_scaling, make_penalty
from lambdapath.solver.concave import DivergenceError
from lambdapath.solver.newton import MAX_ITERATIONS
from lambdapath.solver.path import Solver
from lambdapath.solver.points import Points
from lambdapath.solver.rounding import kkt_with_rounding
from lambdapath.solver.unpenalized import SeparationError

SATURATED_SHARE = 1e-3  # A fit is saturated if its loss is at most this share of the null model's.
MIN_PROGRESS = 1e-3  # If the last of many iterations changed the violation by less than this share, it has stalled.
REFIT_TOLERANCE = 1e-10  # This bounds a refit's gradient, relative to the residuals, as the default tol does at λ = 0.
REFIT_TOLERANCE_PER_TOL = 1e-6  # For a tighter tol, the bound is this times tol.
MAX_NAMED = 6  # A message names at most this many columns.


class Problem:
    """A sample of rows with its scaling and penalty. Everything that it takes and returns is in the units of X."""

    def __init__(self, sample: Sample, rules: ColumnRules, spec: Specification, describe: Callable[[int], str]) -> None:
        """Fit the null model. `describe` names a column in a message."""
        self.sample = sample
        self.rules = rules
        self.spec = spec
        self.n_outputs = sample.n_outputs
        self.n_rows = sample.summary.rows
        self.means = sample.summary.mean
        self.trace: list[Floats] = []

        scaling = choose_scaling(sample, rules, spec, describe)
        self.penalty, layout = make_penalty(scaling, rules, spec)
        self.scaling = scaling = scaling._replace(layout=layout)
        self.deviations = scaling.deviations
        self.response_sd = scaling.response_sd
        self.family = spec.family._with_response_scales(scaling.y_scale)

        loss = sample.loss(scaling)
        try:
            self.solver = Solver(
                loss, self.penalty, scaling.coordinate_rms, spec.tol, spec.max_iter, spec.solver, spec.step
            )
        except SeparationError as error:
            columns = np.unique(layout.column[error.coordinates])
            raise _no_optimum([describe(int(j)) for j in scaling.columns[columns[columns > 0] - 1]]) from None
        self.lambda_max = self.solver.lambda_max
        self.route = loss.route

    def solve(
        self,
        lambdas: Floats,
        start: Solution | None = None,
        max_features: int | None = None,
        saturation: bool = False,
        on_points: Callable[[int], None] | None = None,
    ) -> tuple[Solution, StopReason]:
        """Solve the path, from the last point of `start` or else from `rules.init`, and say why it ended.

        The path ends early before more than `max_features` columns are nonzero, and with `saturation` once the fit is
        nearly perfect. `on_points` is called with the number of points that have just been finished. A concave
        penalty's path also ends where it runs off to infinity.
        """
        run = PathRun(self, lambdas, start, max_features, saturation)
        return run.advance(len(lambdas), on_points), run.reason

    def refit(self, solution: Solution) -> Solution:
        """Fit each point's active columns again without a penalty, for the relaxed lasso (Meinshausen, 2007).

        A refit that fails is given as the null model, with an infinite `kkt` and a `status` that says why.
        """
        refitter = _Refitter(self.solver)
        parts, statuses = [], []
        for k, lam in enumerate(solution.lambdas):
            point, status = refitter.refit(self.to_beta(solution[k]))
            parts.append(point.select([0]))
            parts[-1].lambdas = lam
            statuses.append(status)
        return self.to_solution(parts, np.array(statuses, np.int64))

    def null_model(self) -> tuple[Floats, float]:
        """Return the intercepts and the loss of the fit without any column."""
        point = self.solver.null.intercept_only
        intercepts = point.beta[self.scaling.layout.intercepts, 0] * self.scaling.y_scale + self.scaling.origin
        return self.spec.family._identify(intercepts[None])[0], max(point.loss.item(0), 0.0)

    def unpenalized_model(self) -> Solution | None:
        """Return the fit of the unpenalized columns alone, or None if it has no nonzero coefficient."""
        if self.rules.factor.all():
            return None
        point = self.solver.null.point.on_support().select([0])
        point.lambdas = point.kkt = 0.0
        solution = self.to_solution([point], np.array([Status.CONVERGED]))
        return solution if len(solution.columns) else None

    def hessian(self, point: Solution) -> tuple[Ints, Ints, Floats]:
        """Return the loss's exact Hessian on the fitting scale, over a point's intercepts and nonzero coefficients.

        The result is (columns, outputs, Hessian). The first two label its rows, with column −1 for an intercept.
        """
        layout = self.scaling.layout
        beta = self.to_beta(point)
        wanted = beta != 0
        wanted[layout.intercepts] = self.penalty.movable[layout.intercepts]
        active = np.flatnonzero(wanted)
        columns = np.append(-1, self.scaling.columns)[layout.column[active]]
        if not len(active):
            return columns, active, np.empty((0, 0))
        hessian = self.solver.loss.curvature(active, beta[active], exact=True).block(active)
        return columns, layout.output[active], hessian

    def to_beta(self, solution: Solution) -> Floats:
        """Convert a solution's last point to the solver's β."""
        coefs = solution[len(solution) - 1].coefs_on(self.scaling.columns)[0]
        return self.solver.penalty.clip(self.scaling.to_beta(solution.intercepts[-1], coefs))

    def to_solution(self, parts: Sequence[Points], status: Ints | None = None) -> Solution:
        """Convert the solver's points to the units of X. Unless it is given, their `status` is worked out."""
        scaling, null = self.scaling, self.solver.null
        stacked, used = scaling.gather([(part.coordinates, part.beta) for part in map(Points.on_support, parts)])
        columns = scaling.columns[used]
        coefs = scaling.to_coefs(stacked, used, self.rules.lower[columns], self.rules.upper[columns])
        if self.n_outputs > 1:
            self._identify(coefs, columns)
        intercepts = scaling.to_intercepts(stacked, used, coefs)
        has_constant = self.spec.intercept and not self.spec.family._has_thresholds  # Thresholds absorb the centring.
        intercepts = self.spec.family._identify(intercepts) if has_constant else np.zeros_like(intercepts)

        points = Points.statistics_of(parts)
        null_loss = null.intercept_only.loss.item(0)
        explained = np.zeros(len(points))
        if null.scales.residual > 0 and null_loss > 0:
            explained = np.minimum(1 - points.loss / null_loss, 1.0)
        if status is None:
            points.kkt, due_to_rounding = kkt_with_rounding(self.solver, parts, points)
            status = self._status(points, due_to_rounding)
        n_iter = points.iterations.astype(np.int64)
        thresholds = self.sample.thresholds(columns, coefs)
        return Solution(
            columns, coefs, points.lambdas, intercepts, explained, points.kkt, status == 0, n_iter, status, thresholds
        )

    def _follow(self, lambdas: Floats, start: Solution | None) -> Generator[Points, None, None]:
        beta, start_lambda = None, np.inf
        if start is not None and self.spec.warm_start:
            if lambdas[0] < self.lambda_max:
                beta, start_lambda = self.to_beta(start), start.lambdas.item(-1)
        elif self.rules.init is not None:
            intercepts = self.scaling.layout.intercepts
            beta = self.scaling.to_beta(self.scaling.origin, self.rules.init[:, self.scaling.columns])
            beta[intercepts] = self.solver.null.point.beta[intercepts, 0]
            beta = self.solver.penalty.clip(beta)
        for part in [lambdas] if self.spec.warm_start else lambdas[:, None]:
            yield from self.solver.follow(part, beta, self._record if self.spec.trace else None, start_lambda)

    def _record(self, iterates: Points) -> None:
        coefs = self.to_solution([iterates]).coefs_on(np.arange(len(self.means)))
        self.trace.append(coefs[:, 0] if self.n_outputs == 1 else coefs)

    def _saturated_loss(self) -> float | None:
        """Return the loss at which the fit counts as saturated, or None if the model cannot saturate."""
        can_saturate = self.spec.family._can_saturate or self.n_rows <= len(self.scaling.columns) + 1
        return SATURATED_SHARE * self.solver.null.point.loss.item(0) if can_saturate and self.lambda_max > 0 else None

    def _early_stop(
        self, points: Points, saturated_loss: float | None, max_features: int | None
    ) -> tuple[int, StopReason | None]:
        """Return how many of these points to keep, and why the path ends there, if it does."""
        n_kept, reason = len(points), None
        if saturated_loss is not None and (saturated := points.loss <= saturated_loss).any():
            n_kept, reason = int(saturated.argmax()) + 1, StopReason.SATURATED
        if max_features is not None:
            columns = self.scaling.layout.column[points.coordinates]
            for k in range(n_kept):
                if np.count_nonzero(np.unique(columns[points.beta[:, k] != 0])) > max_features:
                    return k, StopReason.MAX_FEATURES
        return n_kept, reason

    def _describe_point(self, points: Points) -> str:
        """Describe the last of these points for the progress bar."""
        columns = np.unique(self.scaling.layout.column[points.coordinates[points.beta[:, -1] != 0]])
        return f"lambda {points.lambdas[-1]:.3g}, {np.count_nonzero(columns):,} nonzero"

    def _status(self, points: Points, due_to_rounding: Mask) -> Ints:
        status = np.zeros(len(points), np.int64)
        failed = (~(points.kkt <= self.solver.tol)).nonzero()[0]
        if len(failed):
            no_progress = np.abs(points.kkt - points.kkt_before) < MIN_PROGRESS * points.kkt
            has_stalled = (points.iterations >= MAX_ITERATIONS) & no_progress
            ran_out = (points.iterations >= self.solver.max_iter) & ~has_stalled
            status[failed] = np.where(ran_out, Status.MAX_ITER, Status.STALLED)[failed]
            status[due_to_rounding] = Status.ROUNDING
        return status

    def _identify(self, coefs: Floats, columns: Ints) -> None:
        """Pick one optimum, in place, where adding a constant to all of a column's outputs would give another."""
        unlimited = np.isinf(self.rules.lower[columns]) & np.isinf(self.rules.upper[columns])
        free = unlimited & (self.rules.factor[columns] == 0)
        coefs[:, :, free] = self.spec.family._identify(coefs[:, :, free])
        is_lasso = self.spec.penalty._is_convex and not (self.penalty.grouped or self.penalty.has_ridge)
        if is_lasso and not self.solver.loss.quadratic:
            # With an even number of classes, the lasso is indifferent between the middle two. One is made zero.
            point, column = np.nonzero(coefs.all(axis=1) & unlimited & ~free)
            full = coefs[point, :, column]
            nearest = np.take_along_axis(full, np.abs(full).argmin(axis=1, keepdims=True), axis=1)
            coefs[point, :, column] = full - nearest * (np.sign(full).sum(axis=1, keepdims=True) == 0)

    def _is_separated(self, solution: Solution) -> bool:
        """Look for evidence that the solution's last point, which is at λ = 0, has no finite optimum."""
        if self.solver.loss.quadratic:
            return False
        free = np.flatnonzero(self.solver.penalty.movable)
        fit = self.solver.null.unpenalized_solver().minimize(free, self.to_beta(solution), REFIT_TOLERANCE)
        return fit.separating is not None


class PathRun:
    """A path that is solved a few λ at a time. Between the steps, the solver keeps its working set and its Hessian.

    The arguments are those of `Problem.solve`.
    """

    def __init__(
        self,
        problem: Problem,
        lambdas: Floats,
        start: Solution | None = None,
        max_features: int | None = None,
        saturation: bool = False,
    ) -> None:
        self.remaining = lambdas  # This is empty once the path has ended, for whatever `reason`.
        self.reason = StopReason.END_OF_GRID if problem.lambda_max > 0 else StopReason.NOTHING_TO_FIT
        self._problem = problem
        self._max_features = max_features
        self._saturated_loss = problem._saturated_loss() if saturation else None
        self._points = problem._follow(lambdas, start)

    def advance(self, count: int, on_points: Callable[[int], None] | None = None) -> Solution:
        """Solve the next `count` λ, or fewer if the path ends, and return just those."""
        problem, progress = self._problem, runtime.current().progress
        n_later = max(len(self.remaining) - count, 0)
        problem.solver.horizon = self.remaining.item(count - 1) if n_later else 0.0
        solved: list[Points] = []
        while len(self.remaining) > n_later:
            try:
                points = next(self._points)
            except DivergenceError:
                solved.append(problem.solver.null.point[:0])
                progress.advance(len(self.remaining))
                self.reason, self.remaining = StopReason.DIVERGED, self.remaining[:0]
                break
            if on_points:
                on_points(len(points))
            n_kept, early_stop = problem._early_stop(points, self._saturated_loss, self._max_features)
            solved.append(points[:n_kept] if early_stop else points)
            if early_stop and n_kept < len(self.remaining):
                self.reason, n_kept = early_stop, len(self.remaining)
            progress.describe(partial(problem._describe_point, points))
            progress.advance(n_kept)
            self.remaining = self.remaining[n_kept:]
        problem.solver.horizon = 0.0
        if not len(self.remaining):
            self.close()
        solution = problem.to_solution(solved)
        if len(solution) and solution.lambdas[-1] == 0 < problem.lambda_max and problem._is_separated(solution):
            status = np.where(solution.lambdas > 0, solution.status, Status.NO_OPTIMUM)
            solution = replace(solution, converged=status == Status.CONVERGED, known_status=status)
        return solution

    def close(self) -> None:
        """Free the solver's state."""
        self._points.close()


class _Refitter:
    """Refits the successive active sets of a path, and reuses what it learns from one for the next."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self._unpenalized = solver.null.unpenalized_solver()
        self._always_free = solver.penalty.unpenalized & solver.penalty.movable
        self._cache: dict[bytes, tuple[Points, Status]] = {}
        self._separating: list[Ints] = []  # An active set that contains one of these has no optimum either.
        self._latest: Floats | None = None

    def refit(self, beta: Floats) -> tuple[Points, Status]:
        free = beta != 0
        free[self.solver.loss.layout.intercepts] = False
        free |= self._always_free
        key = np.flatnonzero(free).tobytes()
        if key not in self._cache:
            self._cache[key] = self._solve(free, beta)
        return self._cache[key]

    def _solve(self, free: Mask, beta: Floats) -> tuple[Points, Status]:
        solver, loss = self.solver, self.solver.loss
        coordinates = np.flatnonzero(free)
        if not len(coordinates) or solver.lambda_max == 0:
            return self._null(Status.CONVERGED)
        if np.bincount(loss.layout.output[coordinates[coordinates >= loss.n_outputs]]).max(initial=0) >= loss.n_rows:
            return self._null(Status.TOO_MANY_COLUMNS)
        if any(free[known].all() for known in self._separating):
            return self._null(Status.NO_OPTIMUM)
        # The last refit is the better start, unless it used a column that has since left.
        start = beta if self._latest is None or self._latest[~free].any() else self._latest
        fit = self._unpenalized.minimize(coordinates, start, min(REFIT_TOLERANCE, REFIT_TOLERANCE_PER_TOL * solver.tol))
        if fit.separating is not None:
            self._separating.append(fit.separating)
            return self._null(Status.NO_OPTIMUM)
        if not (fit.converged and fit.point.kkt[0] <= solver.tol):
            return self._null(Status.MAX_ITER if fit.point.iterations[0] >= MAX_ITERATIONS else Status.STALLED)
        self._latest = fit.point.dense_beta(loss.size)[:, 0]
        return fit.point, Status.CONVERGED

    def _null(self, status: Status) -> tuple[Points, Status]:
        point = self.solver.null.point.on_support().select([0])
        point.kkt = 0.0 if status == Status.CONVERGED else np.inf
        return point, status


def divergence_error(lam: float) -> NoOptimumError:
    """Return the error for a λ that a concave penalty's path does not reach."""
    message = (
        f"The path runs off to infinity before it reaches λ={lam:.4g}, since coefficients that are too large to be "
        "penalized separate the rows."
    )
    return NoOptimumError(message).adding(" Use a larger λ, or ", Use(l1_ratio=0.9), " to keep them finite.")


def _no_optimum(columns: list[str]) -> NoOptimumError:
    if not columns:
        return NoOptimumError("The loss has no finite optimum: it falls for ever as the intercept moves. Check y.")
    named = ", ".join(columns[:MAX_NAMED])
    if len(columns) > MAX_NAMED:
        named += f" and {len(columns) - MAX_NAMED:,} more"
    if len(columns) == 1:
        subject, them = f"the unpenalized {named} predicts", "it"
    else:
        subject, them = f"together, the unpenalized {named} predict", "them"
    return NoOptimumError(
        f"There is no finite optimum: {subject} some rows perfectly, as a level with no events or only one class does. "
        f"Give {them} a ",
        Argument("penalty_factor"),
        " above 0, or merge such a level with another.",
    )
