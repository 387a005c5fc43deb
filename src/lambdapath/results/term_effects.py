"""A model as the effects of its variables, which is the form in which it is shown and exported.

The coefficients of each term become one piecewise polynomial, measured from a base level or value. The tables, the
equation, the SQL and the figures of `presentation/` all read these. `Contributions` evaluates them on rows, for
`predict(kind="terms")`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints
from lambdapath._support.vectors import sorted_distinct
from lambdapath.inputs.encoding import Bins, PiecewisePolynomial
from lambdapath.inputs.encoding.basis import FactorBasis, UnivariateBasis
from lambdapath.inputs.encoding.smooth import SplineBasis
from lambdapath.inputs.encoding.steps import NumericSteps, OrdinalSteps
from lambdapath.inputs.schema import UNSEEN
from lambdapath.problem.solution import Solution
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit

BASE = "(base)"
OFFSET = "(offset)"
BYTES_PER_CONTRIBUTION = 24  # for an entry of the table and the copies that are made on the way
# How far straight pieces may deviate from a curve, as a share of its range. This is half of the 0.1% that the manual
# promises, since only the ends and middles of the pieces are checked.
CHORD_TOLERANCE = 5e-4

# `Bins` ends with two bins, for an unseen level and a missing value. These slices of the bins leave both out.
KNOWN_BINS = slice(UNSEEN)
INNER_RANGES = slice(1, UNSEEN - 1)  # The ranges that lie between two cuts.


class Shape(Enum):
    """The form of a variable's effect, which decides how it is listed and drawn."""

    LINE = "line"
    LEVELS = "levels"
    RANKS = "ranks"  # ordered levels, whose neighbours can merge
    BANDS = "bands"
    CURVE = "curve"


SHAPES = {FactorBasis: Shape.LEVELS, OrdinalSteps: Shape.RANKS, NumericSteps: Shape.BANDS, SplineBasis: Shape.CURVE}


@dataclass(frozen=True, eq=False)
class Distribution:
    """How a variable's training rows fall into its finest bins. Counts that the fit did not keep are NaN."""

    shape: Shape
    bins: Bins
    counts: Floats  # (2, bins): the total weight and the number of rows
    centre: float = np.nan  # for a line or a curve, the mean, which replaces a missing value

    @classmethod
    def of(cls, fit: Fit, position: int) -> "Distribution":
        spans = fit.encoder.spans_by_term.get(position)
        basis = spans[0][0] if spans else None
        if isinstance(basis, UnivariateBasis) and type(basis) in SHAPES:
            return cls(SHAPES[type(basis)], basis.bins, basis.counts, getattr(basis, "centre", np.nan))
        mean, missing = fit.means.item(fit.encoder.plain_column(position)), fit.n_missing(position)
        counts = basis.counts if basis else np.array([[np.nan] * 3, [fit.settings.n_rows - missing, 0, missing]])
        return cls(Shape.LINE, Bins(fit.schema.variable(position), origins=np.array([mean])), counts, mean)


def fitted_pieces(fit: Fit, position: int, coefs_of: Callable[[slice], Floats]) -> list[PiecewisePolynomial]:
    """Return what each of a variable's bases adds to η, before any shift. The first has all the cut points.

    `coefs_of` returns the coefficients of a range of columns.
    """
    parts = [basis.pieces(coefs_of(span)) for basis, span in fit.encoder.spans_by_term.get(position, [])]
    if (distribution := Distribution.of(fit, position)).shape is not Shape.LINE:
        return parts
    column = fit.encoder.plain_column(position)
    # A line has a (constant, slope) for its one range, for an unseen level, and for a missing value.
    line = np.array([[0, 1], [0, 0], [distribution.centre, 0]])[:, :, None] * coefs_of(slice(column, column + 1))
    return [PiecewisePolynomial((Bins(distribution.bins.variable),), line), *parts]


@dataclass(frozen=True, eq=False)
class MainEffect:
    """The effect of one variable.

    It is 0 in the `base` bin of a factor or of steps, and at the `base_value` of a line or a curve. `shift` is the
    constant that was moved into the model's base to make it so. A curve that enters an interaction by bands has
    `jumps`, the cuts at which it need not be continuous.
    """

    pieces: PiecewisePolynomial
    distribution: Distribution
    fills_missing: bool
    base: int | None = None
    base_value: float = np.nan
    shift: float = 0.0
    jumps: Floats = field(default_factory=lambda: np.empty(0))

    @property
    def bins(self) -> Bins:
        return self.pieces.bins[0]

    @property
    def listed(self) -> Ints:
        """The bins that a table of the model lists."""
        return self.bins.listed(self.fills_missing)

    @property
    def name(self) -> str:
        return self.bins.variable.name

    @property
    def term(self) -> int:
        return self.bins.variable.position

    @property
    def shape(self) -> Shape:
        return self.distribution.shape

    @property
    def counts(self) -> Floats:
        """The total weight and the number of training rows in each bin, (2, bins)."""
        return self.bins.totals(self.distribution.bins, self.distribution.counts.T).T

    @property
    def values(self) -> Floats:
        """The effect at each bin's origin."""
        return self.pieces.table[:, 0, 0]

    @property
    def slope(self) -> float | None:
        """The slope of a line, or of a curve that is straight between its ends. Otherwise None."""
        table = self.pieces.table[:, :, 0]
        if self.shape is Shape.LINE:
            return table.item(0, 1)
        inner = table[INNER_RANGES, 1:]
        is_straight = self.shape is Shape.CURVE and not inner[:, 1:].any() and (inner[:, 0] == inner[0, 0]).all()
        return inner.item(0) if is_straight and not len(self.jumps) else None

    def at(self, x: Floats) -> Floats:
        return self.pieces.of_numbers(x)[:, 0]

    def base_in(self, bins: Bins) -> tuple[int, float]:
        """Locate the base in other bins of this variable: return its bin, and its distance from that bin's origin."""
        if self.base is not None:
            return bins.containing(self.bins).item(self.base), 0.0
        index = int(bins.of_numbers(self.base_value))
        return index, float(bins.distances(self.base_value, index))

    def runs(self) -> list[range]:
        """Group the `listed` bins into runs, joining neighbouring ordered levels that have the same effect."""
        listed, values, missing = self.listed.tolist(), self.values, self.bins.missing
        if self.shape is not Shape.RANKS:
            return [range(k, k + 1) for k in listed]
        starts = [k for k in listed if k in (0, missing) or values[k] != values[k - 1]]
        stops = [min(stop, len(values[KNOWN_BINS])) for stop in starts[1:]]
        return list(map(range, starts, [*stops, listed[-1] + 1]))

    def straightened(self) -> "MainEffect":
        """Return this effect with any curve replaced by straight pieces that stay close to it."""
        if self.shape is not Shape.CURVE or self.slope is not None:
            return self
        x = self.distribution.bins.cuts[self._corners()]
        y = self.at(x)
        bins = Bins(self.bins.variable, x, np.append(x[0], x))
        table = np.zeros((len(bins), 2, 1))
        table[:, 0, 0] = np.concatenate([y[:1], y, self.values[UNSEEN:]])
        np.divide(self._just_below(x[1:]) - y[:-1], np.diff(x), out=table[INNER_RANGES, 1, 0], where=np.diff(x) > 0)
        return replace(self, pieces=PiecewisePolynomial((bins,), table))

    def _just_below(self, x: Floats) -> Floats:
        """Return the limit of the effect from the left, which differs from its value only at a jump."""
        indices = self.bins.cuts.searchsorted(x)
        return self.pieces.at([indices], [self.bins.distances(x, indices)])[:, 0]

    def _corners(self) -> list[int]:
        """Choose, by bisection, the cut points between which the curve is close enough to its chords."""
        ends = self.distribution.bins.cuts
        x = np.interp(np.arange(2 * len(ends) - 1) / 2, np.arange(len(ends)), ends)  # The cuts and their midpoints.
        y, arriving = self.at(x), self._just_below(ends)
        allowed = CHORD_TOLERANCE * np.ptp(y[1::2][self.distribution.counts[0, INNER_RANGES] > 0])
        corners = [0]
        pending = [len(ends) - 1, *ends.searchsorted(self.jumps)[::-1].tolist()]
        while pending:
            first, last = corners[-1], pending[-1]
            span = slice(2 * first, 2 * last)
            chord = np.interp(x[span], ends[[first, last]], [y[2 * first], arriving[last]])
            if last == first + 1 or np.abs(y[span] - chord).max() <= allowed:
                corners.append(pending.pop())
            else:
                pending.append((first + last) // 2)
        return corners


@dataclass(frozen=True, eq=False)
class Interaction:
    """The effect of a pair of variables beyond their main effects. It is 0 wherever either is at its base.

    `counts` has the total weight and the number of training rows in each pair of bins, (2, bins, bins).
    """

    term: int
    pieces: PiecewisePolynomial
    counts: Floats
    fills_missing: bool

    @property
    def bins(self) -> tuple[Bins, ...]:
        return self.pieces.bins

    @property
    def listed(self) -> list[Ints]:
        return [bins.listed(self.fills_missing) for bins in self.bins]

    @property
    def name(self) -> str:
        return ":".join(bins.variable.name for bins in self.bins)


class Slopes(NamedTuple):
    """Some numeric variables that have no basis and no interaction. A polygenic score may have 100,000 of them."""

    positions: list[int]
    coefs: Floats
    means: Floats


@dataclass(frozen=True, eq=False)
class Effects:
    """All the effects of one output at one λ. η is `base` plus the effect of each term.

    The fitted model is only rearranged. What an interaction adds while one variable is at its base moves into the other
    variable's main effect, and what each variable adds at its base moves into `base`.

    Only the `coded` effects, which have a basis or an interaction, are built at once. There may be millions of plain
    numeric variables, so theirs are built on demand.
    """

    fit: Fit
    coefs: Floats  # (columns,), zeros included
    intercept: float
    base: float
    terms: Ints  # the terms in the model: variables by position, and then interactions
    coded: dict[int, MainEffect | Interaction]

    @classmethod
    def of(
        cls,
        fit: Fit,
        solution: Solution,
        output: int,
        weights: Mapping[int, Floats] | None = None,
        base_values: Mapping[int, float] | None = None,
    ) -> "Effects":
        """Rearrange a solution. A variable's base is its heaviest level or band, by `weights` if they include it.

        `base_values` may set the base of a line or a curve.
        """
        encoder = fit.encoder
        coefs = np.zeros(encoder.width)
        coefs[solution.columns] = solution.coefs[0, output]
        terms = sorted_distinct(encoder.column_terms[solution.columns[solution.coefs[0, output] != 0]])
        expanded = terms[np.isin(terms, list(encoder.spans_by_term))].tolist()
        pairs = {
            term: basis.pieces(coefs[span, None])
            for term in expanded
            if term >= fit.schema.n_variables
            for basis, span in encoder.spans_by_term[term]
        }
        interactions: dict[int, list[tuple[PiecewisePolynomial, int]]] = {
            j: [] for j in [*expanded, *(weights or ()), *(base_values or ())] if j not in pairs
        }
        for pieces in pairs.values():
            for axis, bins in enumerate(pieces.bins):
                interactions.setdefault(bins.variable.position, []).append((pieces, axis))
        main = {j: _fitted_effect(fit, j, coefs, interactions[j], (weights or {}).get(j)) for j in interactions}
        main |= {j: replace(main[j], base_value=value) for j, value in (base_values or {}).items()}

        base = intercept = solution.intercepts.item(0, output)
        parts = {position: [effect.pieces] for position, effect in main.items()}
        coded: dict[int, MainEffect | Interaction] = {}
        for term, pieces in pairs.items():
            first, second = (main[bins.variable.position] for bins in pieces.bins)
            first_base, second_base = first.base_in(pieces.bins[0]), second.base_in(pieces.bins[1])
            # Move what the interaction adds at one variable's base to a main effect, and at both bases to `base`.
            of_first, rest = pieces.split(1, *second_base)
            of_second, rest = rest.split(0, *first_base)
            constant, of_first = of_first.split(0, *first_base)
            base += constant.table.item()
            parts[first.term].append(of_first)
            parts[second.term].append(of_second)
            coded[term] = _interaction(fit, term, rest)
        for position, effect in main.items():
            coded[position] = effect = _measured_from_base(effect, parts[position])
            base += effect.shift
        return cls(
            fit, coefs, intercept, base, sorted_distinct(np.append(terms, np.array(list(main), np.int64))), coded
        )

    @property
    def has_interactions(self) -> bool:
        return any(isinstance(effect, Interaction) for effect in self.coded.values())

    def in_runs(self) -> Iterator["MainEffect | Interaction | Slopes"]:
        """Yield the effects in order, with each run of plain numeric variables as one `Slopes`."""
        for is_coded, run in groupby(self.terms.tolist(), self.coded.__contains__):
            if is_coded:
                yield from map(self.coded.__getitem__, run)
            else:
                positions = list(run)
                columns = self.fit.encoder.plain_columns[self.fit.encoder.plain.searchsorted(positions)]
                yield Slopes(positions, self.coefs[columns], self.fit.means[columns])

    def main(self, position: int) -> MainEffect:
        effect = self[position]
        assert isinstance(effect, MainEffect)
        return effect

    def __getitem__(self, term: int) -> MainEffect | Interaction:
        return self.coded.get(term) or _fitted_effect(self.fit, term, self.coefs, [], None)

    def __iter__(self) -> Iterator[MainEffect | Interaction]:
        return map(self.__getitem__, self.terms.tolist())


def _fitted_effect(
    fit: Fit, position: int, coefs: Floats, interactions: list[tuple[PiecewisePolynomial, int]], weights: Floats | None
) -> MainEffect:
    """Build a main effect from a variable's columns, and choose its base.

    `interactions` are those that the variable takes part in, each with the variable's axis.
    """
    distribution = Distribution.of(fit, position)
    parts = fitted_pieces(fit, position, lambda span: coefs[span, None])
    bins, base, base_value = parts[0].bins[0], None, np.nan
    if distribution.shape is Shape.BANDS:
        cuts = [pieces.bins[axis].cuts[pieces.changes(axis)] for pieces, axis in [(parts[0], 0), *interactions]]
        bins = bins.merged(np.isin(bins.cuts, np.concatenate(cuts)))
    jumps = np.empty(0)
    for pieces, axis in interactions if distribution.shape is Shape.CURVE else ():
        if pieces.bins[axis].origins is None:
            bands = pieces.bins[axis].merged(pieces.changes(axis))
            bins, jumps = bins.refined(bands), np.union1d(jumps, bands.cuts)
    if distribution.shape is Shape.LINE and not interactions:
        base_value = 0.0
    elif distribution.shape in (Shape.LINE, Shape.CURVE):
        # The other variable's effect is shown at this base, and 0 may be far outside the data.
        base_value = distribution.centre
        bins = distribution.bins if distribution.shape is Shape.LINE else bins
    else:
        totals = bins.totals(distribution.bins, distribution.counts[0] if weights is None else weights)
        base = int(totals[KNOWN_BINS].argmax())
    pieces = PiecewisePolynomial.total(bins, parts)
    return MainEffect(pieces, distribution, fit.schema.is_imputed(position), base, base_value, jumps=jumps)


def _measured_from_base(effect: MainEffect, parts: list[PiecewisePolynomial]) -> MainEffect:
    """Sum the parts of a main effect, and shift the sum so that it is 0 at the base."""
    shift, pieces = PiecewisePolynomial.total(effect.bins, parts).split(0, *effect.base_in(effect.bins))
    effect = replace(effect, pieces=pieces, shift=shift.table.item())
    if effect.shape is Shape.CURVE and effect.slope is not None:
        ends = np.isin(np.arange(len(effect.bins.cuts)), [0, len(effect.bins.cuts) - 1])
        return replace(effect, pieces=pieces.rebinned(effect.bins.merged(ends)))
    return effect


def _interaction(fit: Fit, term: int, pieces: PiecewisePolynomial) -> Interaction:
    """Build an interaction, merging neighbouring bands between which it does not change."""
    ((basis, _),) = fit.encoder.spans_by_term[term]
    counts = basis.counts.reshape(2, *map(len, pieces.bins))
    for axis, bins in enumerate(pieces.bins):
        if bins.n_ranges and bins.origins is None:
            coarse: Bins = bins.merged(pieces.changes(axis))
            counts = coarse.totals(bins, counts.swapaxes(0, 1 + axis)).swapaxes(0, 1 + axis)
            pieces = pieces.rebinned(coarse, axis)
    return Interaction(term, pieces, counts, fit.schema.imputes)


@dataclass(frozen=True, eq=False)
class Contributions:
    """What each term adds to each row's η, measured from the same bases as `Effects`. It can be sent to workers."""

    model: FittedModel
    names: list[str]
    bases: Floats  # each output's base value
    plain_columns: Ints  # the columns of the table for the model's plain numeric variables
    slopes: Floats  # (outputs, plain), with 0 for a variable whose whole effect is in `others`
    others: list[tuple[int, int, PiecewisePolynomial]]  # every other effect, as (output, column, pieces)

    @classmethod
    def at(cls, fit: Fit, model: FittedModel) -> "Contributions":
        encoder = fit.encoder
        outputs = [Effects.of(fit, model.solution, output) for output in range(fit.n_outputs)]
        terms = np.unique(np.concatenate([effects.terms for effects in outputs]))
        names = [BASE, *map(encoder.term_name, terms.tolist())]
        if fit.schema.roles.keys() & {"offset", "exposure"}:
            names.append(OFFSET)
        slopes = model.slopes[:, :, 0].T * [~np.isin(model.plain, list(effects.coded)) for effects in outputs]
        others = [
            (output, 1 + int(terms.searchsorted(term)), effect.pieces)
            for output, effects in enumerate(outputs)
            for term, effect in effects.coded.items()
        ]
        bases = np.array([effects.base for effects in outputs])
        columns = 1 + terms.searchsorted(model.plain)
        return cls(model, names, bases, columns, slopes, others)

    def of_rows(self, unseen: str, X: Any, given: dict[str, Any]) -> Floats:
        """Evaluate the contributions on new rows: (rows, outputs × names), with the names varying fastest."""
        new = self.model.read(X, given, unseen)
        n_rows, size = len(new.values), len(self.bases) * len(self.names)
        what = f"A table of {size:,} contributions for {n_rows:,} rows"
        runtime.require_memory(BYTES_PER_CONTRIBUTION * n_rows * size, what, "Pass fewer rows at a time.")
        parts = np.zeros((n_rows, len(self.bases), len(self.names)))
        parts[:, :, 0] = self.bases
        if len(self.plain_columns):
            numbers = new.values.array(self.model.plain, self.model.fills)
            numbers = numbers.toarray() if sp.issparse(numbers) else numbers
            parts[:, :, self.plain_columns] = numbers[:, None, :] * self.slopes
        for output, column, pieces in self.others:
            parts[:, output, column] = pieces.of_rows(new.values)[:, 0]
        if (offset := new.offset(self.model.n_outputs)) is not None:
            parts[:, :, -1] += offset
        if (exposure := new.numbers("exposure", nonnegative=True)) is not None:
            with np.errstate(divide="ignore"):
                parts[:, :, -1] += np.log(exposure)[:, None]
        parts[~new.usable] = np.nan
        return parts.reshape(n_rows, -1)

    def of_no_rows(self) -> Floats:
        return np.empty((0, len(self.bases) * len(self.names)))
