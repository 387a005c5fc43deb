# Type stubs for the compiled kernels, which every module `_native_<variant>` exports. The bindings are in
# native/bindings/module.cpp, and each kernel is documented in its header, in the folder that is named below.

from collections.abc import Callable

from lambdapath._support.types import Array, Floats, Ints, Mask, ScreeningBound
from lambdapath.solver import newton
from lambdapath.solver.interfaces import LevelTrend, StoredColumns
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic import QuadraticSolver
from lambdapath.solver.quadratic.method import QuadraticModels

InterruptCallback = Callable[[], None]

# native/products

class ColumnTransform:
    def __init__(self, centre: Floats, multiplier: Floats) -> None: ...

class ForwardProduct:
    def write_rows(self, first: int, eta: Floats) -> None: ...

class BackwardProduct:
    def add_rows(self, first: int, r: Floats) -> None: ...
    def finish(self) -> None: ...

class DesignProducts:
    def forward(self, columns: Ints, beta: Floats) -> ForwardProduct: ...
    def backward(self, columns: Ints, out: Floats) -> BackwardProduct: ...
    def product(self, columns: Ints, beta: Floats, first: int, eta: Floats) -> None: ...
    def add_transposed(self, columns: Ints, r: Floats, first: int, out: Floats) -> None: ...

class GramSide:
    def __init__(self, columns: Ints, sums: Floats) -> None: ...

def centre_products(
    transform: ColumnTransform, total_weight: float, left: GramSide, right: GramSide, products: Floats
) -> None: ...
def add_outer(left: Floats, right: Floats, out: Floats) -> None: ...
def piecewise_values(bins: Ints, distances: Floats, table: Floats, out: Floats) -> None: ...
def cell_effects(grid: Floats, n_cells: int, cumulative: bool, centre: Floats) -> None: ...
def column_sums(grid: Floats, n_cells: int, cumulative: bool, inside: Floats, outside: Floats) -> None: ...
def add_transpose(square: Floats) -> None: ...
def mirror_lower(square: Floats) -> None: ...
def matmul(left: Floats, right: Floats) -> Floats: ...
def copy_submatrix(matrix: Floats, rows: Ints, columns: Ints, out: Floats) -> None: ...
def write_border(border: Floats, square: Floats) -> None: ...
def probe_vector(count: int) -> Floats: ...

TILE_ENTRIES: int
MIN_TILE_ROWS: int
CACHED_ENTRIES: int
GRAM_PANEL_ROWS: int
QUANTIZED_NORM: float
GRAM_BLOCK_COLUMNS: int
QUANTIZED_PANEL_ROWS: int
INT16_LANES: int

class QuantizedColumns:
    def __init__(self, integers: Array, steps: Floats) -> None: ...
    def add_product(self, r: Floats, out: Floats) -> None: ...

class DenseProducts(DesignProducts):
    column_major: bool
    def __init__(self, values: Array, rows: Ints, source: Ints, transform: ColumnTransform) -> None: ...
    def reads_in_place(self, columns: Ints) -> bool: ...
    def copy_tile(self, columns: Ints, first: int, scale: Floats, out: Floats) -> None: ...
    def summarize(self, columns: Ints, weights: Floats, probe: Floats, pivot: int, out: Floats) -> None: ...
    def add_gram(
        self,
        columns: Ints,
        first: int,
        scale: Floats,
        extra: Floats,
        top: int,
        out: Floats,
        check_interrupt: InterruptCallback,
    ) -> None: ...
    def add_quantized_gram(
        self, columns: Ints, first: int, scale: Floats, out: Floats, check_interrupt: InterruptCallback
    ) -> None: ...
    def quantize_columns(self, columns: Ints, first: int, n_rows: int, out: QuantizedColumns) -> None: ...

class SparseArray:
    def __init__(
        self, values: Floats, indices: Array, indptr: Array, by_row: bool, n_rows: int, n_columns: int
    ) -> None: ...
    def power_sums(self, weights: Floats, pivots: Floats, out: Floats) -> None: ...
    def take_rows(self, positions: Array, values: Floats, indices: Array, indptr: Ints) -> int: ...
    def find_factors(self, max_parts: int, is_first: Mask, indicator: Mask) -> bool: ...
    def write_table(self, part: Ints, level: Ints, codes: Array, numbers: Floats) -> None: ...

class SparseProducts(DesignProducts):
    def __init__(self, array: SparseArray, source: Ints, transform: ColumnTransform) -> None: ...
    def add_stored_gram(
        self, columns: Ints, weights: Floats, out: Floats, check_interrupt: InterruptCallback
    ) -> None: ...
    def add_stored_cross(
        self, left: Ints, right: Ints, weights: Floats, out: Floats, check_interrupt: InterruptCallback
    ) -> None: ...

class FactorCodes:
    def __init__(self, values: Array, rows: Ints, n_codes: int) -> None: ...
    def count(self, out: Ints) -> None: ...
    def sum_weights(self, weights: Floats, out: Floats) -> None: ...

class DesignFactor:
    def __init__(self, codes: FactorCodes, level_of_slot: Ints, column_of_level: Ints) -> None: ...

class FactorLevels:
    n_bundles: int
    def add_gram(self, columns: Ints, weights: Floats, out: Floats, check_interrupt: InterruptCallback) -> None: ...
    def add_cross(
        self, left: Ints, right: Ints, weights: Floats, out: Floats, check_interrupt: InterruptCallback
    ) -> None: ...
    def list_rows(self, columns: Ints, starts: Ints, rows: Array) -> None: ...

class TableProducts(DesignProducts):
    levels: FactorLevels
    def __init__(
        self, numbers: DenseProducts, number_of_column: Ints, factors: list[DesignFactor], transform: ColumnTransform
    ) -> None: ...

GENOTYPE_ROUNDING: float

class GenotypeProducts(DesignProducts):
    def __init__(
        self, blocks: list[Array], people: Ints, variants: Ints, fills: Floats, transform: ColumnTransform
    ) -> None: ...
    def multiply(
        self, columns: Ints, beta: Floats, first: int, end: int, eta: Floats, check_interrupt: InterruptCallback
    ) -> None: ...
    def multiply_transposed(
        self, columns: Ints, r: Floats, out: Floats, check_interrupt: InterruptCallback
    ) -> None: ...
    def tally(
        self,
        columns: Ints,
        flipped: Mask,
        r: Floats,
        one: Floats,
        two: Floats,
        exact: bool,
        called: Floats,
        missing: Floats,
        check_interrupt: InterruptCallback,
    ) -> None: ...
    def copy_codes(self, columns: Ints, out: Array, check_interrupt: InterruptCallback) -> None: ...
    def unpack(self, columns: Ints, first: int, scale: Floats, out: Floats) -> None: ...

# native/losses

LANES: int

def aligned_matrix(rows: int, width: int, /) -> Floats: ...
def exponentiate(x: Floats) -> None: ...

class CompiledLoss:
    def evaluate(self, first: int, eta: Floats) -> Floats: ...

class SingleOutputLoss(CompiledLoss):
    def to_curvatures(self, first: int, eta: Floats) -> None: ...

class SquaredLoss(CompiledLoss):
    def __init__(self, y: Floats, weights: Floats) -> None: ...

class LogisticLoss(SingleOutputLoss):
    def __init__(self, y: Floats, weights: Floats) -> None: ...

class PoissonLoss(SingleOutputLoss):
    def __init__(self, y: Floats, log_y: Floats, weights: Floats) -> None: ...

class GammaLoss(SingleOutputLoss):
    def __init__(self, log_y: Floats, weights: Floats) -> None: ...

class TweedieLoss(SingleOutputLoss):
    def __init__(self, y: Floats, minima: Floats, power: float, weights: Floats) -> None: ...

class SoftplusLoss(SingleOutputLoss):
    def __init__(
        self,
        centres: Floats,
        rising: Floats,
        falling: Floats,
        minima: Floats,
        width: float,
        floor: float,
        weights: Floats,
    ) -> None: ...

class HuberLoss(SingleOutputLoss):
    def __init__(self, y: Floats, threshold: float, floor: float, weights: Floats) -> None: ...

class SoftmaxLoss(CompiledLoss):
    def __init__(self, classes: Ints, n_classes: int, weights: Floats) -> None: ...

class CompiledPass:
    def __init__(
        self, design: DesignProducts, loss: CompiledLoss, offset: Floats | None, columns: Ints, indices: Ints | None
    ) -> None: ...
    def evaluate(
        self, beta: Floats, first: int, end: int, check_interrupt: InterruptCallback
    ) -> tuple[Floats, Floats]: ...

class RoundedPass:
    def __init__(self, loss: CompiledLoss, eta: Floats, residuals: Floats) -> None: ...
    @property
    def n_tiles(self) -> int: ...
    def append(self, columns: Floats) -> None: ...
    def move(
        self, listed: Ints, step: Floats, first: int, end: int, out: Floats, check_interrupt: InterruptCallback
    ) -> float: ...

class RiskSetGraph:
    def __init__(self, tails: Ints, heads: Ints, shares: Floats, terms: Ints, n_nodes: int) -> None: ...
    def propagate_max(self, matrix: Floats) -> None: ...
    def propagate_sum(self, gains: Floats, backwards: bool, matrix: Floats) -> None: ...
    def partial_likelihood(
        self,
        weights: Floats,
        events: Floats,
        term_weights: Floats,
        level: float,
        eta: Floats,
        sums: Floats,
        loss: Floats,
    ) -> None: ...

class OrdinalRows:
    def __init__(self, order: Ints, starts: Ints, weights: Floats) -> None: ...
    def profile_thresholds(
        self, eta: Floats, first_point: int, end_point: int, thresholds: Floats, loss: Floats | None
    ) -> None: ...

def concordant_weight(rows: Ints, changes: Ints, ranks: Ints, weights: Floats) -> float: ...

# native/quadratic

LAMBDA: int
LOSS: int
PENALTY: int
KKT: int
WORKING_KKT: int
ITERATIONS: int
KKT_BEFORE: int
CHANGE: int
N_STATISTICS: int
BATCH_SIZE: int

class CompiledPenalty:
    grouped: bool
    def __init__(
        self,
        *,
        l1: Floats,
        l2: Floats,
        member_l1: Floats,
        lower: Floats,
        upper: Floats,
        group: Ints,
        slope_l1: Floats,
        slope_l2: Floats,
        floor: Floats,
        ceiling: Floats,
        rounding: Floats,
    ) -> None: ...
    def take(self, indices: Ints) -> CompiledPenalty: ...
    def assess(self, statistics: Floats, beta: Floats, gradient: Floats, working: Mask, violations: Floats) -> None: ...
    def assess_tapered(
        self,
        start: float,
        end: float,
        statistics: Floats,
        beta: Floats,
        gradient: Floats,
        working: Mask,
        violations: Floats,
    ) -> None: ...
    def set_taper(self, start: float, end: float) -> None: ...
    def tangent(self, beta: Floats) -> CompiledPenalty: ...
    def confine(self, limits: Floats) -> None: ...
    def descent(self, lam: float, beta: Floats, gradient: Floats, out: Floats) -> float: ...
    def may_enter(self, lambdas: Floats, gradient: ScreeningBound, out: Mask) -> None: ...
    def entry_lambdas(self, gradient: Floats, out: Floats) -> None: ...

class ActiveSetState:
    def set_norms(self, norms: Floats) -> None: ...

class PartialCholesky:
    def __init__(self, matrix: Floats, order: Ints, count: int, threads: int, is_rounded: bool) -> None: ...
    @property
    def count(self) -> int: ...
    def eliminate(self, positions: Ints, min_pivots: Floats, check_interrupt: InterruptCallback) -> bool: ...
    def restore(self, positions: Ints, check_interrupt: InterruptCallback) -> None: ...
    def reduce(self, vectors: Floats) -> None: ...
    def back_substitute(self, vectors: Floats) -> None: ...

class ActiveSetSolver:
    def __init__(
        self, state: ActiveSetState, hessian: Floats, penalty: CompiledPenalty, rank: Ints, threads: int
    ) -> None: ...
    def minimize(self, models: QuadraticModels, check_interrupt: InterruptCallback) -> Floats: ...

class ClassMetric:
    def __init__(self, penalty: CompiledPenalty, starts: Ints, n_shared: int, lam: float) -> None: ...
    def set_block(self, k: int, block: Floats, beta: Floats, check_interrupt: InterruptCallback) -> None: ...
    def step(
        self,
        lam: float,
        tolerance: float,
        scale: float,
        centre: Floats,
        gradient: Floats,
        movable: Mask,
        threads: int,
        check_interrupt: InterruptCallback,
    ) -> Floats: ...

class ArrowheadSolver:
    def __init__(
        self,
        *,
        penalty: CompiledPenalty,
        level_indices: Ints,
        other_indices: Ints,
        diagonal: Floats,
        border: Floats,
        corner: Floats,
        shift: Floats,
        trend: LevelTrend,
    ) -> None: ...
    def minimize(self, models: QuadraticModels, out: Floats, check_interrupt: InterruptCallback) -> None: ...

class LowRankSolver:
    def __init__(self, penalty: CompiledPenalty, columns: Floats) -> None: ...
    def minimize(self, models: QuadraticModels, out: Floats, check_interrupt: InterruptCallback) -> None: ...

class BandedSolver:
    def __init__(self, columns: StoredColumns, weights: Floats, centred: bool) -> None: ...
    @staticmethod
    def suits(columns: StoredColumns) -> bool: ...
    def minimize(
        self, penalty: CompiledPenalty, models: QuadraticModels, out: Floats, check_interrupt: InterruptCallback
    ) -> int: ...

class DescentResult:
    sweeps: int
    unfinished: list[int]

class _Operator:
    is_approximate: bool
    def minimize(
        self,
        penalty: CompiledPenalty,
        models: QuadraticModels,
        first: int,
        count: int,
        max_sweeps: int,
        out: Floats,
        check_interrupt: InterruptCallback,
    ) -> DescentResult: ...

class GramOperator(_Operator):
    def __init__(self, hessian: Floats, penalty: CompiledPenalty) -> None: ...

class DenseOperator(_Operator):
    n_threads: int
    def __init__(self, n_rows: int) -> None: ...
    def append(self, new_columns: Floats) -> None: ...
    def keep(self, positions: Ints) -> None: ...
    def predictor(self, beta: Floats) -> Floats: ...
    def set_weights(self, weights: Floats) -> None: ...

class SparseOperator(_Operator):
    n_threads: int
    trust_radius: float
    def __init__(self, n_rows: int, n_outputs: int, coupled: bool, centred: bool) -> None: ...
    def append(self, columns: StoredColumns, column: Ints, factor: Ints) -> None: ...
    def set_weights(self, weights: Floats) -> None: ...

# native/newton

MAX_ITERATIONS: int
HISTORY_LENGTH: int
TIE_TOLERANCE: float

def extrapolation_factor(earlier: float, last: float, lam: float) -> float: ...
def nonzero_rows(matrix: Floats) -> Ints: ...

class NewtonCallbacks:
    def __init__(self, owner: newton.ProximalNewton, quadratic: QuadraticSolver) -> None: ...

class WorkingSet:
    @property
    def coordinates(self) -> Ints: ...
    def keep(self, wanted: Mask) -> None: ...

class IterationControl:
    separation_loss: float

class NewtonLoop:
    working: WorkingSet
    control: IterationControl
    n_remaining: int
    n_iterations: int
    n_passes: int
    def __init__(self, tol: float, max_iterations: int, quadratic: bool, noise: float) -> None: ...
    def begin(
        self,
        callbacks: NewtonCallbacks,
        lambdas: Floats,
        strong_set: Ints,
        start: Points,
        n_pending: int,
        penalty: CompiledPenalty,
        compiled_pass: CompiledPass | None,
        cost: newton.StrongSetCost,
    ) -> None: ...
    def advance(
        self, callbacks: NewtonCallbacks, min_work: float, check_interrupt: InterruptCallback
    ) -> tuple[Ints, Floats, Floats, Floats]: ...
    def finish(
        self, callbacks: NewtonCallbacks, check_interrupt: InterruptCallback
    ) -> tuple[Floats, Floats, Floats]: ...
