"""The path: the null model, then each stretch of λ solved on likely columns and checked against all."""

from collections.abc import Callable, Iterator

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.errors import NoOptimumError
from lambdapath.penalties import Penalty
from lambdapath.solver.interfaces import KKT, LAMBDA, LOSS, N_FACTS, ROUNDS, Loss, Points
from lambdapath.solver.newton import Newton, certified, count_leading
from lambdapath.solver.prediction import MEMORY
from lambdapath.solver.screening import Outlook, check_all, likely, screening_pays
from lambdapath.solver.twins import redundant
from lambdapath.solver.working_set import FEW

MAX_ROUNDS = 200
STRETCH = 12  # points for each check against all columns
FLOOR = 1e-6  # of the null gradient's scale: the least that a violation is measured against

Record = Callable[[Points], None] | None  # is given each λ's iterates, the start first


class Solver:
    """`spread` is each coordinate's column's root mean square on the fitting scale."""

    null: Points  # the intercepts and the unpenalized columns alone
    penalty: Penalty
    lambda_max: float

    def __init__(self, loss: Loss, penalty: Penalty, spread: Floats, tol: float, max_iter: int | None) -> None:
        self.loss, self.spread, self.tol, self.max_rounds = loss, spread, tol, max_iter or MAX_ROUNDS
        self.everything = np.arange(loss.size)
        self._fit_null(penalty)
        if (loss.size > FEW or penalty.grouped) and self.lambda_max > 0:
            self.penalty = self.penalty.pinned(redundant(loss, self.penalty, self.null, self.reach))

    @property
    def reach(self) -> Floats:
        """A change in each coefficient that moves the fit moderately."""
        return (self.scales.residual if self.loss.quadratic else 0.3) / self.spread

    def follow(self, lambdas: Floats, start: Floats | None = None, record: Record = None) -> Iterator[Points]:
        """Yields certified points for the decreasing `lambdas`, each warm-started from those before it."""
        if record:
            yield from self._follow_traced(lambdas, start, record)
            return
        above = len(lambdas) if self.lambda_max == 0 else int(np.count_nonzero(lambdas >= self.lambda_max))
        if above and (start is None or self.lambda_max == 0):
            yield self._null_at(lambdas[:above])
            lambdas = lambdas[above:]
        if not len(lambdas):
            return
        newton = Newton(self.loss, self.penalty, self.tol, self.max_rounds, self.noise)
        first = self.null if start is None else self.point(start, lambdas[0])
        known, visited = Outlook(first, first.gradient), 0
        whole, screens = self.loss.pass_cost(self.everything)[1], screening_pays(self.loss, STRETCH)
        while len(lambdas):
            stretch = lambdas[: STRETCH if len(lambdas) > STRETCH + 4 else None]
            pool = likely(newton.working, known, stretch, visited) if screens else self.everything
            if pool is self.everything or self.loss.pass_cost(pool)[1] >= 0.6 * whole:
                yield from newton.converge(lambdas, known.on(self.everything), visited)
                return
            solved = Points.join(list(newton.converge(stretch, known.on(pool), visited)))
            hopeless = (solved.facts[KKT] > self.tol) | (solved.facts[ROUNDS] >= self.max_rounds)
            known = check_all(self.loss, self.penalty, solved)
            done = count_leading(hopeless | (solved.facts[KKT] <= self.tol))  # more columns help only the others
            if done:
                yield solved[:done]
            known = known.since(max(min(done, len(solved) - MEMORY), 0))
            visited, lambdas = len(stretch) - done, lambdas[done:]

    def point(self, beta: Floats, lam: float, penalty: Penalty | None = None) -> Points:
        """Evaluates and certifies any coefficients."""
        facts = np.zeros((N_FACTS, 1))
        facts[LAMBDA] = lam
        return certified(self.loss, penalty or self.penalty, self.everything, beta.reshape(-1, 1), facts)[0]

    def unpenalized(self, free: Ints, start: Floats, precision: float = 1e-10) -> Points | None:
        """Minimizes the bare loss over `free`. Returns None if no finite point does.

        Where the loss only creeps towards a bound, each further digit of precision moves the fit as far again.
        """
        penalty = self._bare_penalty
        newton = Newton(self.loss, penalty, 1e-6, MAX_ROUNDS, self.noise)
        if penalty.unlimited[free].all():
            newton.give_up_below = self.loss.separable_below()
        zero = np.zeros(1)
        points = newton.evaluate(free, penalty.take(free), start[free, None], np.zeros((N_FACTS, 1)))[0]
        rough = next(newton.converge(zero, points))
        if rough.facts[LOSS, 0] < newton.give_up_below:
            return None
        newton.tol = precision
        fine = rough if rough.facts[KKT, 0] <= precision else next(newton.converge(zero, rough))
        if fine.facts[KKT, 0] > max(1e-7, precision):
            return None
        if self.loss.quadratic or fine is rough:
            return fine
        # The tangent of the null loss, a fair yardstick everywhere, says how far the linear predictor moved.
        moved = fine.beta - rough.beta
        probe = 1e-4 * np.hstack([moved, -moved])
        probe[free < self.loss.n_outputs] += self.null.beta[free[free < self.loss.n_outputs]]
        bend = moved[:, 0] @ (self.loss.evaluate(free, probe)[1] @ [1, -1]) / 2e-4
        return fine if bend < 1e-6 * self.scales.curvature else None

    def _follow_traced(
        self, lambdas: Floats, start: Floats | None, record: Callable[[Points], None]
    ) -> Iterator[Points]:
        """One round at a time, so that each iterate can be seen."""
        newton = Newton(self.loss, self.penalty, self.tol, 1, self.noise)
        beta = self.null.beta if start is None else start
        for k, lam in enumerate(lambdas):
            iterates = [self.point(beta, lam) if self.lambda_max else self._null_at(lambdas[k : k + 1])]
            while iterates[-1].facts[KKT, 0] > self.tol and len(iterates) <= self.max_rounds:
                iterates.append(next(newton.converge(lambdas[k : k + 1], iterates[-1], 1)))
                newton.working.curvature = newton.working.curvature if self.loss.quadratic else None
            record(Points.join(iterates))
            beta = iterates[-1].widened(self.loss.size)
            yield iterates[-1]

    def _fit_null(self, penalty: Penalty) -> None:
        """Fits the intercepts and then the unpenalized columns. The gradient there gives `lambda_max`."""
        lead, movable = self.loss.n_outputs, penalty.lower < penalty.upper
        beta = np.zeros(self.loss.size)
        beta[:lead] = np.where(movable[:lead], self.loss.start, 0.0)
        self._take_null(beta, penalty)
        if np.abs(self.null.gradient[:lead, 0] * movable[:lead]).max() > 1e-12 * self.scales.residual > 0:
            self._take_null(self._null_fit(penalty.is_intercept & movable, "the intercept"), penalty)
        self.null_loss = float(self.null.facts[LOSS, 0])
        self.first_gradient = self.null.gradient[:, 0]

        pull = np.abs(self.null.gradient[:, 0]) / self.spread
        scale = max(pull[lead:].max(initial=0), 1e-3 * self.scales.residual) or 1.0
        self.penalty = penalty.measured(FLOOR * scale * self.spread, (self.scales.residual or 1.0) * self.spread)
        if (penalty.unpenalized & movable)[lead:].any() and self.scales.residual > 0:
            self.null = self.point(self._null_fit(penalty.unpenalized & movable, "the unpenalized columns"), 0.0)
            pull = np.abs(self.null.gradient[:, 0]) / self.spread
        real = ~penalty.unpenalized & (pull > 1e-11 * self.scales.residual) & (self.scales.residual > 0)
        self.lambda_max = float(penalty.entry_lambdas(self.null.gradient[:, 0]).max(where=real, initial=0))

    def _take_null(self, beta: Floats, penalty: Penalty) -> None:
        self.scales = self.loss.scales(beta[: self.loss.n_outputs])
        unit = (self.scales.residual or 1.0) * self.spread
        self._bare_penalty = penalty.without_groups().measured(unit, unit)
        self.null = self.point(beta, 0.0, self._bare_penalty)
        self.noise = 1e-9 * abs(self.null.facts[LOSS, 0])

    def _null_fit(self, free: Mask, what: str) -> Floats:
        fit = self.unpenalized(np.flatnonzero(free), self.null.beta[:, 0], precision=1e-12)
        if fit is None:
            raise NoOptimumError(
                f"The fit of {what} has no finite optimum: some rows are predicted perfectly, as by a column that "
                "separates the classes or marks rows with no events. Give such columns a penalty_factor above 0."
            )
        return fit.widened(self.loss.size)[:, 0]

    def _null_at(self, lambdas: Floats) -> Points:
        facts = self.null.facts.repeat(len(lambdas), axis=1)
        facts[LAMBDA], facts[ROUNDS], facts[KKT] = lambdas, 0, 0
        if self.lambda_max > 0:
            for k in range(len(lambdas)):
                found = np.empty((3, 1))
                self.penalty.assess(
                    lambdas[k : k + 1], self.null.beta, self.null.gradient, self.penalty.is_intercept, found
                )
                facts[KKT, k] = found[0, 0]
        part = self.null.on(np.flatnonzero(self.null.beta[:, 0]))[np.zeros(len(lambdas), np.int64)]
        part.facts[:] = facts
        return part
