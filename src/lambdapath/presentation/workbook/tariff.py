"""A model as rounded tables, with a bound on the error in η that comes from rounding and from interpolating."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints
from lambdapath.errors import InputError
from lambdapath.inputs.encoding import Bins, PiecewisePolynomial
from lambdapath.presentation.effects import EffectList
from lambdapath.presentation.partial_dependence import discontinuities, over_grid
from lambdapath.presentation.tables import stored_totals
from lambdapath.presentation.workbook.axes import NumberRange, TableAxis, refined
from lambdapath.results.model import FittedModel
from lambdapath.results.resolver import Resolver
from lambdapath.results.term_effects import KNOWN_BINS, Distribution, Effects, Shape

DECIMALS = 4  # of a ratio near 1, or of an effect whose scale is 1
MAX_TABLES_AT_DECIMALS = 20  # More tables get another decimal, since their errors add up.
BASE_DIGITS = 6
SLOPE_DECIMALS = 4  # A slope has this many more decimals, since it is multiplied by many units.
CURVE_TOLERANCE = 2e-3  # Interpolation may miss a curve by this much, on the scale of η.
RANGE_DEVIATIONS = 4  # An effect's range is taken as this many of its standard deviations.
PROBE_MARGIN = 1.02  # An error may be this much larger between the values at which it was measured.
INTERVALS = 16  # The even part of a variable's grid has at most about this many intervals.
PAIR_INTERVALS = 6  # An interaction's grid has about this many along each numeric variable.
JUMP_NEARNESS = 1e-5  # A round value that is within this share of a step from a jump is the same point.
MAX_LOG_RATIO = 690.0  # If an effect is larger, the tables show effects, since a cell cannot hold its ratio.
MAX_PLAIN = 1e9  # A larger ratio is written with an exponent.

MAX_LINE_SHEETS = 40  # If there are more plain numeric variables, they share one sheet.
MAX_SHEETS = 250
MAX_NUMBERS = 50_000  # With its observed and fitted values, a number takes about a fifth of a millisecond to write.
MAX_SLOPES = 20_000


@dataclass(frozen=True, eq=False)
class RatingTable:
    """One variable's or interaction's effects, with an axis for each variable and a last one for the outputs."""

    term: int
    axes: tuple[TableAxis, ...]
    numbers: Floats  # as they are shown
    errors: Floats  # the largest error in η, for each output
    base: int | None = None  # for one variable, the line that has no effect

    @property
    def name(self) -> str:
        return " × ".join(axis.name for axis in self.axes)

    @property
    def positions(self) -> list[int]:
        return [axis.bins.variable.position for axis in self.axes]


class SlopeTable(NamedTuple):
    """Many plain numeric variables. Each adds its number × (x − base value) / unit, or multiplies by that power."""

    positions: Ints
    ends: Floats  # (variables, 2), the range within which `errors` holds
    base_values: Floats
    units: Floats
    fills: Floats
    numbers: Floats  # (variables, outputs)
    errors: Floats


class Tariff:
    """The tables of one model. Their numbers are ratios if `in_ratios`, and otherwise effects on η."""

    def __init__(self, resolver: Resolver, model: FittedModel) -> None:
        fit = resolver.fit
        self.fit, self.model = fit, model
        listed = [EffectList(fit, model, output) for output in range(fit.n_outputs)]
        terms = np.unique(np.concatenate([outputs.effects.terms for outputs in listed]))
        coded = {term for outputs in listed for term in outputs.effects.coded}
        plain = np.setdiff1d(terms, list(coded))
        many = plain if len(plain) > MAX_LINE_SHEETS else plain[:0]
        terms = np.setdiff1d(terms, many).tolist()
        refuse_above(MAX_SHEETS, len(terms), "sheets")
        refuse_above(MAX_SLOPES, len(many) * fit.n_outputs, "slopes")

        shapes = {j: Distribution.of(fit, j) for j in terms if j < fit.schema.n_variables}
        ranges = {j: NumberRange.of(fit, j) for j in shapes if j not in fit.schema.factors}
        self._ranges = {j: extent for j, extent in ranges.items() if shapes[j].shape is not Shape.BANDS}
        self._base_values = {j: extent.base_value(INTERVALS) for j, extent in self._ranges.items()}
        # Outputs merge their bands differently, and only the heaviest of the finest bands is a base that suits all.
        weights = {j: _heaviest(shapes[j]) for j in shapes if fit.n_outputs > 1 and j not in self._ranges}
        if fit.family.log_link and "offset" in fit.schema.roles and fit.has_totals:
            # The offset is the log of an exposure, which chooses the base here as it does in `relativities`.
            weights |= {j: sums[:, 0] for j, sums in stored_totals(resolver, model)[1].items() if j in shapes}
        self._effects = [Effects.of(fit, model.solution, k, weights, self._base_values) for k in range(fit.n_outputs)]

        # With an identity link, η is in the units of y, and the range of the largest effect is its scale.
        sizes = np.array([outputs.sizes.max(initial=0) or abs(outputs.effects.base) or 1.0 for outputs in listed])
        self.scales = (
            np.ones(len(sizes)) if fit.family._ratio_name or fit.family._is_classifier else RANGE_DEVIATIONS * sizes
        )
        exponents = np.floor(np.log10(self.scales)).astype(np.int64)
        self.decimals = DECIMALS + (len(terms) > MAX_TABLES_AT_DECIMALS) - exponents

        axes = {term: (self._main_axis(term),) if term in shapes else self._pair_axes(term) for term in terms}
        size = sum(math.prod(len(axis.lines) for axis in pair) for pair in axes.values())
        refuse_above(MAX_NUMBERS, size * fit.n_outputs, "numbers in its tables")
        exact = {term: self._evaluated(term, axes[term]) for term in terms}
        slopes = self._slope_table(many)
        self.base = np.array([effects.base for effects in self._effects])
        self.base += (slopes.base_values / slopes.units) @ slopes.numbers

        parts = [*exact.values(), slopes.numbers, self.bases[np.isfinite(self.bases)]]
        largest = max(np.abs(part).max(initial=0) for part in parts)
        self.in_ratios = bool(fit.family._ratio_name) and largest < MAX_LOG_RATIO
        self.noun = str(fit.family._ratio_name) if self.in_ratios else "effect"
        self.neutral = int(self.in_ratios)  # the number that stands for no effect
        self.tables = [self._table(term, axes[term], exact[term]) for term in terms]
        self.slopes = self._rounded_slopes(slopes) if len(many) else None

    @property
    def bases(self) -> Floats:
        """What the tables' effects are added to: η at the bases, less each threshold if the classes are ordered.

        A survival model has none, since its baseline hazard takes their place.
        """
        if self.fit.family._predicts_survival:
            return np.empty(0)
        return self.model.against_thresholds(self.base[None])[0]

    @property
    def errors(self) -> Floats:
        """The largest error in η, for each output."""
        base_error = 10.0 ** (1 - BASE_DIGITS) / 2 if self.in_ratios else 10.0**-self.decimals / 2
        errors = self.slopes.errors if self.slopes else np.zeros(self.fit.n_outputs)
        return sum((table.errors for table in self.tables), errors + base_error)

    def shown(self, effects: Floats, extra_decimals: int = 0) -> Floats:
        """Round effects, (..., outputs), to the numbers shown. An extreme ratio keeps its leading digits."""
        values = np.exp(effects) if self.in_ratios else effects
        zeros = -1 - np.floor(np.log10(values)) if self.in_ratios else np.zeros(values.shape)
        zeros[(zeros < 0) & (values < MAX_PLAIN)] = 0
        decimals = np.broadcast_to(self.decimals + extra_decimals + zeros, values.shape).astype(np.int64)
        rounded = map(round, values.ravel().tolist(), decimals.ravel().tolist())
        return np.fromiter(rounded, float).reshape(values.shape) + 0.0

    def slope(self, position: int) -> tuple[float, float]:
        """Return the slope of a straight line for the first output, and a round number of units to quote it for."""
        return self._pieces(position)[0].table.item(0, 1, 0), self._ranges[position].unit(INTERVALS)

    def _as_effects(self, numbers: Floats) -> Floats:
        return np.log(numbers) if self.in_ratios else numbers

    def _pieces(self, term: int) -> dict[int, PiecewisePolynomial]:
        """Return a term's effect on each output that it has one on."""
        return {k: effects.coded[term].pieces for k, effects in enumerate(self._effects) if term in effects.coded}

    def _cuts(self, term: int, axis: int) -> Floats:
        return np.unique(np.concatenate([pieces.bins[axis].cuts for pieces in self._pieces(term).values()]))

    def _bands(self, term: int, axis: int, finest: Bins) -> TableAxis:
        bins = finest.merged(np.isin(finest.cuts, self._cuts(term, axis))) if finest.n_ranges else finest
        return TableAxis.of_bins(bins, self.fit.schema.imputes)

    def _main_axis(self, position: int) -> TableAxis:
        runtime.check_interrupt()
        finest = Distribution.of(self.fit, position).bins
        if position not in self._ranges:
            return self._bands(position, 0, finest)
        extent = self._ranges[position]
        # Where an interaction bands the variable, its own curve may jump. It is listed on both sides of each jump.
        jumps = np.concatenate([discontinuities(effects.main(position)) for effects in self._effects])
        is_curve, nearness = len(finest.cuts) > 0, JUMP_NEARNESS * float(extent.step(INTERVALS))
        even = [*extent.grid(INTERVALS, extends=not is_curve), self._base_values[position]]
        points = [x for x in even if (np.abs(jumps - x) > nearness).all()]
        points += [*jumps, *np.nextafter(jumps, -np.inf)]
        pieces = self._pieces(position)

        def curve(x: Floats) -> Floats:
            return np.hstack([part.of_numbers(x) for part in pieces.values()]) / (CURVE_TOLERANCE * self.scales)

        x = refined(np.unique(points), curve, self._cuts(position, 0), extent.spacing)
        fills = self.fit.schema.is_imputed(position)
        return TableAxis.of_grid(finest.variable, x, fills, not is_curve, extent.spacing if is_curve else 0.0)

    def _pair_axes(self, term: int) -> tuple[TableAxis, ...]:
        axes = []
        for k, margin in enumerate(self.fit.encoder.interactions_by_term[term][0].margins):
            bins, position = margin.bins, margin.variable.position
            if bins.origins is None:
                axes.append(self._bands(term, k, bins))
                continue
            extent, extends = self._ranges[position], not len(bins.cuts)
            if not extends:
                extent = replace(extent, low=bins.cuts.item(0), high=min(bins.cuts.item(-1), extent.high))
            x = np.union1d(extent.grid(PAIR_INTERVALS, extends), [self._base_values[position]])
            axes.append(TableAxis.of_grid(bins.variable, x, self.fit.schema.imputes, extends, spacing=0.0))
        return tuple(axes)

    def _evaluated(self, term: int, axes: tuple[TableAxis, ...], points: list[Floats] | None = None) -> Floats:
        """Evaluate a term at each combination of the axes' lines, or of other `points` on them."""
        values = list(map(TableAxis.values, axes, points or [axis.points for axis in axes]))
        table = np.zeros((*map(len, values), self.fit.n_outputs))
        for output, pieces in self._pieces(term).items():
            table[..., output] = over_grid(pieces, *values)
        return table

    def _table(self, term: int, axes: tuple[TableAxis, ...], exact: Floats) -> RatingTable:
        numbers = self.shown(exact)
        probes = [axis.probes(self._cuts(term, k)) for k, axis in enumerate(axes)]
        read = self._as_effects(numbers)
        for k, (axis, x) in enumerate(zip(axes, probes, strict=True)):
            read = axis.interpolated(read.swapaxes(0, k), x).swapaxes(0, k)
        errors = np.abs(read - self._evaluated(term, axes, probes)).reshape(-1, self.fit.n_outputs).max(axis=0)
        base = self._effects[0].main(term).base_in(axes[0].bins)[0] if len(axes) == 1 else None
        return RatingTable(term, axes, numbers, errors * PROBE_MARGIN, base)

    def _slope_table(self, positions: Ints) -> SlopeTable:
        """Tabulate exact slopes, each per power of ten near its variable's standard deviation."""
        ranges = [NumberRange.of(self.fit, j) for j in positions.tolist()]
        units = np.array([extent.unit(INTERVALS) for extent in ranges])
        in_model = self.model.plain.searchsorted(positions)
        base_values = np.array([extent.base_value(INTERVALS) for extent in ranges])
        numbers = self.model.slopes[in_model, :, 0] * units[:, None]
        ends = np.array([extent.ends(extent.step(INTERVALS)) for extent in ranges])
        return SlopeTable(positions, ends, base_values, units, self.model.fills[in_model], numbers, np.empty(0))

    def _rounded_slopes(self, exact: SlopeTable) -> SlopeTable:
        numbers = self.shown(exact.numbers, SLOPE_DECIMALS)
        places = DECIMALS + SLOPE_DECIMALS - np.log10(exact.units).round().astype(np.int64)
        fills = np.fromiter(map(round, exact.fills.tolist(), places.tolist()), float)
        reach = np.abs(exact.ends - exact.base_values[:, None]).max(axis=1) / exact.units
        errors = reach @ np.abs(self._as_effects(numbers) - exact.numbers)
        errors += (np.abs(fills - exact.fills) / exact.units) @ np.abs(exact.numbers)
        return exact._replace(fills=fills, numbers=numbers, errors=errors)


def _heaviest(distribution: Distribution) -> Floats:
    """Return weights that make the heaviest of a variable's finest bins its base."""
    return 1.0 * (np.arange(len(distribution.bins)) == distribution.counts[0, KNOWN_BINS].argmax())


def refuse_above(
    limit: int, count: int, what: str, remedy: str = "Use a larger λ, or write the table of effects as CSV."
) -> None:
    if count > limit:
        raise InputError(f"This model's workbook would have {count:,} {what}, and the limit is {limit:,}. {remedy}")
