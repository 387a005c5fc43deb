"""Fits without a penalty: the null model, relaxed refits and λ = 0.

Only these fits can lack a finite optimum, as when a column separates two classes (Albert and Anderson, 1984). The
evidence for that is a *direction of recession*, along which no row's loss rises and some row's falls. As in Konis
(2007), a linear programme looks for one. Ours generates its constraints a few at a time, as trial directions violate
them, so that X is never copied into the programme.
"""

from typing import NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties import ElasticNet, Penalty
from lambdapath.solver.interfaces import Loss
from lambdapath.solver.newton import MAX_ITERATIONS, ProximalNewton
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic import HessianCache

# These tolerances and scales of the null model are relative to the size of its residuals.
NULL_TOLERANCE = 1e-12  # The gradient must be this small, so that lambda_max has nearly all its digits.
ACCEPTABLE_GRADIENT = 1e-7  # A fit that stalls with a gradient below this still counts as converged.
NEGLIGIBLE_GRADIENT = 1e-11  # A standardized column with a smaller gradient does not set lambda_max.
MIN_GRADIENT_SCALE = 1e-3  # The gradient's scale if no column is correlated with the residuals.
MIN_UNEXPLAINED = 1e-4  # The unpenalized columns are taken to leave at least this share of the residuals.

FLOOR_SHARE = 1e-6  # The certificate's divisor is at least this share of the gradient's scale.
LOSS_NOISE = 1e-9  # Rounding changes the loss by less than this share, even for counts in the millions.
MODERATE_MOVE = 0.3  # A change of this size in a unitless η, such as log odds, is neither negligible nor extreme.

# The tolerance is relative to the starting residuals, which a poor start inflates. So the intercepts are fitted again
# whenever a fit shrinks the residuals to this share of their size or less.
REFIT_SHARE = 0.1
MAX_INTERCEPT_FITS = 10

FLAT_SHARE = 1e-4  # A direction is flat if it has less than this share of its curvature at the intercept-only fit.
JITTER = 1e-11  # This is added to the scaled Hessians' diagonals, so that directions that move no row do not count.
MIN_ENTRY_SHARE = 1e-3  # A coefficient is part of a flat direction if it has this share of the largest entry.
MAX_FULL_SEARCH = 500  # With more coefficients, only those of flat directions are searched for separation.

LP_TOLERANCE = 1e-10  # The smallest feasibility tolerance that HiGHS accepts.
LP_ROUNDING = 1e-11  # A row that moves the wrong way by this share of a direction's length refutes the direction.
MAX_DIRECTION_LENGTH = 1e8  # A longer direction may lower the loss only through rounding.
INTERCEPT_WEIGHT = 1e-3  # Intercepts cost little in the programme, whose aim is to name few columns.
MAX_LP_SOLVES = 100  # Each solve adds dozens of constraints, and few are ever needed.
MAX_PRUNED_COLUMNS = 20  # If a direction has up to this many columns, the search tries dropping each of them.


class SeparationError(Exception):
    """The unpenalized coefficients have no finite optimum: the loss falls for ever as these `coordinates` move."""

    def __init__(self, coordinates: Ints) -> None:
        super().__init__(coordinates)
        self.coordinates = coordinates


class NullFit:
    """The fit without any penalized column. It sets lambda_max, and the scales by which convergence is judged.

    `intercept_only` is the point with just the intercepts, and `point` is the one with the unpenalized columns too.
    """

    def __init__(self, loss: Loss, penalty: Penalty, rms: Floats) -> None:
        self.loss = loss
        self.rms = rms
        self.converged = True
        self._penalty = penalty
        self._all_coordinates = np.arange(loss.size)
        self._fit_intercepts()
        self.point = self.intercept_only
        free = (penalty.unpenalized & penalty.movable).nonzero()[0]
        if len(free) and free[-1] >= loss.n_outputs and self.scales.residual > 0:
            self.point = self._fit(free)
        self._standardized_gradient = np.abs(self.point.gradient[:, 0]) / rms
        self._standardized_gradient[penalty.unpenalized] = 0

    @cached_property
    def floor(self) -> Floats:
        """The certificate's floor, in proportion to the residuals after fitting the unpenalized columns."""
        unexplained = 1.0
        if self.point is not self.intercept_only and self.intercept_only.loss[0] > 0:
            unexplained = min(max(self.point.loss[0] / self.intercept_only.loss[0], MIN_UNEXPLAINED**2), 1) ** 0.5
        residual = self.scales.residual or 1.0
        scale = min(max(self._standardized_gradient.max(), MIN_GRADIENT_SCALE * unexplained * residual), residual)
        return FLOOR_SHARE * scale * self.rms

    @property
    def ceiling(self) -> Floats:
        """The certificate's ceiling: the gradient of a column that is perfectly correlated with the residuals."""
        return (self.scales.residual or 1.0) * self.rms

    @property
    def moderate_moves(self) -> Floats:
        """The change in each coefficient that moves η by the residuals' size, or by `MODERATE_MOVE`."""
        return (self.scales.residual if self.loss.quadratic else MODERATE_MOVE * self.scales.unit) / self.rms

    def lambda_max(self, penalty: Penalty) -> float:
        if self.scales.residual == 0:
            return 0.0
        candidates = self._standardized_gradient > NEGLIGIBLE_GRADIENT * self.scales.residual
        return penalty.lambda_max(self.point.gradient[:, 0], candidates)

    def unpenalized_solver(self) -> "UnpenalizedSolver":
        return UnpenalizedSolver(self.loss, self._penalty, self.intercept_only, self.ceiling, self.noise)

    def _fit_intercepts(self) -> None:
        intercepts = self.loss.layout.intercepts
        movable = self._penalty.movable[intercepts]
        beta = np.zeros((self.loss.size, 1))
        beta[intercepts, 0] = self.loss.start * movable
        self._set_intercepts(Points.evaluated(self.loss, self._all_coordinates, beta))
        for _ in range(MAX_INTERCEPT_FITS):
            residual = self.scales.residual
            gradient = self.intercept_only.gradient[intercepts, 0] * movable
            if residual == 0 or np.abs(gradient).max() <= NULL_TOLERANCE * residual:
                return
            self._set_intercepts(self._fit(movable.nonzero()[0]))
            if self.scales.residual > residual * REFIT_SHARE and self.converged:
                return

    def _set_intercepts(self, point: Points) -> None:
        self.intercept_only = point
        self.scales = self.loss.scales(point.beta[self.loss.layout.intercepts, 0])
        self.noise = LOSS_NOISE * abs(point.loss.item(0))

    def _fit(self, free: Ints) -> Points:
        fit = self.unpenalized_solver().minimize(free, self.intercept_only.beta[:, 0], NULL_TOLERANCE, prune=True)
        if fit.separating is not None:
            raise SeparationError(fit.separating)
        self.converged = fit.converged
        return Points.evaluated(self.loss, self._all_coordinates, fit.point.dense_beta(self.loss.size))


class UnpenalizedFit(NamedTuple):
    point: Points  # This is where the iterations ended.
    separating: Ints | None  # The coordinates of a direction of recession, if one was found.

    @property
    def converged(self) -> bool:
        return self.separating is None and self.point.kkt.item(0) <= ACCEPTABLE_GRADIENT


class UnpenalizedSolver:
    """Minimizes the loss alone over some coefficients, within their limits.

    It reports that there is no optimum only with evidence. The size of the gradient is not evidence: it is small when
    the loss is near an infimum that it never attains, and large when a fit with an optimum converges slowly.
    """

    def __init__(self, loss: Loss, penalty: Penalty, intercept_only: Points, unit: Floats, noise: float) -> None:
        """Only the limits of `penalty` are used. Each coordinate's gradient is measured against its `unit`."""
        self.loss = loss
        zeros = np.zeros(len(penalty))
        self.limits = ElasticNet.ungrouped(zeros, zeros, penalty.lower, penalty.upper)
        self.certificate = self.limits.certificate(unit, unit)
        self.intercept_only = intercept_only
        self.noise = noise
        self._null_hessian = HessianCache.exactly_at(loss, intercept_only)

    def minimize(self, free: Ints, start: Floats, tol: float, prune: bool = False) -> UnpenalizedFit:
        """Fit the sorted coordinates `free`, from a `start` on all coordinates.

        With `prune`, a direction of recession is reduced to as few columns as possible, for a message to name.
        """
        newton = ProximalNewton(self.loss, self.limits, self.certificate, tol, MAX_ITERATIONS, self.noise)
        if self.limits.unlimited[free].all() and not self.loss.quadratic:
            newton.control.separation_loss = self.loss.separable_below() or -np.inf
        point = Points.evaluated(self.loss, free, start[free, None])
        point.assess(self.certificate.take(free))
        if not point.kkt[0] <= tol:
            point = newton.solve(np.zeros(1), point)
        if point.loss[0] < newton.control.separation_loss:
            separating = self._search(free, prune) if prune else None
            return UnpenalizedFit(point, free if separating is None else separating)
        return UnpenalizedFit(point, None if self.loss.quadratic else self._find_separating(point, prune))

    def _find_separating(self, point: Points, prune: bool) -> Ints | None:
        free = point.coordinates
        suspects = self._flat_coordinates(point) if point.kkt[0] <= ACCEPTABLE_GRADIENT else free
        if not len(suspects):
            return None
        separating = self._search(suspects, prune)
        if separating is None and len(suspects) < len(free) <= MAX_FULL_SEARCH:
            return self._search(free, prune)
        return separating

    def _flat_coordinates(self, point: Points) -> Ints:
        """Return the coordinates of the flat directions, which have lost nearly all their curvature.

        The gradient can vanish along a direction of recession only by fitting its rows perfectly, which takes their
        curvature away. So if no direction is flat there is an optimum, and no search is needed.
        """
        from scipy.linalg import eigh, lapack

        free = point.coordinates
        before = self._null_hessian.block(free)
        roots = np.sqrt(np.maximum(before.diagonal(), np.finfo(float).tiny))
        now = HessianCache.exactly_at(self.loss, point).block(free)
        before, now = (hessian / roots / roots[:, None] + JITTER * np.eye(len(free)) for hessian in (before, now))
        if lapack.dpotrf(now - FLAT_SHARE * before)[1] == 0:
            return free[:0]
        try:
            directions = np.abs(eigh(now, before, subset_by_value=(-np.inf, FLAT_SHARE))[1])
        except (np.linalg.LinAlgError, ValueError):
            return free
        return free[(directions > MIN_ENTRY_SHARE * directions.max(axis=0)).any(axis=1) | (free < self.loss.n_outputs)]

    def _search(self, coordinates: Ints, prune: bool) -> Ints | None:
        gradient = self.intercept_only.gradient[coordinates, 0]
        search = _SeparationSearch(self.loss, coordinates, self.limits.take(coordinates), gradient)
        direction = search.find_minimal() if prune else search.find()
        return None if direction is None else coordinates[direction != 0]


class _SeparationSearch:
    """Looks for a direction of recession among some coordinates. `gradient` may be the loss's at any point."""

    def __init__(self, loss: Loss, coordinates: Ints, limits: Penalty, gradient: Floats) -> None:
        self.loss = loss
        self.coordinates = coordinates
        self._descent = -gradient / (np.abs(gradient).max() or 1.0)
        self._is_column = coordinates >= loss.n_outputs
        self._may_rise = limits.upper == np.inf
        self._may_fall = limits.lower == -np.inf
        self._constraints = np.empty((0, len(coordinates)))

    def find(self, allowed: Mask | bool = True) -> Floats | None:
        """Return a direction on the `allowed` coordinates that has been checked against every row, or None."""
        for _ in range(MAX_LP_SOLVES):
            runtime.check_interrupt()
            direction = self._solve_programme(allowed)
            constraints = None if direction is None else self.loss.separation_constraints(self.coordinates, direction)
            if direction is None or constraints is None:
                return None
            sizes = np.abs(constraints).max(axis=1, keepdims=True)
            constraints = constraints / np.where(sizes > 0, sizes, 1)
            violated = constraints[constraints @ direction < -LP_ROUNDING * np.abs(direction).sum()]
            if not len(violated):
                return direction
            if (self._constraints @ direction).min(initial=0) <= (violated @ direction).min() / 2:
                return None  # The programme already had such a constraint, and met it only within its tolerance.
            self._constraints = np.vstack([self._constraints, violated])
        return None

    def find_minimal(self) -> Floats | None:
        """Return a direction from which no column can be left out, or None."""
        direction = self.find()
        if direction is None or not 1 < np.count_nonzero(direction[self._is_column]) <= MAX_PRUNED_COLUMNS:
            return direction
        for j in np.argsort(np.abs(direction)):
            if direction[j] != 0 and self._is_column[j]:
                allowed = (direction != 0) | ~self._is_column
                allowed[j] = False
                sparser = self.find(allowed)
                direction = direction if sparser is None else sparser
        return direction

    def _solve_programme(self, allowed: Mask | bool) -> Floats | None:
        """Return the direction of least l1 norm that meets the constraints so far and lowers the loss at unit rate."""
        from scipy.optimize import linprog

        if not np.isfinite(self._descent).all():
            return None
        rows = np.vstack([self._descent, self._constraints])
        minimums = np.zeros(len(rows))
        minimums[0] = 1
        upper = np.where(np.concatenate([self._may_rise & allowed, self._may_fall & allowed]), np.inf, 0.0)
        result = linprog(
            np.tile(np.where(self._is_column, 1.0, INTERCEPT_WEIGHT), 2),
            A_ub=np.hstack([-rows, rows]),
            b_ub=-minimums,
            bounds=np.column_stack([np.zeros(len(upper)), upper]),
            method="highs-ds",
            options={"primal_feasibility_tolerance": LP_TOLERANCE, "presolve": False},
        )
        if not result.success or result.x.sum() > MAX_DIRECTION_LENGTH:
            return None
        positive, negative = np.split(result.x, 2)
        direction = positive - negative
        return np.where(np.abs(direction) > LP_ROUNDING * np.abs(direction).max() / len(direction), direction, 0.0)
