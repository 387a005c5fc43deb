# The contents of each module `_native_<variant>`.

from collections.abc import Callable

from lambdapath._support.types import Array, Floats, Ints, Mask, Survey
from lambdapath.solver import rounds
from lambdapath.solver.costs import PoolCost
from lambdapath.solver.interfaces import LevelTrend, StoredColumns
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic import Quadratic
from lambdapath.solver.quadratic.method import Models

Checkpoint = Callable[[], None]

# native/products

class Standardizing:
    def __init__(self, centre: Floats, multiplier: Floats) -> None: ...

class Forward:
    def write_rows(self, first: int, eta: Floats) -> None: ...

class Backward:
    def add_rows(self, first: int, r: Floats) -> None: ...
    def finish(self) -> None: ...

class Products:
    def forward(self, columns: Ints, beta: Floats) -> Forward: ...
    def backward(self, columns: Ints, out: Floats) -> Backward: ...
    def product(self, columns: Ints, beta: Floats, first: int, eta: Floats) -> None: ...
    def add_transposed(self, columns: Ints, r: Floats, first: int, out: Floats) -> None: ...

class GramSide:
    def __init__(self, columns: Ints, sums: Floats) -> None: ...

def centre_products(
    map: Standardizing, total_weight: float, left: GramSide, right: GramSide, products: Floats
) -> None: ...
def add_outer(left: Floats, right: Floats, out: Floats) -> None: ...
def add_transpose(square: Floats) -> None: ...
def mirror_lower(square: Floats) -> None: ...

EXACT_HEIGHT: int
LINE_LENGTH: float
ROUNDED_AT_ONCE: int
ROUNDED_HEIGHT: int
SHORT_LANES: int

class RoundedLines:
    def __init__(self, integers: Array, steps: Floats) -> None: ...
    def add_product(self, r: Floats, out: Floats) -> None: ...

class Dense(Products):
    column_major: bool
    def __init__(self, values: Array, rows: Ints, source: Ints, map: Standardizing) -> None: ...
    def reads_in_place(self, columns: Ints) -> bool: ...
    def copy_tile(self, columns: Ints, first: int, scale: Floats, out: Floats) -> None: ...
    def summarize(self, columns: Ints, weights: Floats, pivot: int, out: Floats) -> None: ...
    def add_gram(
        self, columns: Ints, first: int, scale: Floats, extra: Floats, top: int, out: Floats, checkpoint: Checkpoint
    ) -> None: ...
    def add_rounded_gram(
        self, columns: Ints, first: int, scale: Floats, out: Floats, checkpoint: Checkpoint
    ) -> None: ...
    def round_columns(self, columns: Ints, first: int, n_rows: int, out: RoundedLines) -> None: ...

class SparseArray:
    def __init__(
        self, values: Floats, places: Array, starts: Array, by_row: bool, n_rows: int, n_columns: int
    ) -> None: ...
    def power_sums(self, weights: Floats, pivots: Floats, out: Floats) -> None: ...
    def take_rows(self, positions: Array, values: Floats, places: Array, starts: Ints) -> int: ...
    def find_factors(self, most: int, opens: Mask, indicator: Mask) -> bool: ...
    def write_table(self, part: Ints, level: Ints, codes: Array, numbers: Floats) -> None: ...

class Sparse(Products):
    def __init__(self, array: SparseArray, source: Ints, map: Standardizing) -> None: ...
    def add_stored_gram(self, columns: Ints, weights: Floats, out: Floats, checkpoint: Checkpoint) -> None: ...
    def add_stored_cross(
        self, left: Ints, right: Ints, weights: Floats, out: Floats, checkpoint: Checkpoint
    ) -> None: ...

class Codes:
    def __init__(self, values: Array, rows: Ints, n_codes: int) -> None: ...
    def count(self, out: Ints) -> None: ...
    def weigh(self, weights: Floats, out: Floats) -> None: ...

class DesignFactor:
    def __init__(self, codes: Codes, level_of_slot: Ints, column_of_level: Ints) -> None: ...

class Levels:
    n_bundles: int
    def add_gram(self, columns: Ints, weights: Floats, out: Floats, checkpoint: Checkpoint) -> None: ...
    def add_cross(self, left: Ints, right: Ints, weights: Floats, out: Floats, checkpoint: Checkpoint) -> None: ...
    def list_rows(self, columns: Ints, starts: Ints, rows: Array) -> None: ...

class Table(Products):
    levels: Levels
    def __init__(
        self, numbers: Dense, number_of_column: Ints, factors: list[DesignFactor], map: Standardizing
    ) -> None: ...

# native/losses

LANES: int

def aligned_table(rows: int, width: int, /) -> Floats: ...
def exponentiate(x: Floats) -> None: ...

class RowLoss:
    def evaluate(self, first: int, eta: Floats) -> Floats: ...

class SquaredLoss(RowLoss):
    def __init__(self, y: Floats, weights: Floats) -> None: ...

class LogisticLoss(RowLoss):
    def __init__(self, y: Floats, weights: Floats) -> None: ...

class PoissonLoss(RowLoss):
    def __init__(self, y: Floats, log_y: Floats, weights: Floats) -> None: ...

class GammaLoss(RowLoss):
    def __init__(self, log_y: Floats, weights: Floats) -> None: ...

class SoftmaxLoss(RowLoss):
    def __init__(self, classes: Ints, n_classes: int, weights: Floats) -> None: ...

class Pass:
    def __init__(
        self, design: Products, loss: RowLoss, offset: Floats | None, columns: Ints, places: Ints | None
    ) -> None: ...
    def evaluate(self, beta: Floats, first: int, end: int, checkpoint: Checkpoint) -> tuple[Floats, Floats]: ...

class Network:
    def __init__(self, tails: Ints, heads: Ints, shares: Floats, terms: Ints, n_nodes: int) -> None: ...
    def spread_maximum(self, table: Floats) -> None: ...
    def spread_sum(self, gains: Floats, backwards: bool, table: Floats) -> None: ...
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

def concordant_weight(rows: Ints, changes: Ints, ranks: Ints, weights: Floats) -> float: ...

# native/quadratic

LAMBDA: int
LOSS: int
PENALTY: int
KKT: int
WORKING_KKT: int
ROUNDS: int
KKT_BEFORE: int
CHANGE: int
N_FACTS: int
BATCH_SIZE: int

class Terms:
    grouped: bool
    def __init__(
        self,
        *,
        l1: Floats,
        l2: Floats,
        lower: Floats,
        upper: Floats,
        group: Ints,
        slope_l1: Floats,
        slope_l2: Floats,
        floor: Floats,
        ceiling: Floats,
        rounding: Floats,
    ) -> None: ...
    def take(self, places: Ints) -> Terms: ...
    def assess(self, facts: Floats, beta: Floats, gradient: Floats, working: Mask, violations: Floats) -> None: ...
    def may_enter(self, lambdas: Floats, gradient: Survey, out: Mask) -> None: ...
    def entry_lambdas(self, gradient: Floats, out: Floats) -> None: ...

class ActiveSet: ...

class FormedQuadratic:
    def __init__(self, state: ActiveSet, hessian: Floats, terms: Terms, rank: Ints) -> None: ...
    def minimize(self, models: Models, checkpoint: Checkpoint) -> Floats: ...

class Arrow:
    def __init__(
        self,
        *,
        terms: Terms,
        level_places: Ints,
        other_places: Ints,
        diagonal: Floats,
        border: Floats,
        corner: Floats,
        shift: Floats,
        trend: LevelTrend,
    ) -> None: ...
    def minimize(self, models: Models, out: Floats, checkpoint: Callable[[], None]) -> None: ...

class LowRank:
    def __init__(self, terms: Terms, columns: Floats) -> None: ...
    def minimize(self, models: Models, out: Floats, checkpoint: Callable[[], None]) -> None: ...

class Band:
    def __init__(self, columns: StoredColumns, weights: Floats, centred: bool) -> None: ...
    @staticmethod
    def suits(columns: StoredColumns) -> bool: ...
    def minimize(self, terms: Terms, models: Models, out: Floats, checkpoint: Callable[[], None]) -> int: ...

class Effort:
    sweeps: int
    unfinished: list[int]

class _Form:
    def minimize(
        self,
        terms: Terms,
        models: Models,
        first: int,
        count: int,
        most_sweeps: int,
        out: Floats,
        checkpoint: Callable[[], None],
    ) -> Effort: ...

class GramForm(_Form):
    def __init__(self, hessian: Floats, terms: Terms) -> None: ...

class DenseForm(_Form):
    def extend(self, more: Floats, terms: Terms) -> None: ...

class SparseForm(_Form):
    trusted_move: float
    def __init__(self, columns: StoredColumns, n_rows: int, n_outputs: int, coupled: bool, centred: bool) -> None: ...
    def weigh(self, weights: list[Floats], terms: Terms) -> None: ...

# native/rounds

MAX_ROUNDS: int
MEMORY: int
TIE: float

def forecast_reach(earlier: float, last: float, lam: float) -> float: ...
def list_nonzero_rows(table: Floats, out: Ints) -> int: ...

class Host:
    def __init__(self, rounds: rounds.Rounds, quadratic: Quadratic) -> None: ...

class WorkingSet:
    @property
    def coordinates(self) -> Ints: ...
    def keep(self, wanted: Mask) -> None: ...

class Pacing:
    hopeless_loss: float

class Rounds:
    working: WorkingSet
    pacing: Pacing
    n_left: int
    def __init__(self, tol: float, max_rounds: int, quadratic: bool, noise: float) -> None: ...
    def begin(
        self,
        host: Host,
        lambdas: Floats,
        pool: Ints,
        start: Points,
        n_open: int,
        terms: Terms,
        compiled_pass: Pass | None,
        cost: PoolCost,
    ) -> None: ...
    def advance(self, host: Host, least_work: float, checkpoint: Checkpoint) -> tuple[Floats, Floats, Floats]: ...
