"""Chooses the method for the quadratic models, and keeps it in step with the working set and the Hessian.

Each method predicts its cost from counted operations, and the cheapest is taken. The clock is never consulted.
"""

import math
from typing import NamedTuple

import numpy as np

from lambdapath._support import cost_model, runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import ElasticNet, ElasticNetCertificate
from lambdapath.solver.interfaces import InMemoryLoss, Loss, MethodCost
from lambdapath.solver.quadratic.class_blocks import ClassBlocks
from lambdapath.solver.quadratic.descent import MAX_SWEEPS, DenseDescent, RiskSetDescent, SparseDescent
from lambdapath.solver.quadratic.direct import ActiveSet, Banded, FactorElimination, LowRank, WideRidge
from lambdapath.solver.quadratic.gram_descent import GramDescent, SquareRootNewton
from lambdapath.solver.quadratic.method import (
    HessianCache,
    MethodContext,
    MethodUnsuitable,
    ProblemShape,
    QuadraticMethod,
    QuadraticModels,
)
from lambdapath.solver.quadratic.multi_output import MultiResponse
from lambdapath.solver.quadratic.reduced import ReducedActiveSet

METHODS: tuple[type[QuadraticMethod], ...] = (
    ActiveSet,
    ReducedActiveSet,
    GramDescent,
    DenseDescent,
    RiskSetDescent,
    SparseDescent,
    Banded,
    FactorElimination,
    LowRank,
    MultiResponse,
    ClassBlocks,
    WideRidge,
)

SMALL_SIZE = 400  # For up to this many coefficients, a formed Hessian is nearly always the cheapest.
# A Hessian is cheap if it costs less than this many iterations. Even a small one may not be, with many sparse classes.
CHEAP_HESSIAN_COST = 100
# With fresh curvature a point takes about two iterations, where with a stale Hessian it takes four.
FRESH_CURVATURE_SHARE = 0.5
CURRENT_DISCOUNT = 0.7  # The current method's cost is multiplied by this, because a change throws its set-up away.
# A lasso saturates at one nonzero per row. Past this share of that, its columns may become dependent.
NEAR_SATURATION = 0.9
MAX_BYTES_PER_DATA_BYTE = 4  # A Hessian as large as X takes this many times that, with its factor and room to grow.
ACTIVE_DIVISOR = 3  # Costs assume that at least a third of the working set will be nonzero.


class MethodPlan(NamedTuple):
    """What the compiled loop must know about the method that has been set up."""

    cost: MethodCost
    call_cost: float  # Each call costs this much more in the interpreter.
    wants_guesses: bool  # An exact method on an exact model gains nothing from extrapolated starting points.
    is_stale: bool  # If True, its Hessian is from another point.
    loss_exponent: float  # The loop rescales that Hessian by this power of the ratio of the losses.
    loss_at_hessian: float
    kernel: native.ActiveSetSolver | None  # If this is set, the loop calls it in place of `QuadraticSolver.minimize`.


class QuadraticSolver:
    """Holds the current Hessian and method. `prepare` brings the method up to date, and `minimize` uses it."""

    def __init__(self, loss: Loss, penalty: ElasticNet, certificate: ElasticNetCertificate) -> None:
        self.loss = loss
        self.penalty = penalty
        self.certificate = certificate
        self.hessian: HessianCache | None = None
        self.method: QuadraticMethod | None = None
        self.cost = MethodCost(0.0, 0.0)
        self._sweeps = _SweepForecast()
        self._trend = _CurvatureTrend()
        self._n_active = 0
        self._is_stuck = False
        self._has_descent_failed = False
        self._must_choose = False
        self._lifetime = _HessianLifetime(loss)
        self._unsuitable: set[type[QuadraticMethod]] = set()
        self._bytes_known_to_fit = 0.0

    def set_grid(self, lambdas: Floats) -> None:
        """Note the λ to come, from which it follows how many solves one Hessian will serve."""
        self._lifetime.set_grid(lambdas)

    def refresh_hessian(self, coordinates: Ints, beta: Floats, loss_value: float, exact: bool) -> None:
        """Take the Hessian at this point from now on."""
        if self.hessian is None or not self.loss.quadratic:
            self.hessian = HessianCache(self.loss, coordinates, beta, loss_value, exact)

    def prepare(self, coordinates: Ints, lam: float, is_stuck: bool, n_active: int) -> MethodPlan:
        """Set up a method for this working set, near this λ, where about `n_active` coefficients are nonzero.

        If the window's first point `is_stuck`, `SquareRootNewton` is preferred to the cheapest method.
        """
        if self.method and self.method.context.coordinates.tobytes() == coordinates.tobytes():
            coordinates = self.method.context.coordinates
        if not self._must_choose:  # Otherwise `minimize` has seen a later count than the loop has.
            self._n_active = n_active
        if self._must_choose or is_stuck != self._is_stuck or not self._is_set_up_for(coordinates):
            self._must_choose = False
            self._is_stuck = is_stuck
            self._set_up(coordinates, lam)
        method = self.method
        assert method is not None
        if method.kernel:
            self.loss.route.methods[type(method).__name__] += 1
        return MethodPlan(
            cost=self.cost,
            call_cost=0.0 if method.kernel else cost_model.CALLBACK,
            wants_guesses=not (method.predicts_curvature or (self.loss.quadratic and method.exact)),
            is_stale=not (self.loss.quadratic or method.fresh_curvature),
            loss_exponent=0.0 if method.fresh_curvature else self._trend.exponent,
            loss_at_hessian=method.context.hessian.loss_value,
            kernel=method.kernel,
        )

    def minimize(
        self,
        lambdas: Floats,
        tolerances: Floats,
        expansion_points: Floats,
        gradients: Floats,
        starts: Floats,
        n_pending: int,
    ) -> Floats | None:
        """Return each model's minimizer on the working set, or None if another method must first be prepared."""
        method = self.method
        assert method is not None
        self.loss.route.callback_solves += 1
        try:
            beta = method.minimize(QuadraticModels(lambdas, tolerances, expansion_points, gradients, starts, n_pending))
            if self._accept(beta, method):
                self._must_choose = self._sweeps.has_changed
                return beta
        except MethodUnsuitable:
            self._unsuitable.add(type(method))
        self._must_choose = True
        return None

    def _accept(self, beta: Floats, method: QuadraticMethod) -> bool:
        """Record a solution's counts. Reject it if descent has just neared saturation, where it may not be sparse."""
        was_near_saturation = self._is_near_saturation(self.penalty, self._n_active)
        self._n_active = int(np.count_nonzero(beta[:, -1]))
        route, name = self.loss.route, type(method).__name__
        if method.sweeps:
            self._sweeps.record(method.sweeps)
            self._has_descent_failed |= method.sweeps >= MAX_SWEEPS
            if not was_near_saturation and self._is_near_saturation(self.penalty, self._n_active):
                return False
            route.max_sweeps[name] = max(route.max_sweeps.get(name, 0.0), method.sweeps)
        route.methods[name] += 1
        return True

    def _is_near_saturation(self, penalty: ElasticNet, n_active: int) -> bool:
        is_lasso = not (penalty.has_ridge or penalty.grouped)
        return is_lasso and n_active > NEAR_SATURATION * self.loss.n_rows * self.loss.n_outputs

    def _is_set_up_for(self, coordinates: Ints) -> bool:
        context = self.method.context if self.method else None
        return context is not None and context.coordinates is coordinates and context.hessian is self.hessian

    def _set_up(self, coordinates: Ints, lam: float) -> None:
        earlier, hessian = self.method, self.hessian
        assert hessian is not None
        chosen, self.cost = self._choose(coordinates, lam)
        if type(earlier) is chosen and self._is_set_up_for(coordinates):
            return
        if earlier and earlier.context.hessian is not hessian:
            earlier.context.hessian.release()  # Its memory is freed before the next Hessian is formed.
        if earlier and earlier.context.coordinates is coordinates:
            certificate = earlier.context.certificate
        else:
            certificate = self.certificate.take(coordinates)
        context = MethodContext(self.loss, coordinates, self.penalty, certificate, hessian, lam, self.certificate)
        try:
            self.method = chosen(context, earlier)
        except MethodUnsuitable:
            self._unsuitable.add(chosen)
            self._set_up(coordinates, lam)
            return
        if not chosen.forms_hessian:
            hessian.release()
        self._trend.record(hessian.magnitude, hessian.loss_value)

    def _choose(self, coordinates: Ints, lam: float) -> tuple[type[QuadraticMethod], MethodCost]:
        loss, size = self.loss, len(coordinates)
        hessian_cost = loss.stored_hessian_cost(coordinates)
        formed_cost = MethodCost(hessian_cost + cost_model.FACTORING * size**3, cost_model.SMALL_SOLVE * size**2)
        default = GramDescent if self.penalty.grouped else ActiveSet, formed_cost
        self._lifetime.record(lam, size)
        self._sweeps.predict(0, 0)  # This clears `has_changed`, even if no comparison follows.
        if self._is_stuck and SquareRootNewton not in self._unsuitable and SquareRootNewton.suits(loss, coordinates):
            return SquareRootNewton, formed_cost
        # A small working set needs no comparison. It gets an exact method, which keeps a lasso's solution sparse.
        is_cheap = hessian_cost < CHEAP_HESSIAN_COST * loss.iteration_cost
        if size <= SMALL_SIZE and (is_cheap or loss.size <= SMALL_SIZE or not isinstance(loss, InMemoryLoss)):
            return default

        penalty = self.penalty.take(coordinates)
        n_active = max(self._n_active, size // ACTIVE_DIVISOR, int(np.count_nonzero(penalty.smooth)))
        active_groups = n_active * len(penalty.group_starts) / size if penalty.grouped else n_active
        groups_per_row = active_groups / (loss.n_rows * loss.n_outputs)
        sweeps = self._sweeps.predict(groups_per_row, penalty.ridge_curvature(lam) / self._trend.magnitude)
        solves = self._lifetime.predict(lam)
        shape = ProblemShape(loss, coordinates, penalty, lam, n_active, sweeps, solves, hessian_cost, self._fits)
        # If nothing fits in memory, a method that forms the Hessian will raise the error that says so.
        return self._cheapest(shape) or default

    def _cheapest(self, shape: ProblemShape) -> tuple[type[QuadraticMethod], MethodCost] | None:
        """Return the method with the least total cost for one Hessian and the solves that it will serve."""
        loss = self.loss
        costs = {
            method: cost
            for method in (*METHODS, *loss.methods)
            if method not in self._unsuitable
            and type(shape.penalty) in method.penalty_types
            and (cost := method.cost(shape))
        }
        # Near saturation, descent might leave nonzero columns that depend on the others, and the active set cannot.
        is_near_saturation = self._is_near_saturation(shape.penalty, shape.n_active)
        if is_near_saturation and ActiveSet in costs and FactorElimination not in costs:
            sparse = (ActiveSet, ReducedActiveSet, *loss.methods)
            costs = {method: cost for method, cost in costs.items() if method in sparse}
        if ReducedActiveSet in costs:  # It is the same method, made for larger sizes.
            costs.pop(ActiveSet, None)

        def total(method: type[QuadraticMethod]) -> float:
            solves = shape.solves * (FRESH_CURVATURE_SHARE if method.fresh_curvature and not loss.quadratic else 1)
            discount = CURRENT_DISCOUNT if method is type(self.method) else 1
            return (costs[method].refresh + solves * costs[method].solve) * discount

        best = min(costs, key=total, default=None)
        return None if best is None else (best, costs[best])

    def _fits(self, n_bytes: float) -> bool:
        """Test for free memory. A size that fitted once always fits, since that allocation may be the one in use.

        Memory must also stay linear in the data, unless descent could not do without a Hessian.
        """
        loss = self.loss
        needs_hessian = self._has_descent_failed or self._is_near_saturation(self.penalty, self._n_active)
        if isinstance(loss, InMemoryLoss) and n_bytes > runtime.ALWAYS_AVAILABLE and not needs_hessian:
            has_descent = loss.has_stored_columns or loss.n_outputs == 1
            if has_descent and n_bytes > MAX_BYTES_PER_DATA_BYTE * loss.data_bytes:
                return False
        if n_bytes > self._bytes_known_to_fit and runtime.fits_in_memory(n_bytes):
            self._bytes_known_to_fit = n_bytes
        return n_bytes <= self._bytes_known_to_fit


class _HessianLifetime:
    """Predicts how many solves a Hessian will serve before it is stale or outgrown, or the path ends."""

    UNTIL_STALE = 35  # One Hessian serves about this many solves on a usual grid.
    USUAL_RATIO = 0.9  # The ratio of successive λ on such a grid. On a coarser one, a Hessian serves fewer solves.
    IF_CONSTANT = 50  # A Hessian that never changes serves about this many more solves, on average.
    SOLVES_PER_POINT = 3  # That is with a Hessian that changes. Least squares needs only one.
    MIN_SOLVES = 4  # Even a single point takes this many.
    # Past this share of the rows or of the columns, a model grows ever more slowly, while descent gets ever slower.
    GROWING_SHARE = 0.25
    WINDOW = 8  # This many λ are solved together. The model's growth is measured over at least as many.

    def __init__(self, loss: Loss) -> None:
        self._is_constant = loss.quadratic
        self._max_growing_size = self.GROWING_SHARE * min(loss.n_rows * loss.n_outputs, loss.size)
        self._limit: float = self.IF_CONSTANT if loss.quadratic else self.UNTIL_STALE
        self._grid: Floats | None = None
        self._sizes: list[tuple[float, int]] = []  # The working set's size at some λ.

    def set_grid(self, lambdas: Floats) -> None:
        self._grid = lambdas
        if not self._is_constant and 0 < lambdas.item(-1) < lambdas.item(0):
            coarseness = math.log(lambdas.item(-1) / lambdas.item(0), self.USUAL_RATIO) / (len(lambdas) - 1)
            self._limit = self.UNTIL_STALE / max(coarseness, 1)

    def record(self, lam: float, size: int) -> None:
        self._sizes.append((lam, size))

    def predict(self, lam: float) -> float:
        # The first window of least squares may hold the whole grid, and `lam` is then near its end.
        if self._grid is None or (self._is_constant and len(self._sizes) == 1):
            return self._limit
        position = np.count_nonzero(self._grid > lam)
        points = float(len(self._grid) - position + self.WINDOW)
        size = self._sizes[-1][1]
        for earlier_lam, earlier_size in reversed(self._sizes):
            if (steps := position - np.count_nonzero(self._grid > earlier_lam)) >= self.WINDOW:
                # Once the model has grown by √2, its Hessian has been paid for again.
                if earlier_size < size < self._max_growing_size:
                    points = min(points, steps * math.log(2) / 2 / math.log(size / earlier_size))
                break
        return max(min(self._limit, points * (1 if self._is_constant else self.SOLVES_PER_POINT)), self.MIN_SOLVES)


class _SweepForecast:
    """Predicts how many sweeps descent will need for a point, from the problem's shape and from earlier calls."""

    INITIAL_SWEEPS = 8.0  # The sweeps assumed for a well-conditioned problem, until descent has been tried.
    MAX_RISE = 3  # One iteration raises the forecast by at most this factor, so that only lasting slowness counts.
    CHANGE_FACTOR = 1.5  # The method is chosen again once the forecast has changed by this factor.
    MIN_EIGENVALUE = 1e-4  # This keeps the estimated condition number finite.

    def __init__(self) -> None:
        self._base = self.INITIAL_SWEEPS  # The observed number of sweeps, divided by the predicted difficulty.
        self._base_at_choice = self.INITIAL_SWEEPS
        self._difficulty = 1.0

    @property
    def has_changed(self) -> bool:
        return not self._base_at_choice / self.CHANGE_FACTOR < self._base < self._base_at_choice * self.CHANGE_FACTOR

    def predict(self, groups_per_row: float, ridge: float) -> float:
        """`groups_per_row` counts nonzero groups, and `ridge` is the ridge term's curvature over the loss's.

        The sweeps of accelerated descent grow as the square root of the condition number. That is estimated as for
        random columns, whose smallest eigenvalue is given by the Marchenko–Pastur law.
        """
        smallest_eigenvalue = (1 - math.sqrt(min(groups_per_row, 1))) ** 2
        self._difficulty = math.sqrt((1 + ridge) / (smallest_eigenvalue + ridge + self.MIN_EIGENVALUE))
        self._base_at_choice = self._base
        return self._base * self._difficulty

    def record(self, sweeps: float) -> None:
        self._base = min((self._base + sweeps / self._difficulty) / 2, self.MAX_RISE * self._base)


class _CurvatureTrend:
    """Models the Hessian's magnitude as a power of the loss, because a classifier's curvature falls with its loss."""

    MIN_LOG_CHANGE = 0.01  # The log of the loss must change by this much between two Hessians to give an exponent.
    MAX_EXPONENT = 1.2  # A classifier's curvature falls at most about in proportion to its loss.

    def __init__(self) -> None:
        self.magnitude = 1.0
        self.exponent = 0.0
        self._loss: float | None = None

    def record(self, magnitude: float | None, loss: float) -> None:
        if not (magnitude and magnitude > 0 and loss > 0):
            return
        change = math.log(loss / (self._loss or loss))
        if abs(change) > self.MIN_LOG_CHANGE:
            self.exponent = min(max(math.log(magnitude / self.magnitude) / change, 0.0), self.MAX_EXPONENT)
        self.magnitude = magnitude
        self._loss = loss
