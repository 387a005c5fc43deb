"""Block coordinate descent (Tseng, 2001; Friedman, Hastie and Tibshirani, 2010), without forming the Hessian.

The sweeps are in native/quadratic/descent.hpp. Each is followed by a search in the span of the last few steps.
Sweeping a batch of λ together, so that each entry that is fetched serves all of them, is ours.
"""

from abc import abstractmethod

import numpy as np

from lambdapath._support import cost_model, runtime
from lambdapath._support.kernels import native
from lambdapath._support.tiles import even_slices
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import ElasticNet, SparseGroupLasso
from lambdapath.solver.interfaces import MethodCost
from lambdapath.solver.quadratic.method import (
    MethodContext,
    ProblemShape,
    QuadraticMethod,
    QuadraticModels,
    begins_with,
    leading_positions,
)

BATCH_SIZE = native.BATCH_SIZE  # This many points are swept together.
MAX_SWEEPS = 300  # After this many in one iteration, exact gradients or another method are likelier to help.
UNFINISHED_FACTOR = 4  # If descent reaches that limit, its count of sweeps is multiplied by this.


class Descent(QuadraticMethod):
    """Solves a window's models one batch at a time."""

    penalty_types = (ElasticNet, SparseGroupLasso)
    _operator: native.GramOperator | native.DenseOperator | native.SparseOperator

    @abstractmethod
    def solve_batch(self, models: QuadraticModels, batch: slice, out: Floats) -> int:
        """Write these points' columns of `out`, and return the number of sweeps taken."""

    def minimize(self, models: QuadraticModels) -> Floats:
        count = len(models.lambdas)
        beta = np.empty(models.expansion_points.shape)
        sweeps = []
        for first in range(0, count, BATCH_SIZE):
            batch = slice(first, min(first + BATCH_SIZE, count))
            if first and first >= models.n_pending:  # The last solution is a better start than a distant guess.
                models = started_from(models, beta[:, first - 1, None], batch)
            sweeps.append(self.solve_batch(models, batch, beta))
        self.sweeps = sum(sweeps) / len(sweeps)
        if max(sweeps) >= MAX_SWEEPS:  # A sweep costs as much for one slow point as for a full batch.
            self.sweeps *= UNFINISHED_FACTOR * BATCH_SIZE / min(count, BATCH_SIZE)
        return beta

    def _sweep(
        self, penalty: native.CompiledPenalty, models: QuadraticModels, batch: slice, max_sweeps: int, out: Floats
    ) -> native.DescentResult:
        count = batch.stop - batch.start
        self._operator.is_approximate = not self.context.loss.quadratic
        return self._operator.minimize(penalty, models, batch.start, count, max_sweeps, out, runtime.check_interrupt)


def started_from(models: QuadraticModels, beta: Floats, batch: slice) -> QuadraticModels:
    models.starts[:, batch] = beta
    return models._replace(n_pending=batch.stop)


class DenseDescent(Descent):
    """Descent on dense columns, one cluster of correlated columns at a time. It needs less memory than they take.

    Each point gets the row weights of its expansion point, which costs little more than shared weights would.
    """

    SETUP_SWEEPS = 2  # New row weights and the clusters' Gram matrices cost as much as this many sweeps.
    # Groups that need more sweeps than this tend to need ever more, and only `GramDescent` has a remedy. So where its
    # Hessian is smaller than the columns, their sweeps are expected to grow again by the same factor.
    QUICK_SWEEPS = 8
    COLUMNS_AT_ONCE = 32  # This many are copied out of X together, which uses whole cache lines of a row-major X.

    fresh_curvature = True
    _operator: native.DenseOperator

    def __init__(self, context: MethodContext, earlier: QuadraticMethod | None) -> None:
        super().__init__(context, earlier)
        coordinates, n_kept = context.coordinates, 0
        if isinstance(earlier, type(self)) and (self.fresh_curvature or earlier.context.hessian is context.hessian):
            self._operator = earlier._operator
            positions = leading_positions(earlier.context.coordinates, coordinates, context.loss.size)
            n_kept = len(positions)
            if not np.array_equal(positions, np.arange(len(earlier.context.coordinates))):
                self._operator.keep(positions)
        else:
            self._operator = native.DenseOperator(context.loss.n_rows)
            if context.loss.quadratic or not self.fresh_curvature:
                self._operator.set_weights(self._constant_weights())
        new = coordinates[n_kept:]
        for part in even_slices(len(new), self.COLUMNS_AT_ONCE):
            runtime.check_interrupt()
            self._operator.append(self._columns(new[part]))

    @classmethod
    def cost(cls, shape: ProblemShape) -> MethodCost | None:
        loss = shape.in_memory_loss
        if not (loss and loss.n_outputs == 1 and loss.rounded_entry_bytes):
            return None
        # Genotypes stay in two bits only if the weights are kept apart, so Cox's Hessian is then just its diagonal.
        scales_columns = loss.rows_interact and loss.has_dense_columns
        if scales_columns == cls.fresh_curvature or not shape.fits(loss.rounded_entry_bytes * loss.n_rows * shape.size):
            return None
        sweep = shape.n_active * (cost_model.DENSE_SWEEP_ENTRY * loss.n_rows + cost_model.CLUSTER_COEFFICIENT)
        sweeps = shape.sweeps
        if shape.penalty.grouped and shape.size < loss.n_rows:
            sweeps *= max(sweeps / cls.QUICK_SWEEPS, 1)
        copying = cost_model.WRITTEN_ENTRY * loss.n_rows * shape.size
        return MethodCost(0.0 if cls.fresh_curvature else copying, (sweeps + cls.SETUP_SWEEPS) * sweep, BATCH_SIZE)

    def solve_batch(self, models: QuadraticModels, batch: slice, out: Floats) -> int:
        context, operator = self.context, self._operator
        operator.n_threads = runtime.current().threads
        if self.fresh_curvature and not context.loss.quadratic:
            weights = operator.predictor(np.ascontiguousarray(models.expansion_points[:, batch]))
            context.in_memory_loss.to_row_weights(weights[:, None], context.hessian.exact)
            operator.set_weights(weights)
        return self._sweep(context.certificate.compiled, models, batch, MAX_SWEEPS, out).sweeps

    def _columns(self, coordinates: Ints) -> Floats:
        return self.context.in_memory_loss.dense_columns(coordinates)

    def _constant_weights(self) -> Floats:
        return self.context.in_memory_curvature.row_weights.reshape(-1, 1)


class RiskSetDescent(DenseDescent):
    """The same descent for a Cox model. Its rows interact, so the Hessian at one point is built into the columns."""

    fresh_curvature = False

    @classmethod
    def cost(cls, shape: ProblemShape) -> MethodCost | None:
        cost, n = super().cost(shape), shape.loss.n_rows
        if cost is None or n > cost_model.MAX_ROWS_FOR_ROOT:
            return cost
        # The columns are multiplied by a square root of the Hessian in η, which takes an eigendecomposition.
        root = cost_model.EIGENPROBLEM * n**3 + cost_model.DENSE_ENTRY * n**2 * shape.size
        return cost._replace(refresh=cost.refresh + root)

    def _columns(self, coordinates: Ints) -> Floats:
        return self.context.in_memory_curvature.dense_columns(coordinates)

    def _constant_weights(self) -> Floats:
        return np.ones((self.context.loss.n_rows, 1))


class SparseDescent(Descent):
    """Descent on the columns as they are stored, for any number of outputs. It needs no more memory than they do.

    Each point gets the row weights of its starting point, which costs little more than shared weights would.
    """

    SETUP_SWEEPS = 2  # New row weights cost as much as this many sweeps.
    TRUST_RADIUS = 1.0  # Over this change in a linear predictor, the curvature changes by a factor of e at most.
    DAMPED_TRIES = 2  # A step that is damped column by column need not descend, so later tries at one λ are undamped.

    fresh_curvature = True
    _operator: native.SparseOperator

    def __init__(self, context: MethodContext, earlier: QuadraticMethod | None) -> None:
        super().__init__(context, earlier)
        loss, coordinates = context.in_memory_loss, context.coordinates
        previous = earlier if isinstance(earlier, SparseDescent) else None
        # The last `_tries` batches all began at the λ `_lam`.
        self._lam: float = previous._lam if previous else np.nan
        self._tries: int = previous._tries if previous else 0
        if previous and begins_with(coordinates, previous.context.coordinates):
            self._operator = previous._operator
            coordinates = coordinates[len(previous.context.coordinates) :]
        else:
            self._operator = native.SparseOperator(loss.n_rows, loss.n_outputs, loss.coupled, loss.centred)
            if loss.quadratic:
                self._operator.set_weights(context.in_memory_curvature.row_weights.T[:, :, None].copy())
        if len(coordinates):
            has_blocks = loss.n_outputs == 1 and not context.penalty.grouped
            factors = loss.factor_of[coordinates] if has_blocks else np.full(len(coordinates), -1)
            self._operator.append(loss.stored_columns(coordinates), loss.layout.column[coordinates], factors)

    @classmethod
    def cost(cls, shape: ProblemShape) -> MethodCost | None:
        loss = shape.in_memory_loss
        if not (loss and loss.has_stored_columns) or (loss.has_dense_columns and loss.n_outputs == 1):
            return None
        entries = loss.n_entries(shape.coordinates)
        sweep = cost_model.SPARSE_SWEEP_ENTRY * entries + cost_model.SWEEP_COEFFICIENT * shape.size
        weights = cost_model.ROW_WEIGHT * loss.n_rows * loss.n_outputs
        return MethodCost(0.0, (shape.sweeps + cls.SETUP_SWEEPS) * sweep + weights, BATCH_SIZE)

    def solve_batch(self, models: QuadraticModels, batch: slice, out: Floats) -> int:
        context, operator, loss = self.context, self._operator, self.context.in_memory_loss
        operator.n_threads = runtime.current().threads
        if not loss.quadratic:
            distinct = slice(batch.start, min(batch.stop, max(models.n_pending, batch.start) + 1))
            weights = loss.predictor(context.coordinates, np.ascontiguousarray(models.starts[:, distinct]))
            loss.to_row_weights(weights, context.hessian.exact)
            operator.set_weights(weights)
        lam = models.lambdas.item(batch.start)
        self._tries = self._tries + 1 if lam == self._lam else 1
        self._lam = lam
        operator.trust_radius = self.TRUST_RADIUS if not loss.quadratic and self._tries <= self.DAMPED_TRIES else np.inf
        return self._sweep(context.certificate.compiled, models, batch, MAX_SWEEPS, out).sweeps
