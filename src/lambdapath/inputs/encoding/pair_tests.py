"""The evidence that an additive fit lacks the interaction of two variables, and the margins that would supply it.

Everything is computed from three two-way tables of fine cells, which are stacked in one array. They hold the sums of
the loss's gradient, of the variance that the model expects of it, and of its square.

A *contrast* is a function of one variable's cell: the indicator of a level or a band, or the variable's line. The
products of two variables' contrasts have no row in common, so their score statistics add up to a χ².
"""

from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.types import Array, Floats, Ints
from lambdapath.inputs.encoding.basis import FactorBasis, NumericSummary, TrainingRows, UnivariateBasis
from lambdapath.inputs.encoding.interactions import LinearBasis
from lambdapath.inputs.encoding.smooth import SplineBasis
from lambdapath.inputs.encoding.steps import NumericSteps, StepBasis
from lambdapath.inputs.terms import Steps, learned_knots, quantile_cuts
from lambdapath.inputs.values import Values

TESTED_KNOTS = (2, 6, 14, 32)  # Bands are tested at each of these resolutions. The last gives the fine cells.
LINE_LIMIT = 1.5  # A line is clipped to this many standard deviations for a test, to limit the pull of outliers.
MAX_PAIR_COLUMNS = 100  # A pair has at most this many columns, unless its factors' levels need more.
DF_COST = 1.5  # A resolution is judged by its χ², less this for each degree of freedom.
KNOT_COST = 2.0  # A knot is kept if its χ² exceeds its degrees of freedom by this much.
PLACED_KNOT_DF = 2  # When bands compete with a line, the placing of each knot counts as this many degrees of freedom.
# Bands put jumps in a smooth, so they must beat its line by this share of the residual variance, and by this much χ².
JUMP_SHARE, MIN_JUMP_COST = 0.02, 20.0
MIN_GAIN = 4.0  # A pair with a smooth must have this much χ² left after all its costs.
TIE_DIGITS = 6  # Statistics are compared to this many digits, so that rounding error breaks no tie.


class BinnedVariable:
    """One variable, cut into fine `cells`, with the contrasts of each resolution at which it is tested.

    A set of bands is given by the first cell of each.
    """

    def __init__(self, basis: UnivariateBasis, rows: TrainingRows, values: Values, variance: Floats) -> None:
        """`basis` is the variable's fitted factor, steps, smooth or line. `values` are those of the `rows`."""
        fine = basis if isinstance(basis, FactorBasis) else _fine_steps(basis, rows)
        self.basis = basis
        self.cells = fine.cells[fine.bins.of_rows(values)]
        self.weights = fine.cell_totals(fine.counts[0])
        self.occupied = np.flatnonzero(self.weights)
        self.steps = fine if isinstance(fine, StepBasis) and not isinstance(basis, LinearBasis) else None
        self._bands_by_knots: dict[int, Ints] = {}
        self.line = None  # the mean of the standardized variable in each cell, as one column
        blocks = []
        if not basis.is_indicators and (x := basis.as_margin().times(values)) is not None:
            totals, x = np.bincount(self.cells, variance, len(self.weights)), x - variance @ x
            means = ratio(np.bincount(self.cells, variance * x, len(totals)), totals)[:, None]
            self.line = ratio(means, np.sqrt(totals @ means**2))
            clipped = self.line.clip(-LINE_LIMIT, LINE_LIMIT)
            blocks.append(clipped - totals @ clipped)
        by_size = {len(bands): bands for bands in map(self.equal_bands, TESTED_KNOTS if self.steps else ())}
        self.resolutions: list[Ints | None] = [*[None] * len(blocks), *by_size.values()] or [None]
        blocks += map(self.indicators, by_size.values())
        self.contrasts = np.hstack(blocks) if blocks else None  # A factor has None, since its cells are its contrasts.
        self.sizes = np.array([block.shape[1] for block in blocks] or [len(self.occupied)])
        self.starts = self.sizes.cumsum() - self.sizes  # the first contrast of each resolution
        self.has_cells = np.arange(len(self.sizes)) >= (self.line is not None)
        self.jump_cost = max(JUMP_SHARE * len(self.cells), MIN_JUMP_COST) if isinstance(basis, SplineBasis) else 0.0
        self.min_width = 1 if blocks else int(basis.present.sum())

    def equal_bands(self, max_knots: int) -> Ints:
        """Return bands of about equal weight. A factor keeps its levels."""
        if isinstance(self.basis, FactorBasis):
            return self.occupied
        if max_knots not in self._bands_by_knots:
            cuts = quantile_cuts(self.weights[self.occupied], max_knots, finer_tails=False)
            self._bands_by_knots[max_knots] = self.occupied[np.append(0, cuts)]
        return self._bands_by_knots[max_knots]

    def band_of_cell(self, bands: Ints) -> Ints:
        return bands[1:].searchsorted(np.arange(len(self.weights)), "right")

    def indicators(self, bands: Ints) -> Floats:
        return np.eye(len(bands))[self.band_of_cell(bands)]


class Margin(NamedTuple):
    """One way for a variable to enter a pair: by these `bands`, or else by its line or its levels."""

    binned: BinnedVariable
    bands: Ints | None

    @property
    def contrasts(self) -> Floats | None:
        return self.binned.line if self.bands is None else self.binned.indicators(self.bands)

    @property
    def width(self) -> int:
        return self.binned.min_width if self.bands is None else len(self.bands) - 1

    @property
    def cost(self) -> float:
        """The χ² by which these bands must beat a line, beyond what their columns cost."""
        return 0.0 if self.bands is None else DF_COST * PLACED_KNOT_DF * self.width + self.binned.jump_cost

    def basis(self) -> UnivariateBasis:
        if self.bands is None:
            return self.binned.basis.as_margin()
        assert self.binned.steps
        return self.binned.steps.starting_at(self.bands[1:])


class PairTest:
    """The score tests of one pair at each resolution. `run` does them again for each new gradient."""

    p_value: float
    gain: float  # about twice the fall in the loss that the pair would bring

    def __init__(self, left: BinnedVariable, right: BinnedVariable, variance: Floats) -> None:
        self.left, self.right = left, right
        self._expected = self._table(self._cells(), variance)
        # The products span each variable's main effect too, unless the other variable is a line.
        main_df = left.sizes[:, None] * right.has_cells + left.has_cells[:, None] * (right.sizes - right.has_cells)
        self._df = self._by_resolution(_project(self._expected, left.contrasts, right.contrasts, 2) > 0) - main_df

    def run(self, gradient: Floats, squared: Floats) -> None:
        """Set `p_value` and `gain` for this gradient, whose square is `squared`."""
        from scipy.special import chdtrc

        cells = self._cells()
        sums, squares = self._table(cells, gradient), self._table(cells, squared)
        self._dispersion = squares.sum()
        residuals = sums - self._expected * _additive_fit(sums, self._expected)
        self._tables = np.array([residuals, self._dispersion * self._expected, squares])
        scores, expected, observed = self._scores(self.left.contrasts, self.right.contrasts)
        # The expected variance is too small where the noise is larger, and the observed one is where events are rare.
        chi_square, tested = self._by_resolution(ratio(scores**2, np.maximum(expected, observed))), self._df > 0
        # The resolutions overlap, and so count for far fewer independent tests than there are.
        self.p_value = chdtrc(self._df[tested], chi_square[tested]).min(initial=1) * max(tested.sum(), 1) ** 0.5
        self._gains = np.where(tested, chi_square - DF_COST * self._df, -np.inf).round(TIE_DIGITS)
        self.gain = self._gains.max() * self._dispersion

    def best_margins(self, max_columns: int) -> tuple[Margin, Margin] | None:
        """Choose a line or bands for each side that could have either, and place the knots of any bands.

        The result is None if only bands would fit the interaction, and it is too weak to justify jumps in a smooth.
        """
        variables, options = (self.left, self.right), []
        for kinds in product(*(np.unique(binned.has_cells) for binned in variables)):
            rows, columns = (
                np.flatnonzero(binned.has_cells == kind) for binned, kind in zip(variables, kinds, strict=True)
            )
            i, j = divmod(self._gains[np.ix_(rows, columns)].argmax(), len(columns))
            left = Margin(self.left, self.left.resolutions[rows[i]])
            right = Margin(self.right, self.right.resolutions[columns[j]])
            left = _with_best_knots(left, right, self._tables, max_columns)
            if right.bands is not None:
                right = _with_best_knots(right, left, self._tables.swapaxes(1, 2), max_columns)
                left = _with_best_knots(left, right, self._tables, max_columns)
            scores, expected, _ = self._scores(left.contrasts, right.contrasts)
            cost = DF_COST * left.width * right.width + left.cost + right.cost
            options.append((round(ratio(scores**2, expected).sum() - cost, TIE_DIGITS), (left, right)))
        gain, margins = max(options, key=lambda option: option[0])
        return margins if gain > MIN_GAIN or len(options) == 1 else None

    def row_steps(self, left: Margin, right: Margin) -> Floats:
        """Return the Newton step in each row's η, along the products of these margins."""
        contrasts = left.contrasts, right.contrasts
        scores, expected, _ = self._scores(*contrasts)
        first, second = (None if each is None else each.T for each in contrasts)
        return _project(ratio(scores, expected / self._dispersion), first, second, 1).ravel()[self._cells()]

    def _cells(self) -> Ints:
        return self.left.cells * len(self.right.weights) + self.right.cells

    def _table(self, cells: Ints, by_row: Floats) -> Any:
        shape = len(self.left.weights), len(self.right.weights)
        return np.bincount(cells, by_row, shape[0] * shape[1]).reshape(shape)

    def _scores(self, left: Floats | None, right: Floats | None) -> Floats:
        return _scores(self._tables, left, right)

    def _by_resolution(self, table: Array) -> Floats:
        return np.add.reduceat(np.add.reduceat(table, self.left.starts, 0, float), self.right.starts, 1)


def _fine_steps(basis: UnivariateBasis, rows: TrainingRows) -> StepBasis:
    """Return the variable's own steps, or else the steps that it would have by default."""
    if isinstance(basis, StepBasis):
        return basis.as_margin(TESTED_KNOTS[-1])
    assert isinstance(basis, LinearBasis | SplineBasis)
    steps = NumericSteps(basis.variable, Steps())
    if isinstance(basis, SplineBasis):
        steps = steps.placed(NumericSummary(), rows)
    else:  # A line's bands never enter the model, so their knots need not be rounded.
        distinct, weights = rows.distribution(basis.variable)
        knots = distinct[learned_knots(distinct, weights, steps.term.max_knots, finer_tails=True)]
        steps = replace(steps, knots=knots, thresholds=knots)
    steps = replace(steps, counts=rows.total(steps.training_sums))
    return replace(steps, filled_band=int(steps.bins.of_numbers(basis.centre)))


def _with_best_knots(margin: Margin, other: Margin, tables: Floats, max_columns: int) -> Margin:
    """Start from the fine cells, and merge neighbouring bands in which the `other` margin has much the same effect."""
    if margin.bands is None:
        return margin
    bands, tables = margin.binned.occupied, _scores(tables, None, other.contrasts)
    has_cells = other.bands is not None or other.binned.line is None
    while len(bands) > 2:
        scores, expected, observed = np.add.reduceat(tables, bands, axis=1)
        means, variances = ratio(scores, expected), ratio(np.maximum(expected, observed), expected**2)
        in_both = (expected[1:] > 0) & (expected[:-1] > 0)
        chi_square = ratio((means[1:] - means[:-1]) ** 2, (variances[1:] + variances[:-1]) * in_both).sum(axis=1)
        net_gain = (chi_square - (in_both.sum(axis=1) - has_cells).clip(0) - KNOT_COST).round(TIE_DIGITS)
        padded = np.concatenate([[np.inf], net_gain, [np.inf]])
        dropped = (
            (net_gain < 0) & (net_gain < padded[:-2]) & (net_gain <= padded[2:])
        )  # No two of these are neighbours.
        if not dropped.any():
            if len(net_gain) * other.width <= min(max_columns, MAX_PAIR_COLUMNS):
                break
            dropped[net_gain.argmin()] = True
        bands = bands[np.append(True, ~dropped)]
    return Margin(margin.binned, bands)


def _scores(tables: Floats, left: Floats | None, right: Floats | None) -> Floats:
    """Return the score of each product of two contrasts, and the expected and observed variances of that score."""
    return np.concatenate([_project(tables[:1], left, right, 1), _project(tables[1:], left, right, 2)])


def _project(table: Floats, left: Floats | None, right: Floats | None, power: int) -> Floats:
    """Turn sums by cell into sums of the products of two contrasts, raised to this power."""
    table = table if left is None else (left**power).T @ table
    return table if right is None else table @ right**power


def _additive_fit(sums: Floats, weights: Floats) -> Floats:
    """Fit a row effect plus a column effect to the cells' means, by weighted least squares."""
    if len(sums) < sums.shape[1]:  # The longer side is eliminated, which leaves a small system.
        return _additive_fit(sums.T, weights.T).T
    by_row, by_column, row_sums = weights.sum(axis=1), weights.sum(axis=0), sums.sum(axis=1)
    shares = ratio(weights, by_row[:, None])
    # A tiny ridge settles how a constant is split between the rows and the columns.
    system = np.diag(by_column * (1 + 1e-9) + (by_column == 0)) - weights.T @ shares
    columns = np.linalg.solve(system, sums.sum(axis=0) - row_sums @ shares)
    return (ratio(row_sums, by_row) - shares @ columns)[:, None] + columns


def ratio(top: Array, bottom: Array) -> Floats:
    """Divide, with 0 where the divisor is 0."""
    return top / np.where(bottom > 0, bottom, np.inf)
