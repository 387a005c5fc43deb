"""Newton rounds over a sliding window of λ: exact gradients in one pass, and curvature that may be stale."""

import math
from collections.abc import Iterator

import numpy as np

from lambdapath import runtime
from lambdapath._types import Floats, Ints
from lambdapath.penalties import Penalty
from lambdapath.solver.interfaces import KKT, LAMBDA, LOSS, ROUNDS, WORKING_KKT, Loss, Points
from lambdapath.solver.working_set import WorkingSet

ROUND_OVERHEAD = 3e6  # the interpreter's time for one round, in flops of a dense product
MODEL_SHARE = 0.2  # of the tolerance, left to the quadratic model
STEP_LENGTHS = 0.6 * 0.3 ** np.arange(8)


class Newton:
    def __init__(self, loss: Loss, penalty: Penalty, tol: float, max_rounds: int, noise: float) -> None:
        """`noise` is a rise in the objective that is too small to mean anything."""
        self.loss, self.penalty, self.tol, self.max_rounds, self.noise = loss, penalty, tol, max_rounds, noise
        self.working = WorkingSet(loss, penalty)
        self.length = loss.window
        self.give_up_below = -math.inf
        self._reset_account()

    def evaluate(self, coordinates: Ints, penalty: Penalty, beta: Floats, facts: Floats) -> tuple[Points, Floats]:
        """The points at `beta`, with λ and rounds taken from `facts`, and each coordinate's worst violation."""
        facts = facts.copy()
        facts[LOSS], gradient = self.loss.evaluate(coordinates, beta)
        points = Points(coordinates, beta, gradient, facts)
        return points, self.assess(points, penalty)

    def assess(self, points: Points, penalty: Penalty) -> Floats:
        working = self.working.members[points.coordinates]
        return penalty.assess(points.facts[LAMBDA], points.beta, points.gradient, working, points.facts[KKT:])

    def converge(self, lambdas: Floats, known: Points, visited: int = 0) -> Iterator[Points]:
        """Solves each λ on the coordinates of `known`, and yields the points in order as they finish.

        The first `visited` λ start from their own point of `known`, and the others from the point before them.
        """
        pool, penalty = known.coordinates, self.penalty.take(known.coordinates)
        self._admit_start(known, penalty)
        if self.working.curvature is None:
            self._refresh(known, 0)
        window, skip, head, failures = known, 0, 0, 0
        while head < len(lambdas):
            runtime.checkpoint()
            window = _slide(window, skip, visited, lambdas[head : head + self.length])
            if visited < len(window):
                self._anticipate(window, penalty)
            beta = self.working.walk(window, visited, window.facts[LAMBDA], MODEL_SHARE * self.tol)
            window.facts[ROUNDS] += 1
            trial, violations = self.evaluate(pool, penalty, beta, window.facts)

            better = _leading((trial.objective <= window.objective + self.noise) | (trial.facts[KKT] <= self.tol))
            if better < len(trial):
                self.length = max(better, 1)
                trial, violations = (trial[:better], violations) if better else self._search(window[:1], beta[:, :1], penalty)
            grew = self._admit_violators(trial, violations, penalty)

            # A point whose violation has stopped falling, alone and on fresh curvature, has met the limit of rounding.
            stuck = visited and not grew and trial.facts[KKT, 0] > 0.7 * window.facts[KKT, 0]
            stuck = stuck and trial.objective[0] > window.objective[0] - 1e-5 * self.noise
            failures = failures + 1 if stuck else 0
            done = (trial.facts[KKT] <= self.tol) | (trial.facts[ROUNDS] >= self.max_rounds)
            done[0] |= failures > 6 or trial.facts[LOSS, 0] < self.give_up_below
            skip = _leading(done)
            if skip:
                failures = 0
                yield trial[:skip]
            if failures > 1 and not self.loss.quadratic:
                self.length = 1
                self._refresh(trial, 0)
            elif not self.loss.quadratic and head + skip < len(lambdas):
                self._review_curvature(window, trial, visited, skip, rose=better < len(window))
            window, visited, head = trial, len(trial) - skip, head + skip

    def _search(self, start: Points, target: Floats, penalty: Penalty) -> tuple[Points, Floats]:
        """The best of several shorter steps, tried in one pass."""
        best, step = start, np.nan_to_num(target - start.beta, posinf=0, neginf=0)
        for lengths in (STEP_LENGTHS, 1e-4 * STEP_LENGTHS, 1e-8 * STEP_LENGTHS):
            facts = start.facts.repeat(len(lengths), axis=1)
            tried = self.evaluate(start.coordinates, penalty, start.beta + step * lengths, facts)[0]
            objective = np.where(np.isfinite(tried.facts[KKT]), np.nan_to_num(tried.objective, nan=np.inf), np.inf)
            if objective.min() < start.objective[0]:
                best = tried[objective.argmin(keepdims=True)]
                break
        best.facts = best.facts.copy()
        return best, self.assess(best, penalty)

    def _admit_start(self, known: Points, penalty: Penalty) -> None:
        movable = penalty.lower < penalty.upper
        cheap = self.loss.hessian_cost(known.coordinates) <= ROUND_OVERHEAD
        wanted = movable if cheap else movable & ((penalty.l1 == 0) | (penalty.per_group(np.abs(known.beta).sum(axis=1)) > 0))
        self._admit(known.coordinates, wanted)

    def _admit(self, pool: Ints, wanted: np.ndarray) -> bool:
        new = pool[wanted & ~self.working.members[pool]]
        if len(new):
            self.working.admit(new)
        return len(new) > 0

    def _admit_best(self, pool: Ints, score: Floats, least: float) -> bool:
        """Admits the highest scores above `least`, but not so many that the set grows by much more than half."""
        score = np.where(self.working.members[pool], 0, score)
        most = 32 + len(self.working.coordinates) // 2
        if len(score) > most:
            least = max(least, np.partition(score, -most)[-most] * (1 - 1e-6))
        return self._admit(pool, score > least)

    def _anticipate(self, window: Points, penalty: Penalty) -> None:
        """Admits what the latest gradient says is about to enter."""
        if len(self.working.coordinates) == len(penalty):
            return
        entry, target = penalty.entry_lambdas(window.gradient[:, -1]), window.facts[LAMBDA, -1]
        if entry.max(where=~self.working.members[window.coordinates], initial=0) > target:
            self._admit_best(window.coordinates, entry, 0.9 * target)

    def _admit_violators(self, points: Points, violations: Floats, penalty: Penalty) -> bool:
        outside = points.facts[KKT] > np.maximum(points.facts[WORKING_KKT], self.tol)
        return bool(outside.any()) and self._admit_best(points.coordinates, violations, self.tol)

    def _refresh(self, points: Points, at: int) -> None:
        self.working.refresh(points.coordinates, points.beta[:, at])
        self._reset_account()

    def _reset_account(self) -> None:
        self._progress = self._rounds = 0.0

    def _review_curvature(self, before: Points, after: Points, visited: int, done: int, rose: bool) -> None:
        """Renews the Hessian once a round gains less than the average since the last renewal, counting its cost."""
        compared = min(visited, len(after))
        if rose or not compared:
            if rose:
                self._refresh(after, min(done, len(after) - 1))
            elif done == len(after):
                self.length = min(2 * self.length, self.loss.window)
            return
        old, new = before.facts[KKT, :compared], after.facts[WORKING_KKT, :compared]
        progress = float(np.log(np.maximum(old / np.maximum(new, 1e-4 * old), 0.5)).mean())
        if math.isnan(progress):
            return
        self._progress += progress
        self._rounds += 1
        if self._rounds == 1 and progress < math.log(3):
            self.length = max(self.length // 2, 1)
        elif progress > math.log(8):
            self.length = min(2 * self.length, self.loss.window)
        round_cost = ROUND_OVERHEAD + self.loss.pass_cost(after.coordinates, len(after)) + len(after) * self.working.walk_cost()
        price = (ROUND_OVERHEAD + self.working.refresh_cost()) / round_cost
        if progress < max(math.log(1.5), self._progress / (self._rounds + price)):
            self._refresh(after, min(done + self.length // 2, len(after) - 1))


def _slide(points: Points, skip: int, visited: int, lambdas: Floats) -> Points:
    """The next window: `visited` points after the first `skip`, and then copies of the last."""
    which = np.minimum(np.arange(skip, skip + len(lambdas)), len(points) - 1)
    facts = points.facts.take(which, axis=1)
    facts[LAMBDA] = lambdas
    facts[ROUNDS, visited:] = 0
    return Points(points.coordinates, points.beta.take(which, axis=1), points.gradient.take(which, axis=1), facts)


def _leading(flags: np.ndarray) -> int:
    """How many are true before the first that is false."""
    first = int(flags.argmin())
    return len(flags) if flags[first] else first
