"""Four ways to minimize the penalized quadratic model on a working set. Each suits a shape of Hessian."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import Penalty
from lambdapath.solver.interfaces import RowsCurvature


class Walk(NamedTuple):
    """A quadratic model for each λ, given by its gradient at an anchor.

    Points from `fresh` on have not been visited, so their `starts` are only those of the last that has.
    """

    lambdas: Floats
    anchors: Floats
    gradients: Floats
    starts: Floats
    fresh: int
    tolerances: Floats


class Model(ABC):
    sweeps: float | None = None  # for each point of the last walk, if the method has them

    @abstractmethod
    def minimize(self, walk: Walk) -> Floats: ...


class FactorModel(Model):
    """An active-set method on an updated Cholesky factor: exact, and indifferent to correlation."""

    def __init__(self, hessian: Floats, penalty: Penalty, coordinates: Ints, earlier: Model | None) -> None:
        """`earlier` is a model on the first of these coordinates with the same Hessian, whose factor still holds."""
        self.hessian, self.penalty, self.coordinates = hessian, penalty, coordinates
        self.active: native.ActiveSet = earlier.active if isinstance(earlier, FactorModel) else native.ActiveSet()

    def minimize(self, walk: Walk) -> Floats:
        beta = np.empty(walk.anchors.shape)
        self.active.walk(self.hessian, self.penalty.table, self.coordinates, *walk, beta, runtime.checkpoint)
        return beta


class _Descent(Model):
    penalty: Penalty

    @abstractmethod
    def _solve(self, lam: float, anchor: Floats, gradient: Floats, beta: Floats, tolerance: float) -> int: ...

    def minimize(self, walk: Walk) -> Floats:
        anchors, gradients, beta = walk.anchors.T.copy(), walk.gradients.T.copy(), walk.starts.T.copy()
        before = earlier = 0.0  # how far the last two fresh points lay from their anchors
        sweeps = 0
        for k, lam in enumerate(walk.lambdas):
            if k >= walk.fresh:
                guess = anchors[k] + 2 * before - earlier
                beta[k] = np.where(self.penalty.per_group(guess * beta[k - 1 if k else 0]) > 0, guess, 0.0)
            np.clip(beta[k], self.penalty.lower, self.penalty.upper, out=beta[k])
            sweeps += self._solve(lam, anchors[k], gradients[k], beta[k], walk.tolerances[k])
            if k >= walk.fresh:
                before, earlier = beta[k] - anchors[k], before
        self.sweeps = sweeps / len(beta)
        return beta.T


class GramModel(_Descent):
    """Block descent on the Hessian, which needs no factor. Where it crawls, Newton steps finish the job."""

    def __init__(self, hessian: Floats, penalty: Penalty) -> None:
        self.hessian, self.penalty = hessian, penalty
        self.descent = native.ExplicitDescent(hessian, penalty.table)

    def _solve(self, lam: float, anchor: Floats, gradient: Floats, beta: Floats, tolerance: float) -> int:
        patience = 40 + len(beta) // 8 + 300_000 // len(beta) ** 2  # about what a Newton step costs
        for attempt in range(50):
            sweeps = self.descent.descend(
                self.penalty.table, lam, tolerance, anchor, gradient, beta, patience, runtime.checkpoint
            )
            if sweeps < patience or (
                not self._newton_step(lam, gradient + self.hessian @ (beta - anchor), beta) and attempt > 5
            ):
                break
        return attempt * patience + sweeps

    def _newton_step(self, lam: float, gradient: Floats, beta: Floats) -> bool:
        """The penalty is smooth on nonzero groups. Returns whether the objective fell."""
        from scipy.linalg import cho_factor, cho_solve

        free = np.flatnonzero(
            (self.penalty.per_group(beta**2) > 0) & (beta > self.penalty.lower) & (beta < self.penalty.upper)
        )
        if not len(free):
            return False
        penalty, start, hessian = self.penalty.take(free), beta[free], self.hessian[np.ix_(free, free)]
        norm = np.sqrt(penalty.per_group(start**2))
        bend = lam * penalty.l1 / norm
        group = np.searchsorted(penalty.group_starts, np.arange(len(free)), side="right")
        matrix = hessian - (group == group[:, None]) * np.outer(bend * start / norm, start / norm)
        matrix.flat[:: len(free) + 1] += bend + lam * penalty.l2 + 1e-11 * (hessian.diagonal() + bend)
        try:
            step = -cho_solve(
                cho_factor(matrix, check_finite=False), gradient[free] + (bend + lam * penalty.l2) * start
            )
        except (np.linalg.LinAlgError, ValueError):
            return False
        for length in 0.25 ** np.arange(12):
            trial = np.clip(start + length * step, penalty.lower, penalty.upper)
            trial[(penalty.l1 > 0) & (penalty.per_group(trial * start) <= 0)] = 0.0
            move, squares = trial - start, (trial - start) * (trial + start)
            # Written in differences, so that a tiny gain is not lost in rounding.
            longer = squares / (np.sqrt(penalty.per_group(trial**2)) + norm)
            if (
                move @ (gradient[free] + hessian @ move / 2) + lam * (penalty.l1 @ longer + penalty.l2 @ squares / 2)
                < 0
            ):
                beta[free] = trial
                return True
        return False


class _Profiled(Model):
    """Eliminates the intercepts, which centres the columns without changing them."""

    def __init__(self, curvature: RowsCurvature, penalty: Penalty, coordinates: Ints) -> None:
        self.lead = int(penalty.is_intercept.sum())
        self.coordinates, self.penalty = coordinates[self.lead :], penalty.take(np.arange(self.lead, len(penalty)))
        self.profile = curvature.profile(self.coordinates)

    @abstractmethod
    def _minimize(self, walk: Walk) -> Floats: ...

    def minimize(self, walk: Walk) -> Floats:
        lead, (inverse, cross), anchors, gradients = self.lead, self.profile, walk.anchors, walk.gradients
        if not lead:
            return self._minimize(walk)
        reduced = gradients[lead:] - cross @ (inverse @ gradients[:lead])
        beta = self._minimize(walk._replace(anchors=anchors[lead:], gradients=reduced, starts=walk.starts[lead:]))
        return np.vstack([anchors[:lead] - inverse @ (gradients[:lead] + cross.T @ (beta - anchors[lead:])), beta])


class ColumnModel(_Profiled, _Descent):
    """Coordinate descent on the columns themselves, for when their Gram matrix would outweigh them."""

    MOST_SWEEPS = 500
    descent: native.DenseDescent | native.ImplicitDescent

    def __init__(self, curvature: RowsCurvature, penalty: Penalty, coordinates: Ints, earlier: Model | None) -> None:
        """`earlier` is as for `FactorModel`."""
        super().__init__(curvature, penalty, coordinates)
        old, dense = 0, native.DenseDescent()
        if isinstance(earlier, ColumnModel) and isinstance(earlier.descent, native.DenseDescent):
            old, dense = len(earlier.coordinates), earlier.descent
        columns = curvature.dense_form(self.coordinates[old:], self.profile._replace(cross=self.profile.cross[old:]))
        if columns is None:
            arrays: Any = (*curvature.column_form(self.coordinates, self.profile), self.penalty.table)
            self.descent = native.ImplicitDescent(*arrays)
        else:
            dense.extend(columns, self.penalty.table[old:])
            self.descent = dense

    @property
    def extensible(self) -> bool:
        return isinstance(self.descent, native.DenseDescent)

    def _minimize(self, walk: Walk) -> Floats:
        return _Descent.minimize(self, walk)

    def _solve(self, lam: float, anchor: Floats, gradient: Floats, beta: Floats, tolerance: float) -> int:
        return self.descent.descend(
            self.penalty.table, lam, tolerance, anchor, gradient, beta, self.MOST_SWEEPS, runtime.checkpoint
        )


class RidgeModel(_Profiled):
    """Wide ridge in the space of the rows: by Woodbury's identity, one eigendecomposition serves every λ."""

    def __init__(self, curvature: RowsCurvature, penalty: Penalty, coordinates: Ints) -> None:
        super().__init__(curvature, penalty, coordinates)
        self.space = curvature.row_space(self.coordinates, 1 / self.penalty.l2)

    def _minimize(self, walk: Walk) -> Floats:
        lambdas, anchors, gradients = walk[:3]
        l2, eigenvalues = self.penalty.l2[:, None], self.space.eigenvalues[:, None]
        shift = np.maximum(lambdas, 1e-8 * eigenvalues.max())  # at λ = 0 this is a proximal step
        pull = gradients / l2 + lambdas * anchors
        pull -= self.space.transposed_times(self.space.times(pull) / (eigenvalues + shift)) / l2
        return anchors - pull / shift
