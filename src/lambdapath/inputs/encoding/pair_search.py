"""Finding the interactions that an additive fit lacks, from the gradient and the curvature of its loss in each row.

Pairs are screened by the residuals in their two-way tables, as in FAST (Lou, Caruana, Gehrke and Hooker, 2013). The
tests that follow, and the greedy removal of what each chosen pair explains, are our own.
"""

import heapq

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints
from lambdapath.designs import CodedFactor, TableMatrix
from lambdapath.inputs.encoding.basis import FactorBasis, TrainingRows, UnivariateBasis
from lambdapath.inputs.encoding.interactions import InteractionBasis
from lambdapath.inputs.encoding.pair_tests import TIE_DIGITS, BinnedVariable, PairTest, ratio
from lambdapath.inputs.values import Values

MAX_VARIABLES = 100  # Pairs are sought among this many variables,
MAX_SCREENED_CELLS = 2000  # which may have this many levels and coarse bands in all.
SCREENING_KNOTS = (2, 6)  # Every pair is screened on the coarse tables that have this many knots a side.
SHORTLIST = 20  # A round tests this many pairs.
MAX_ROUNDS = 3
MAX_PAIRS = 20
MAX_COLUMNS = 1000  # The pairs may have this many columns in all.
# The first pair must be significant at this level, after Bonferroni's correction. Each pair that is found makes more of
# them plausible, so the level for the kth is k² times this, up to MAX_P_VALUE before the correction.
FAMILYWISE_LEVEL = 0.01
MAX_P_VALUE = 0.05
MAX_CURVATURE_SHARE = 0.9  # Without this limit, rows with almost no curvature could make a cell look precise.


def find_pairs(
    bases: list[UnivariateBasis],
    named: tuple[tuple[int, int], ...],
    rows: TrainingRows,
    values: Values,
    weights: Floats,
    gradient: Floats,
    curvature: Floats,
) -> list[InteractionBasis]:
    """Return the interactions for which there is evidence, in the order in which they were found and not yet fitted.

    `bases` has the fitted basis of each variable that may take part, with the most promising first. `named` has the
    positions of the pairs that the fit has already. The gradient and the curvature are those of the loss in each row's
    η, and include the row's weight.
    """
    if not (gradient.any() and curvature.any()):
        return []
    gradient = gradient / np.linalg.norm(gradient)
    variance = _row_variances(gradient, curvature / curvature.sum(), weights / weights.sum())
    variables = [BinnedVariable(basis, rows, values, variance) for basis in _small_enough_to_screen(bases)]
    variables = [binned for binned in variables if len(binned.occupied) > 1]
    # Sorting by name settles any tie without regard to the order of X's columns.
    variables.sort(key=lambda binned: binned.basis.name)
    search = _Search(variables, named, gradient, variance)
    for _ in range(MAX_ROUNDS):
        if not search.run_round():
            break
    return search.found


def _row_variances(gradient: Floats, curvature: Floats, weights: Floats) -> Floats:
    """Return the blend of curvature and weight that best fits the squared gradient. Each of the three adds up to 1.

    For a likelihood that is the curvature. For a robust loss, whose largest gradients have none, it is the weight.
    """
    excess = curvature / weights - 1
    share = ratio(excess @ (gradient**2 - weights), excess @ (curvature - weights))
    return weights * (1 + np.clip(share, 0, MAX_CURVATURE_SHARE) * excess)


class _Search:
    """A greedy search, in which each pair that is chosen takes what it explains out of the gradient."""

    def __init__(
        self, variables: list[BinnedVariable], named: tuple[tuple[int, int], ...], gradient: Floats, variance: Floats
    ) -> None:
        self.found: list[InteractionBasis] = []
        self._variables, self._gradient, self._variance = variables, gradient, variance
        widths = np.array([binned.min_width for binned in variables])
        self._min_widths = np.outer(widths, widths)
        self._is_candidate = ~np.tri(len(variables), dtype=bool)  # the pairs that have not been chosen
        positions = [binned.basis.variable.position for binned in variables]
        for pair in named:
            self._is_candidate[np.ix_(*[np.isin(positions, pair)] * 2)] = False
        self._level = FAMILYWISE_LEVEL / max(self._is_candidate.sum(), 1)
        self._columns_left = MAX_COLUMNS

    def run_round(self) -> bool:
        """Test the most promising pairs, and keep those with evidence. Return whether another round may find more."""
        n_before = len(self.found)
        candidates = np.argwhere(self._is_candidate & (self._min_widths <= self._columns_left))
        pairs = self._shortlist(candidates).tolist()
        tests = {(j, k): PairTest(self._variables[j], self._variables[k], self._variance) for j, k in pairs}
        # A pair's gain seldom rises when another is chosen, so only the best in the queue needs testing again.
        queue = sorted((-np.inf, pair, -1) for pair in tests)
        squared = self._gradient**2
        while queue and len(self.found) < MAX_PAIRS:
            runtime.check_interrupt()
            _, pair, n_when_tested = heapq.heappop(queue)
            test, n_found = tests[pair], len(self.found)
            if n_when_tested < n_found:
                test.run(self._gradient, squared)
                if test.p_value < MAX_P_VALUE:
                    heapq.heappush(queue, (-float(f"{test.gain:.{TIE_DIGITS}g}"), pair, n_found))
            elif test.p_value < self._level * (1 + n_found) ** 2 and self._min_widths[pair] <= self._columns_left:
                self._keep(test)
                self._is_candidate[pair], squared = False, self._gradient**2
        return n_before < len(self.found) < MAX_PAIRS and len(pairs) < len(candidates)

    def _keep(self, test: PairTest) -> None:
        if not (margins := test.best_margins(self._columns_left)):
            return
        left, right = margins
        for margin in margins:
            if margin.bands is not None:  # A smooth that already jumps in one pair pays nothing to jump in another.
                margin.binned.jump_cost = 0.0
        first, second = sorted([left.basis(), right.basis()], key=lambda basis: basis.variable.position)
        self.found.append(InteractionBasis(first, second))
        self._columns_left -= left.width * right.width
        self._gradient = self._gradient - self._variance * test.row_steps(left, right)

    def _shortlist(self, pairs: Ints) -> Ints:
        if len(pairs) <= SHORTLIST:
            return pairs
        z = np.max([self._screen(max_knots) for max_knots in SCREENING_KNOTS], axis=0)
        return pairs[np.argsort(-z[tuple(pairs.T)].round(TIE_DIGITS), kind="stable")[:SHORTLIST]]

    def _screen(self, max_knots: int) -> Floats:
        """Return a rough z for every pair: the χ² of its coarse table, less those of the table's two margins.

        All the tables are blocks of one Gram matrix of indicators.
        """
        coarse = [binned.band_of_cell(binned.equal_bands(max_knots)) for binned in self._variables]
        starts = np.cumsum([0, *(bands[-1] + 1 for bands in coarse)])
        factors = [
            CodedFactor(bands.astype(np.int16)[binned.cells], np.arange(start, end))
            for binned, bands, start, end in zip(self._variables, coarse, starts, starts[1:], strict=False)
        ]
        columns = np.arange(starts[-1])
        design = TableMatrix(None, columns[:0], factors, len(columns)).raw_design(columns)
        sums, variances = (design.gram(each, columns + 1) for each in (self._gradient, self._variance))
        chi_square, df = (
            np.add.reduceat(np.add.reduceat(table, starts[:-1], 0, float), starts[:-1], 1)
            for table in (ratio(sums**2, variances * (self._gradient @ self._gradient)), variances > 0)
        )
        chi_square, df = (table - table.diagonal() - table.diagonal()[:, None] for table in (chi_square, df))
        return np.where(df >= 0, (chi_square - df - 1) / np.sqrt(2 * (df + 1).clip(1)), -np.inf)


def _small_enough_to_screen(bases: list[UnivariateBasis]) -> list[UnivariateBasis]:
    """Take the variables in order, and skip any that would make the tables of all the pairs too large."""
    kept, cells_left = [], MAX_SCREENED_CELLS
    for basis in bases:
        size = basis.present.sum() if isinstance(basis, FactorBasis) else max(SCREENING_KNOTS) + 1
        if size <= min(cells_left, MAX_COLUMNS):
            kept.append(basis)
            cells_left -= size
    return kept
