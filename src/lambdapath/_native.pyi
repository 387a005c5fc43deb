# The contents of each module `_native_<variant>`.

from collections.abc import Callable

from lambdapath._support.types import Array, Floats, Ints, Mask

class _Products:
    def product(self, columns: Ints, beta: Floats, first: int, eta: Floats) -> None: ...
    def add_transposed(self, columns: Ints, r: Floats, first: int, out: Floats) -> None: ...

class Dense(_Products):
    column_major: bool
    def __init__(self, x: Array, rows: Ints, source: Ints, centre: Floats, factor: Floats) -> None: ...
    def copy_tile(self, columns: Ints, first: int, scale: Floats, out: Floats) -> None: ...
    def power_sums(self, columns: Ints, weights: Floats, out: Floats) -> None: ...

class Sparse(_Products):
    def __init__(
        self,
        values: Floats,
        places: Array,
        starts: Ints,
        by_row: bool,
        n_columns: int,
        source: Ints,
        centre: Floats,
        factor: Floats,
    ) -> None: ...
    def add_gram(self, left: Ints, right: Ints, half: bool, first: int, weights: Floats, out: Floats) -> None: ...
    def power_sums(self, weights: Floats, about: Floats, out: Floats) -> None: ...
    def find_rivals(self, n_rows: int, rival: Ints, indicator: Mask) -> None: ...
    def write_codes(self, place: Ints, step: Ints, codes: Array, dense: Floats) -> None: ...

class Factors(_Products):
    def __init__(
        self,
        codes: Array,
        bundles: Array,
        combinations: Ints,
        dense: Floats,
        n_levels: int,
        source: Ints,
        centre: Floats,
        factor: Floats,
    ) -> None: ...
    def add_pairs(self, left: Ints, right: Ints, half: bool, first: int, weights: Floats, out: Floats) -> None: ...

class ActiveSet:
    def walk(
        self,
        hessian: Floats,
        table: Floats,
        priority: Ints,
        lambdas: Floats,
        anchors: Floats,
        gradients: Floats,
        starts: Floats,
        fresh: int,
        tolerances: Floats,
        out: Floats,
        checkpoint: Callable[[], None],
    ) -> None: ...

class _Descent:
    def descend(
        self,
        table: Floats,
        lam: float,
        tolerance: float,
        anchor: Floats,
        gradient: Floats,
        beta: Floats,
        most_sweeps: int,
        checkpoint: Callable[[], None],
    ) -> int: ...

class ExplicitDescent(_Descent):
    def __init__(self, hessian: Floats, table: Floats) -> None: ...

class DenseDescent(_Descent):
    def extend(self, columns: Floats, table: Floats) -> None: ...

class ImplicitDescent(_Descent):
    def __init__(
        self,
        values: Floats,
        places: Array,
        starts: Ints,
        column: Ints,
        output: Ints,
        factor: Floats,
        weight: Floats,
        coupling: Floats,
        low_rank: Floats,
        table: Floats,
    ) -> None: ...

LANES: int
GRAM_BLOCK: int
GRAM_RIVALS_BLAS: bool
LINE_LENGTH: float
LINE_LANES: int

def aligned_table(rows: int, width: int, /) -> Floats: ...
def add_gram(x: Dense, columns: Ints, first: int, scale: Floats, extra: Floats, blocks: Floats) -> None: ...
def unpack_gram(blocks: Floats, out: Floats) -> None: ...
def round_lines(x: Dense, columns: Ints, first: int, scale: Floats, lines: Array, steps: Floats) -> None: ...
def add_rounded(
    left: Array, left_steps: Floats, right: Array, right_steps: Floats, half: bool, out: Floats
) -> None: ...
def exponentiate(x: Floats) -> None: ...
def squared_error(y: Floats, weights: Floats, eta: Floats, loss: Floats) -> None: ...
def logistic(y: Floats, weights: Floats, eta: Floats, loss: Floats) -> None: ...
def softmax(classes: Ints, weights: Floats, eta: Floats, loss: Floats) -> None: ...
def poisson(y: Floats, log_y: Floats, weights: Floats, eta: Floats, loss: Floats) -> None: ...
def spread_maximum(tails: Ints, heads: Ints, table: Floats) -> None: ...
def spread_sum(tails: Ints, heads: Ints, gains: Floats, backwards: bool, table: Floats) -> None: ...
def concordant_weight(rows: Ints, changes: Ints, ranks: Ints, weights: Floats) -> float: ...
def fill_window(trail: Floats, visited: int, lambdas: Floats, window: Floats) -> None: ...
def extrapolate(trail: Floats, fresh: int, points: Floats) -> None: ...
def compare(before: Floats, after: Floats, visited: int, noise: float, tol: float) -> tuple[int, float]: ...
def may_enter(table: Floats, lambdas: Floats, gradient: Floats, sizes: Floats, blur: Floats, out: Mask) -> None: ...
def assess(
    table: Floats, lambdas: Floats, beta: Floats, gradient: Floats, working: Mask, by_point: Floats, by_term: Floats
) -> None: ...
def entry_lambdas(table: Floats, gradient: Floats, out: Floats) -> None: ...
