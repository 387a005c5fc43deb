"""One objective: a sample, scaled and penalized. It translates between X's units and the solver's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.inputs.column_rules import ColumnRules
from lambdapath.inputs.options import Options
from lambdapath.losses.reordered import Reordered
from lambdapath.losses.sample import Sample, Scaling
from lambdapath.penalties import Penalty
from lambdapath.problem.solution import Miss, Solution
from lambdapath.problem.stopping import Stop
from lambdapath.solver.grid import automatic_grid
from lambdapath.solver.interfaces import KKT, LAMBDA, LOSS, ROUNDS, Points
from lambdapath.solver.path import Solver
from lambdapath.solver.textbook import follow_textbook

SATURATED = 0.999


class Problem:
    def __init__(self, sample: Sample, rules: ColumnRules, options: Options, describe: Callable[[int], str]) -> None:
        """`describe` names a column in a message."""
        self.options, self.rules, self.n_outputs, self.n_rows = options, rules, sample.n_outputs, sample.summary.rows
        family = options.family
        self.means, self.deviations = sample.summary.mean, _deviations(sample, describe)
        self.response_sd = _response_sd(sample, options)

        fits_intercept = options.objective.intercept and family.has_intercept
        centred = options.objective.intercept or not family.has_intercept
        size = self.deviations if centred else np.hypot(self.deviations, self.means)
        columns = ((size > 0) & (rules.factor < np.inf) & (rules.lower < rules.upper)).nonzero()[0]
        if not centred:
            self.deviations = np.where(self.deviations > 0, self.deviations, size)
        scale = np.where(np.isnan(rules.scale), self.deviations, rules.scale)[columns]
        origin = sample.response.mean if family.least_squares and centred else np.zeros(self.n_outputs)
        self.scaling = Scaling(columns, self.means[columns] * centred, scale, centred, origin)

        loss = sample.loss(self.scaling)
        self.order, penalty = self._penalty(fits_intercept)
        if (self.order[1:] < self.order[:-1]).any():
            loss = Reordered(loss, self.order)
        spread = np.concatenate([[1.0], size[columns] / scale])[self.order // self.n_outputs]
        self.solver = Solver(loss, penalty, spread, options.accuracy.tol, options.accuracy.max_iter)
        self.trace: list[Floats] = []

    def grid(self) -> Floats:
        if self.options.grid.lambdas is not None:
            return self.options.grid.lambdas
        wide = self.n_rows < len(self.scaling.columns)
        return automatic_grid(self.solver, self.options.grid.n_lambdas, self.options.grid.lambda_min_ratio, wide)

    def solve(
        self,
        lambdas: Floats,
        start: Solution | None = None,
        max_features: int | None = None,
        saturation: bool = False,
        on_points: Callable[[int], None] | None = None,
    ) -> tuple[Solution, Stop]:
        """The path from `start`'s last point, or from `init`, and the reason that it ended.

        `on_points` hears how many points have just been finished.
        """
        saturation &= self.options.family.saturates or self.n_rows <= len(self.scaling.columns) + 1
        solved: list[Points] = []
        reason = Stop.END_OF_GRID if self.solver.lambda_max > 0 else Stop.NOTHING_TO_FIT
        progress, left = runtime.current().progress, len(lambdas)
        for points in self._follow(lambdas, start):
            if on_points:
                on_points(len(points))
            kept, stop = self._stop(points, max_features, saturation)
            solved.append(points[:kept] if stop else points)
            progress.advance(left if stop else len(points))
            left -= len(points)
            if stop:
                reason = stop if left or kept < len(points) else reason
                break
        solution = self.to_solution(solved)
        if (
            len(solution)
            and solution.lambdas[-1] == 0 < self.solver.lambda_max
            and solution.converged[-1]
            and not self._bounded()
        ):
            causes = np.where(solution.lambdas > 0, solution.misses, Miss.NO_OPTIMUM)
            solution = replace(solution, converged=causes == Miss.NONE, causes=causes)
        return solution, reason

    def refit(self, solution: Solution) -> Solution:
        """Each point's active set, fitted without a penalty. Where that has no finite optimum, `converged` is false."""
        solver, lead = self.solver, self.n_outputs
        always = solver.penalty.unpenalized & (solver.penalty.lower < solver.penalty.upper)
        fits: dict[bytes, Points | None] = {}
        separating: list[np.ndarray] = []
        latest, points = None, []
        for k, lam in enumerate(solution.lambdas):
            beta = self.to_beta(solution[k])
            free = always | ((beta != 0) & ~solver.penalty.is_intercept)
            if (key := np.flatnonzero(free).tobytes()) not in fits:
                too_many = np.bincount(self.order[lead:][free[lead:]] % lead).max(initial=0) >= self.n_rows
                if not free.any() or solver.lambda_max == 0:
                    fits[key] = solver.null
                elif too_many or any(free[known].all() for known in separating):
                    fits[key] = None
                else:
                    # The last refit is the better start, unless it leant on a column that has since left.
                    warm = latest if latest is not None and not latest[~free].any() else beta
                    fits[key] = solver.unpenalized(
                        np.flatnonzero(free), warm, min(1e-10, 1e-6 * self.options.accuracy.tol)
                    )
                    if fits[key] is None:
                        separating.append(free)
            fit = fits[key] or solver.null
            latest = fit.widened(len(beta))[:, 0]
            facts = fit.facts.copy()
            facts[LAMBDA], facts[KKT] = lam, np.inf if fits[key] is None else 0.0 if fit is solver.null else facts[KKT]
            points.append(Points.of(fit.coordinates, facts, fit.beta, fit.gradient))
        return self.to_solution(points)

    def to_beta(self, point: Solution) -> Floats:
        """The last point, on the solver's scale."""
        coefs = point[len(point) - 1].on(self.scaling.columns)[0]
        intercepts = point.intercepts[-1] - self.scaling.origin + coefs @ self.scaling.centre
        return self._within_limits(np.concatenate([intercepts, (coefs * self.scaling.scale).T.ravel()]))

    def to_solution(self, parts: Sequence[Points]) -> Solution:
        scaling, outputs, family = self.scaling, self.n_outputs, self.options.family
        facts = np.concatenate([part.facts for part in parts], axis=1)
        beta, used = self._gather(parts, facts.shape[1])
        columns, scale = scaling.columns[used], scaling.scale[used]
        coefs = beta[:, :, 1:] / scale
        lower, upper = self.rules.lower[columns], self.rules.upper[columns]
        unlimited = np.isinf(lower) & np.isinf(upper)
        if not unlimited.all():  # a coefficient at its limit is reported as exactly that
            coefs = np.where(
                beta[:, :, 1:] <= lower * scale, lower, np.where(beta[:, :, 1:] >= upper * scale, upper, coefs)
            )
        if outputs > 1:
            free = unlimited & (self.rules.factor[columns] == 0)
            coefs[:, :, free] = family.identified(coefs[:, :, free])
        intercepts = beta[:, :, 0] + scaling.origin - coefs @ scaling.centre[used]
        intercepts = family.identified(intercepts) if self.options.objective.intercept else np.zeros_like(intercepts)
        null_loss = self.solver.null_loss if self.solver.scales.residual > 0 else 0.0
        explained = np.minimum(1 - facts[LOSS] / null_loss, 1.0) if null_loss > 0 else np.zeros(len(beta))
        converged, rounds = facts[KKT] <= self.options.accuracy.tol, facts[ROUNDS].astype(np.int64)
        causes = np.where(converged, Miss.NONE, np.where(rounds >= self.solver.max_rounds, Miss.MAX_ITER, Miss.STALLED))
        return Solution(columns, coefs, facts[LAMBDA], intercepts, explained, facts[KKT], converged, rounds, causes)

    def fingerprint(self) -> tuple[Floats, Floats]:
        """Numbers that any change to the data would move, and how far rounding might."""
        blur = 1e-11 * self.deviations + 1e-14 * np.abs(self.means)
        size = (self.solver.scales.residual or 1.0) * self.solver.spread
        relative = (blur[self.scaling.columns] / self.deviations[self.scaling.columns]).max(initial=0)
        values = np.concatenate([self.means, self.deviations, self.solver.null.gradient[:, 0]])
        return values, np.concatenate([blur, blur, (1e-8 + relative) * size])

    def _gather(self, parts: Sequence[Points], count: int) -> tuple[Floats, Ints]:
        """(points, outputs, 1 + used columns) on the fitting scale, and those columns' places in `scaling`."""
        outputs = self.n_outputs
        nonzero = [np.nonzero(part.beta.any(axis=1))[0] for part in parts]
        places = [
            np.divmod(self.order[part.coordinates[rows]], outputs) for part, rows in zip(parts, nonzero, strict=True)
        ]
        used = np.zeros(len(self.scaling.columns) + 1, bool)
        used[0] = used[np.concatenate([column for column, _ in places])] = True
        columns = used.nonzero()[0]
        beta, first = np.zeros((count, outputs, len(columns))), 0
        for part, rows, (column, output) in zip(parts, nonzero, places, strict=True):
            beta[first : first + len(part), output, columns.searchsorted(column)] = part.beta[rows].T
            first += len(part)
        return beta, columns[1:] - 1

    def _within_limits(self, beta: Floats) -> Floats:
        return np.clip(beta[self.order], self.solver.penalty.lower, self.solver.penalty.upper)

    def _follow(self, lambdas: Floats, start: Solution | None) -> Iterator[Points]:
        options, solver, beta = self.options, self.solver, None
        if start is not None and options.study.warm_start:
            beta = self.to_beta(start) if lambdas[0] < solver.lambda_max else None
        elif self.rules.init is not None:
            coefs = self.rules.init[:, self.scaling.columns] * self.scaling.scale
            beta = self._within_limits(np.concatenate([solver.null.beta[: self.n_outputs, 0], coefs.T.ravel()]))
        record = self._record if options.study.trace else None
        for part in [lambdas] if options.study.warm_start else lambdas[:, None]:
            if options.study.solver != "auto" and solver.lambda_max > 0:
                yield from follow_textbook(
                    solver, options.study.solver, part, beta, options.study.step, options.accuracy.max_iter, record
                )
            else:
                yield from solver.follow(part, beta, record)

    def _record(self, iterates: Points) -> None:
        solution = self.to_solution([iterates])
        coefs = solution.on(np.arange(len(self.means)))
        self.trace.append(coefs[:, 0] if self.n_outputs == 1 else coefs)

    def _stop(self, points: Points, max_features: int | None, saturation: bool) -> tuple[int, Stop | None]:
        """How many of these points to keep, and why the path ends there, if it does."""
        kept, reason = len(points), None
        if (
            saturation
            and (saturated := points.facts[LOSS] <= (1 - SATURATED) * self.solver.null.facts[LOSS, 0]).any()
            and self.solver.lambda_max
        ):
            kept, reason = int(saturated.argmax()) + 1, Stop.SATURATED
        if max_features is not None and (over := self.to_solution([points]).n_nonzero[:kept] > max_features).any():
            kept, reason = (
                int(over.argmax()),
                Stop.MAX_FEATURES,
            )
        return kept, reason

    def _bounded(self) -> bool:
        """Whether λ = 0 has a finite optimum."""
        solver = self.solver
        movable = np.flatnonzero(solver.penalty.lower < solver.penalty.upper)
        return solver.loss.quadratic or solver.unpenalized(movable, solver.null.beta[:, 0]) is not None

    def _penalty(self, fits_intercept: bool) -> tuple[Ints, Penalty]:
        """The loss's coordinates in an order that keeps each group together, and their penalty."""
        rules, outputs, (columns, _, scale, *_) = self.rules, self.n_outputs, self.scaling
        alpha, room = self.options.objective.l1_ratio, np.inf if fits_intercept else 0.0
        order = np.arange((len(columns) + 1) * outputs)
        group, grouped = order - outputs, False

        def table(intercept: float, values: Array) -> Floats:
            return np.concatenate([[intercept], values]).repeat(outputs)

        factor, size = table(0.0, rules.factor[columns]), np.ones(len(order))
        together = outputs > 1 and self.options.family.groups_outputs
        if alpha > 0 and (rules.groups is not None or together):
            label = np.arange(len(rules.factor)) if rules.groups is None else rules.groups
            size = table(1.0, rules.group_size[columns])
            shared = table(0, label[columns]).astype(np.int64) * outputs + (0 if together else order % outputs)
            group = np.where(factor > 0, shared, np.where(group < 0, group, shared.max() + 1 + order))
            order = np.argsort(group, kind="stable")
            grouped = len(np.unique(group)) < len(group)
        lower, upper = table(-room, rules.lower[columns] * scale), table(room, rules.upper[columns] * scale)
        l2_share = (1 - alpha) / (
            self.response_sd if self.options.objective.divides_ridge and self.response_sd > 0 else 1.0
        )
        return order, Penalty.build(alpha, l2_share, factor, size, lower, upper, group, grouped).take(order)


def _deviations(sample: Sample, describe: Callable[[int], str]) -> Floats:
    """Each column's standard deviation: 0 if it varies by no more than rounding."""
    variance = sample.summary.variance
    size = np.abs(sample.summary.mean)
    extreme = ~(variance < 1e300) | ((variance > 0) & (variance < 1e-280) & (size < 1e-120))
    if extreme.any():
        raise ValueError(f"X's {describe(int(extreme.argmax()))} is too large or too small to square. Rescale it.")
    deviations = np.sqrt(variance)
    return np.where(deviations > 4e-16 * size, deviations, 0.0)


def _response_sd(sample: Sample, options: Options) -> float:
    if not options.family.least_squares:
        return 1.0
    square = (
        float((sample.response.variance + (0 if options.objective.intercept else sample.response.mean**2)).sum())
        / sample.n_outputs
    )
    if not (square == 0 or 1e-250 < square < 1e250):
        raise ValueError("y is too large or too small to square. Rescale it.")
    return square**0.5
