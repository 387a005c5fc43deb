"""Newton rounds over a sliding window of λ: exact gradients in one pass, and curvature that may be stale."""

from collections.abc import Iterator

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats
from lambdapath.penalties import Certificate, Penalty
from lambdapath.solver.costs import RoundCost
from lambdapath.solver.interfaces import Loss
from lambdapath.solver.pacing import Pacing
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic import Quadratic
from lambdapath.solver.trail import Trail
from lambdapath.solver.working_set import WorkingSet

ROUNDS_PER_REPORT = 30  # finished points wait for the work of this many empty rounds, so that reports cost little
STEP_LENGTHS = 0.6 * 0.3 ** np.arange(8)  # tried in one pass when a whole step fails
MOST_SEARCHES = 8  # such passes, each shorter than the last, which together span 33 powers of ten


class Rounds:
    """Steps 2 to 5 of docs/solver.md. It keeps its working set, curvature and pacing from one call to the next."""

    def __init__(
        self, loss: Loss, penalty: Penalty, certificate: Certificate, tol: float, max_rounds: int, noise: float
    ) -> None:
        """A change in the loss under `noise` may be only rounding."""
        self.loss = loss
        self.certificate = certificate
        self.noise = noise
        self.pacing = Pacing(tol, max_rounds, loss.quadratic)
        self.working = WorkingSet(loss, penalty)
        self.quadratic = Quadratic(loss, penalty, certificate)

    def converge(self, lambdas: Floats, start: Points, n_open: int = 0) -> Iterator[Points]:
        """Solves each λ on the start's coordinates, and yields the points in order as they finish.

        `start` holds the latest points. Its last `n_open` are already at the first of `lambdas`.
        """
        pacing, working, quadratic = self.pacing, self.working, self.quadratic
        trail = self._begin(start, n_open)
        finished: list[Points] = []
        work = 0.0
        while len(lambdas):
            runtime.checkpoint()
            # 2. Take a window of λ, and guess its points and the columns that they need.
            window = pacing.window(lambdas, self._cost)
            n_open = trail.n_open
            if n_open < len(window):
                working.anticipate(trail, window.item(-1))
            self._prepare(window.item(-1))
            anchors, starts = trail.guess(window, working.places, pacing.trusts_guesses and quadratic.wants_guesses)
            # 3. Minimize each point's quadratic model.
            beta = quadratic.minimize(anchors, starts, n_open, pacing.tolerances(anchors, n_open, self._cost))
            # 4. Get the true gradients in one pass.
            trial, violations = self._evaluate(working.on_pool(beta), anchors.facts)
            trial = self._without_rises(trial, trail)
            # 5. Slide past the points that are done.
            grew = working.admit_violators(trial, violations, pacing.tol)
            n_done, renew_at = pacing.review(trial, n_open, grew, self._cost)
            trail.advance(trial, n_done)
            lambdas = lambdas[n_done:]
            if renew_at is not None:
                self._renew(trial, renew_at, trail)
            elif quadratic.is_worn:
                self._renew(trial, len(trial) - 1, trail)

            work += self._cost.of_round(len(trial))
            if n_done:
                finished.append(trial[:n_done])
            if finished and (work > ROUNDS_PER_REPORT * self.loss.round_cost or not len(lambdas)):
                yield Points.join(finished)
                finished = []
                work = 0.0

    def _begin(self, start: Points, n_open: int) -> Trail:
        pool = self._pool = start.coordinates
        self._certificate = self.certificate if len(pool) == self.loss.size else self.certificate.take(pool)
        self._pass_cost = self.loss.pass_cost(pool)
        first_needed = len(start) - max(n_open, 1)
        self.working.enter_pool(start[first_needed:], self._certificate)
        if self.quadratic.hessian is None:
            self.quadratic.renew(start, first_needed, self.pacing.wants_exact)
        self._price()
        return Trail(start, n_open)

    def _renew(self, trial: Points, which: int, trail: Trail) -> None:
        self.quadratic.renew(trial, which, self.pacing.wants_exact)
        if self.pacing.trusts_guesses and not trail.outreaches(trial):
            self.working.shed(trial[len(trial) - max(trail.n_open, 1) :])

    def _prepare(self, lam: float) -> None:
        if self.quadratic.prepare(self.working.coordinates, lam, self.pacing.is_stuck):
            self._price()

    def _price(self) -> None:
        self._cost = RoundCost(
            self.loss.round_cost, self._pass_cost, self.quadratic.cost, not self.working.complete, len(self._pool)
        )

    def _evaluate(self, beta: Floats, facts: Floats) -> tuple[Points, Floats]:
        """The points at `beta`, and the violations of the coordinates that are not members."""
        value, gradient = self.loss.evaluate(self._pool, beta)
        points = Points(self._pool, facts, beta, gradient)
        points.loss = value
        return points, points.assess(self._certificate, self.working.is_member)

    def _without_rises(self, trial: Points, trail: Trail) -> Points:
        """The points before the first whose objective rose; or, if that is the very first, a shorter step to it."""
        trail.compare(trial, self._certificate, self.noise)
        count = self.pacing.count_acceptable(trial)
        if count == len(trial):
            return trial
        return trial[:count] if count else self._search(trial[:1], trail)

    def _search(self, failed: Points, trail: Trail) -> Points:
        """The best of ever shorter steps towards a point that failed; or its start, if none is any better."""
        start = trail.guess(failed.lambdas, np.arange(len(self._pool)), extrapolate=False)[0]
        start.coordinates = self._pool
        start.assess(self._certificate, self.working.is_member)
        start.change = 0
        step = np.nan_to_num(failed.beta - start.beta, posinf=0, neginf=0)
        for _ in range(MOST_SEARCHES):
            beta = start.beta + step * STEP_LENGTHS
            tried = self._evaluate(beta, start.facts.repeat(len(STEP_LENGTHS), axis=1))[0]
            Trail(start).compare(tried, self._certificate, self.noise)
            best = int(tried.change.argmin())
            if tried.change[best] < 0:
                return tried.pick([best])
            if tried.change[-1] <= self.noise:  # so short a step that a shorter could gain nothing
                break
            step = step * STEP_LENGTHS[-1]
        return start
