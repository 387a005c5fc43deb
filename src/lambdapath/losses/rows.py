"""The loss of training rows that are in memory, for any family and any storage of X."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lambdapath._support import cost_model
from lambdapath._support.kernels import native
from lambdapath._support.runtime import cached_property
from lambdapath._support.tiles import CACHED_ENTRIES, TALL_RATIO, even_slices
from lambdapath._support.types import Floats, Ints, ScreeningBound
from lambdapath.designs import Design, Matrix
from lambdapath.designs.dense_copies import can_spare
from lambdapath.designs.moments import column_moments
from lambdapath.families import BUILT_IN, Family, Likelihood, Outcome, RowWeights
from lambdapath.losses import classes
from lambdapath.losses.hessian import (
    InteractingHessian,
    MultiOutputHessian,
    RowHessian,
    coupled_costs,
)
from lambdapath.losses.passes import TYPICAL_WINDOW, CoefficientTable, GradientPass, low_rank_residuals, point_cost
from lambdapath.losses.sample import MAX_NEWTON_STEP, Sample, null_scales, null_start, offset_sums, without_offset
from lambdapath.solver.interfaces import InMemoryLoss, LevelTrend, NullScales, PassCost, StoredColumns, Tracker
from lambdapath.solver.scaling import Scaling

# A custom family's curvature is checked against central differences of its gradient.
CURVATURE_TOLERANCE = 0.01  # The differences replace it if it is off by this fraction, beyond their rounding error.
DIFFERENCE_STEP = 1e-5  # This fraction of the linear predictor balances truncation error against rounding error.
DIFFERENCE_ROUNDING = 1e-14

SPARSE_ENTRY_BYTES = 12  # A value and its index.
BYTES_PER_ROUNDED_BYTE = 4  # A float64 is rounded to 16 bits.

TREND_STEP = 0.1  # A level's linear predictor moves about this far while one Hessian is in use.
MAX_CONSTRAINTS = 64  # The number of separation constraints returned at a time. Each costs about one product with X.


class RowSample(Sample):
    """Training data that are kept as rows."""

    def __init__(self, matrix: Matrix, family: Family, outcome: Outcome) -> None:
        self.matrix, self.family = matrix, family
        self.outcome = without_offset(outcome) if family._is_location else outcome
        self.n_outputs = family._n_outputs(outcome.y)
        self.summary = matrix.summary(outcome.weights)
        self.response = response = column_moments(self.outcome.y, outcome.weights)
        if family._needs_medians:
            centre, spread = np.array(family._centre_and_spread(self.outcome.y[:, 0], outcome.weights))[:, None]
            self.response = replace(response, mean=centre, scatter=response.weight * spread**2)

    @cached_property
    def fingerprint(self) -> Floats:
        return self.matrix.fingerprint(self.summary)

    def with_family(self, family: Family) -> "RowSample":
        """Return the same rows with other settings of their family. X is not read again."""
        twin = copy.copy(self)
        twin.family = family
        return twin

    def loss(self, scaling: Scaling) -> "RowLoss":
        start = null_start(self.family, self.response, offset_sums(self.family, self.outcome), self.outcome.classes)
        loss = RowLoss(self.matrix, self.family, self.outcome.normalized(), scaling, start)
        loss.fingerprint = lambda: self.fingerprint[scaling.columns] / scaling.scale
        return loss

    def thresholds(self, columns: Ints, coefs: Floats) -> Floats | None:
        if not self.family._has_thresholds:
            return None
        likelihood = self.family._bind(self.outcome.normalized())
        thresholds = np.empty((len(coefs), self.outcome.y.shape[1] - 1))
        for points in even_slices(len(coefs), TYPICAL_WINDOW):
            slopes = np.ascontiguousarray(coefs[points, 0].T)
            thresholds[points] = likelihood.thresholds(self.matrix.times(columns, slopes, np.zeros(slopes.shape[1])))
        return thresholds


class RowLoss(InMemoryLoss):
    """Half the weighted deviance, as a function of the standardized coefficients. `Loss` documents the methods."""

    def __init__(self, matrix: Matrix, family: Family, outcome: Outcome, scaling: Scaling, start: Floats) -> None:
        """The outcome's weights must be normalized, and a location family's offset must have been subtracted."""
        if family._is_location:
            outcome = replace(outcome, y=(outcome.y - scaling.origin) / scaling.y_scale)
        self.design: Design = matrix.design(scaling.columns, scaling.centre, scaling.scale)
        self.likelihood: Likelihood = family._bind(outcome)
        self.start = start
        self._unit = scaling.response_sd or 1.0  # The size of η, if it is in the units of y.
        self._column_rms = np.append(1.0, scaling.rms)
        self.layout = scaling.layout
        self.centred = scaling.centred
        self.n_rows = self.design.n_rows
        self.quadratic = family._is_least_squares
        self.coupled = self.n_outputs > 1 and not self.quadratic
        self.rows_interact = self.likelihood.rows_interact
        # For a small Cox model the Hessian's diagonal in η is so poor a guide that even sparse columns are made dense.
        self.has_dense_columns = self.design.is_dense or (
            self.rows_interact and self.n_rows <= cost_model.MAX_ROWS_FOR_ROOT
        )
        self.has_stored_columns = self.design.has_compressed_columns
        is_sparse = self.has_stored_columns and not self.has_dense_columns
        self.rounded_entry_bytes = 0.0 if is_sparse else self.design.rounded_entry_bytes
        self.fingerprint: Callable[[], Floats] | None = None  # `Matrix.fingerprint` of the design's columns.
        self._row_gram_cache: dict[bytes, Floats] = {}
        self._last_pass: GradientPass | None = None

    # Gradients

    def predictor(self, coordinates: Ints, beta: Floats) -> Floats:
        table = CoefficientTable(self.layout, coordinates)
        eta = self.design.product(table.columns, table.by_column(beta), self.design.all_rows)
        return eta.reshape(self.n_rows, self.n_outputs, -1)

    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        return self._pass_for(coordinates).evaluate(beta)

    def row_gradients(self, eta: Floats) -> tuple[Floats, Floats]:
        return self.likelihood.evaluate(eta[:, None], self.design.all_rows), eta

    def transposed_times(self, coordinates: Ints, vectors: Floats) -> Floats:
        return self.design.transposed_times(self.layout.column[coordinates], vectors)

    def compiled_pass(self, coordinates: Ints) -> native.CompiledPass | None:
        return self._pass_for(coordinates).single_threaded_kernel

    def screening_bound(self, coordinates: Ints, beta: Floats, rms: Floats, allowed: Floats) -> ScreeningBound:
        if self.n_rows > TALL_RATIO * self.design.n_columns:
            # All of a tall X's residuals would not stay in cache, so an exact pass by tiles is faster.
            return super().screening_bound(coordinates, beta, rms, allowed)
        residuals = self.predictor(coordinates, beta)
        self.likelihood.evaluate(residuals, self.design.all_rows)
        basis, combination, error = low_rank_residuals(residuals, self.likelihood.outcome.weights, allowed)
        values, column_norms, rounding = self.design.estimate_transposed(basis.reshape(self.n_rows, -1))
        layout = self.layout
        products = values.reshape(self.size, -1)
        if not layout.is_by_column:
            products = products.take(layout.column * self.n_outputs + layout.output, axis=0)
        if rounding.any():
            rounding = rounding.reshape(self.n_outputs, -1).max(axis=0) @ np.abs(combination)
            error = error + rounding * (column_norms[layout.column] / rms).max()
        return ScreeningBound(products, combination, rms, error)

    def random_gradient(self) -> Floats | None:
        if self.fingerprint is None or self.rows_interact:
            return None
        by_output = native.probe_vector(self.n_outputs) if self.n_outputs > 1 else np.ones(1)
        return self.layout.flat(np.concatenate([[0.0], self.fingerprint()])[:, None] * by_output)

    def _pass_for(self, coordinates: Ints) -> GradientPass:
        """Set up a pass, or reuse the last one if the solver has passed the very same array of coordinates."""
        last = self._last_pass
        if last is None or last.coordinates is not coordinates:
            last = self._last_pass = GradientPass(self.design, self.likelihood, self.layout, coordinates)
        return last

    # Curvature

    def curvature(self, coordinates: Ints, beta: Floats, exact: bool = False) -> RowHessian:
        weights = self._working_weights(self.predictor(coordinates, beta[:, None])[:, :, 0], exact)
        kind = InteractingHessian if self.rows_interact else MultiOutputHessian if self.n_outputs > 1 else RowHessian
        # A constant Hessian is always formed exactly, since one Newton step then solves the problem.
        return kind(self.design, self.layout, weights, self.centred, exact or self.quadratic, self._row_gram_cache)

    def to_row_weights(self, eta: Floats, exact: bool) -> None:
        if not exact:
            return self.likelihood.to_row_weights(eta)
        for point in range(eta.shape[2]):
            eta[:, :, point] = self._working_weights(eta[:, :, point], exact).diagonal.T
        return None

    def _working_weights(self, eta: Floats, exact: bool) -> RowWeights:
        """Return the loss's second derivatives in η, which are the working weights of IRLS.

        If they must be `exact`, those of a custom family are checked numerically, and all are kept away from zero.
        """
        weights = self.likelihood.exact_curvature(eta) if exact else self.likelihood.curvature(eta)
        if not exact or self.quadratic or self.rows_interact or self.n_outputs > 1:
            return weights
        family = self.likelihood.family
        is_built_in = any(isinstance(family, kind) and family._keeps_loss_of(kind) for kind in BUILT_IN.values())
        if is_built_in and weights.diagonal.min() > 0:
            return weights
        size = float(np.median(np.abs(eta))) or 1.0
        step = DIFFERENCE_STEP * size
        slopes = eta[:, :, None] + [-step, step]
        self.likelihood.evaluate(slopes, self.design.all_rows)
        measured = (slopes[:, 0, 1] - slopes[:, 0, 0]) / (2 * step)
        rounding = DIFFERENCE_ROUNDING * (np.abs(slopes).sum() + 1) / step
        second = weights.diagonal[0]
        error = np.abs(measured - second).sum()
        if np.isfinite(measured).all() and not error <= CURVATURE_TOLERANCE * measured.sum() + rounding:
            second = measured
        # Where the loss is linear, a row still needs some curvature to give a direction. A line search sets the length.
        floor = np.abs(slopes[:, 0]).min(axis=1) / (MAX_NEWTON_STEP * max(size, self._unit))
        return RowWeights(np.fmax(second, floor)[None])

    # What particular quadratic methods ask for

    def tracker(self, exact: bool) -> Tracker:
        is_rounded = self._can_round and not exact
        return classes.RoundedTracker(self, self.design, self.likelihood) if is_rounded else classes.ExactTracker(self)

    def tracker_cost(self, coordinates: Ints) -> float:
        if self._can_round:
            return classes.rounded_move_cost(self.n_rows, len(self.layout.columns_of(coordinates)), self.n_outputs)
        return sum(self.pass_cost(coordinates))

    @cached_property
    def _can_round(self) -> bool:
        is_suited = self.design.is_dense and self.likelihood.kernel is not None
        return is_suited and can_spare(2 * self.n_rows * self.design.n_columns)

    def class_blocks(
        self, coordinates: Ints, beta: Floats, columns: list[Ints], exact: bool
    ) -> Callable[[int], Floats]:
        self.route.hessians += 1
        weights = self.curvature(coordinates, beta).weights
        assert weights.coupling is not None
        variances = np.maximum(weights.diagonal - weights.coupling**2, 0)
        return classes.estimate_blocks(self.design, variances, self._column_rms, columns, exact)

    def class_blocks_cost(self, coordinates: Ints, columns: Ints, sizes: Ints) -> float:
        return self.pass_cost(coordinates).per_point + classes.estimation_cost(self.design, columns, sizes)

    @cached_property
    def factor_of(self) -> Ints:
        factors = np.full(self.design.n_columns, -1)
        for factor, columns in enumerate(self.design.factors()):
            factors[columns] = factor
        return factors[self.layout.column]

    def dense_columns(self, coordinates: Ints) -> Floats:
        return self.design.dense_tile(self.layout.column[coordinates], 0, np.ones(self.n_rows)).T

    def level_trend(self, coordinates: Ints, beta: Floats, levels: Ints) -> LevelTrend:
        if self.quadratic:
            return LevelTrend(np.zeros(len(levels)), np.zeros(len(levels)), 0.0)
        eta = self.predictor(coordinates, beta[:, None])
        columns = self.layout.column[levels]
        step = TREND_STEP * self._unit
        below, above = (self.likelihood.curvature(eta[:, :, 0] + move).magnitude for move in (-step, step))
        growth = np.log(above / below) / (2 * step) if 0 < below < np.inf and 0 < above < np.inf else 0.0
        self.likelihood.evaluate(eta, self.design.all_rows)
        residuals = eta[:, 0]
        centred = self.design.transposed_times(columns, residuals)[:, 0]
        uncentred = centred - self.design.shift(columns) * residuals.sum()
        return LevelTrend(uncentred, growth * self.design.multiplier[columns], growth)

    def stored_columns(self, coordinates: Ints) -> StoredColumns:
        is_slope = self.layout.column[coordinates] > 0
        columns, which = self.layout.column[coordinates[is_slope]], np.arange(np.count_nonzero(is_slope))
        if self.n_outputs > 1:
            columns, cells = self.layout.tabulate(coordinates[is_slope])
            which = cells // self.n_outputs
        csc = self.design.compressed_columns(columns)
        stored, factor, shift = np.zeros(len(coordinates), np.int64), *np.zeros((2, len(coordinates)))
        stored[is_slope] = csc.stored[which]
        factor[is_slope] = csc.multiplier[which]
        shift[is_slope] = csc.shift[which]
        return StoredColumns(csc.values, csc.rows, csc.starts, stored, self.layout.output[coordinates], factor, shift)

    # The null model, and separation

    def scales(self, intercepts: Floats) -> NullScales:
        return null_scales(*self.null_sums(intercepts), intercepts, self.quadratic, self._unit)

    def null_sums(self, intercepts: Floats) -> tuple[float, float]:
        """Return the weighted sums of the rows' squared residuals and of their curvature, with only intercepts."""
        eta = np.empty((self.n_rows, self.n_outputs))
        eta[:] = intercepts
        curvature = self.likelihood.curvature(eta).magnitude
        self.likelihood.evaluate(eta[:, :, None], self.design.all_rows)
        return float(np.vdot(eta, eta / self.likelihood.outcome.weights[:, None])) / self.n_outputs, curvature

    def separable_below(self) -> float:
        return self.likelihood.separable_below()

    def separation_constraints(self, coordinates: Ints, direction: Floats) -> Floats:
        # The loss never rises along a direction only if it moves some entries of η at least as far as some others.
        move = self.predictor(coordinates, direction[:, None])[:, :, 0]
        ahead, behind = self.likelihood.separation_pairs(move)
        entries = np.append(move.ravel(), 0.0)
        violated = choose_violated(entries[ahead] - entries[behind])
        if not len(violated):
            return np.empty((0, len(coordinates)))
        return self._jacobian(coordinates, ahead[violated]) - self._jacobian(coordinates, behind[violated])

    def _jacobian(self, coordinates: Ints, entries: Ints) -> Floats:
        """Return the derivatives (entries, coordinates) of some entries of the flattened η. Entry −1 is a constant."""
        columns, cells = self.layout.tabulate(coordinates)
        rows, outputs = np.divmod(entries, self.n_outputs)
        values = np.zeros((len(columns), len(entries)))
        for tile in self.design.tiles(len(entries)):
            inside = np.flatnonzero((rows >= tile.start) & (rows < tile.stop))
            if len(inside):
                selector = np.zeros((tile.stop - tile.start, len(entries)))
                selector[rows[inside] - tile.start, inside] = 1
                self.design.add_transposed(columns, selector, tile, values)
        return np.where(self.layout.output[coordinates] == outputs[:, None], values[cells // self.n_outputs].T, 0.0)

    # Costs

    @cached_property
    def data_bytes(self) -> float:
        design = self.design
        entries = design.read_cost(np.arange(design.n_columns)) / design.entry_cost
        return entries * (BYTES_PER_ROUNDED_BYTE * self.rounded_entry_bytes or SPARSE_ENTRY_BYTES)

    def n_entries(self, coordinates: Ints) -> float:
        return self.design.read_cost(self.layout.column[coordinates]) / self.design.entry_cost

    def pass_cost(self, coordinates: Ints) -> PassCost:
        product = self.design.product_cost(self.layout.columns_of(coordinates))
        unused_lanes = native.LANES / 2 * self.n_rows * self.likelihood.row_cost  # On average half a register is idle.
        exceeds_cache = self.design.is_dense and product > self.design.entry_cost * CACHED_ENTRIES
        points = cost_model.POINTS_PER_FETCH if exceeds_cache else cost_model.POINTS_PER_READ
        return PassCost(points * product + unused_lanes, point_cost(self.likelihood, self.n_outputs, product))

    def hessian_cost(self, coordinates: Ints) -> float:
        columns = self.layout.columns_of(coordinates)
        if self.n_outputs == 1 or not np.ptp(self.layout.output[coordinates] if len(coordinates) else [0]):
            return self.design.gram_cost(columns) * (2 if self.rows_interact else 1)
        if self.coupled:
            return min(coupled_costs(self.design, self.layout, coordinates))
        return self.design.gram_cost(columns) + cost_model.ASSEMBLED_ENTRY * len(coordinates) ** 2


def choose_violated(margins: Floats) -> Ints:
    """Choose some of the constraints with negative margins: the worst distinct ones, and an even sample of all.

    Equal margins often come from equal rows, which would add nothing. The sample covers the case in which they do not.
    """
    violated = np.flatnonzero(margins < 0)
    distinct = violated[np.unique(margins[violated], return_index=True)[1]]
    half = MAX_CONSTRAINTS // 2
    return np.union1d(distinct[:half], violated[:: len(violated) // half + 1])
