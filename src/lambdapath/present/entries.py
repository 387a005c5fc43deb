"""The model at one λ as a reader meets it: an entry for each variable. Words, figures and the report all show these."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lambdapath._support.caching import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.inputs.encoding.basis import OfVariable
from lambdapath.inputs.encoding.lines import Line
from lambdapath.inputs.schema import GAP, MISSING_LEVEL
from lambdapath.present.profiles import spread_of
from lambdapath.present.sizes import effect_sizes
from lambdapath.present.subjects import band_label, line_labels
from lambdapath.present.words import DIGITS, EXACT_DIGITS, digits_within, value_of_variable
from lambdapath.results.effects import Effects, Interaction, MainEffect, Side
from lambdapath.results.records import Fit, Spot

INTERACTION = "interaction"
PER_UNIT = "per unit"


class Item(NamedTuple):
    """One line of an entry: `value` is added to η, once or else `per` something. Unknown numbers are NaN."""

    label: str
    value: float
    per: str = ""
    rows: float = np.nan
    share: float = np.nan  # of the weight
    is_base: bool = False
    low: float = np.nan  # of a band
    high: float = np.nan


@dataclass(frozen=True, eq=False)
class Entry:
    """`kind` is the value of a `Shape`, or "interaction". `size` is the standard deviation of the effect."""

    effect: MainEffect | Interaction
    kind: str
    size: float
    items: list[Item]

    @property
    def name(self) -> str:
        return self.effect.name


class Listing:
    """One output's entries. They are made on request, since there may be a great many."""

    def __init__(self, fit: Fit, spot: Spot, output: int) -> None:
        self.fit = fit
        self.effects = effects = Effects.of(fit, spot.point, output)
        self.sizes = np.zeros(fit.encoder.owners.max(initial=0) + 1)
        plain = fit.encoder.plain_columns
        self.sizes[fit.encoder.plain] = np.abs(effects.coefs[plain]) * fit.deviations[plain]
        for owner in effects.coded:
            self.sizes[owner] = effect_sizes(fit, owner, spot.point)[0, output]

    @cached_property
    def owners(self) -> Ints:
        """Those in the model, the largest first."""
        owners = self.effects.owners
        return owners[np.argsort(-self.sizes[owners], kind="stable")]

    def entry(self, owner: int) -> Entry:
        effect = self.effects[owner]
        size = self.sizes.item(owner)
        if isinstance(effect, Interaction):
            return Entry(effect, INTERACTION, size, _of_pair(self.fit, effect))
        if effect.base is not None:
            return Entry(effect, effect.shape.value, size, _of_bands(effect))
        return Entry(effect, effect.shape.value, size, _of_number(self.fit, effect))


def free_owners(fit: Fit) -> tuple[Mask, Mask]:
    """By owner: whether any of its columns is unpenalized, and whether all are."""
    owners = fit.encoder.owners
    free = np.bincount(owners, ~fit.penalized)
    return free > 0, free == np.bincount(owners, fit.encoder.present)


def _of_bands(effect: MainEffect) -> list[Item]:
    side = effect.exact.side
    values = effect.exact.effect.tolist()
    rows = effect.exact.rows.tolist()
    shares = (effect.weights / effect.weights.sum()).tolist()
    low = side.low.tolist()
    high = side.high.tolist()
    items = []
    for band in effect.merged():
        first = band.start
        own = slice(band.start, band.stop)
        if first != side.gap_line or shares[first] > 0:
            item = Item(band_label(side, band), values[first], rows=sum(rows[own]), share=sum(shares[own]))
            items.append(item._replace(is_base=effect.base in band, low=low[first], high=high[first]))
    return items


def _of_number(fit: Fit, effect: MainEffect) -> list[Item]:
    """Its gaps count from the variable's mean."""
    lines, curve = effect.exact, effect.curve
    at_mean = 0.0
    if curve is None:
        at_mean = lines.slope.item(0) * fit.means.item(fit.encoder.plain_column(effect.owner))
        items = [Item("", lines.slope.item(0), PER_UNIT, lines.rows.item(0))]
    elif curve.is_straight:
        items = [Item("", curve.coefs.item(0), PER_UNIT, lines.rows.item(0))]
    else:
        x = _round_numbers(curve.basis.knots)
        items = [Item(f"at {value_of_variable(at)}", value) for at, value in zip(x, curve.at(x).tolist(), strict=True)]
    gap = lines.side.gap_line
    if gap is not None and lines.effect[gap] != at_mean:
        items.append(Item(lines.side.levels[0], lines.effect.item(gap) - at_mean, rows=lines.rows.item(gap)))
    return items


def _round_numbers(x: Floats) -> Floats:
    """With as few digits as keep them apart."""
    for digits in range(DIGITS - 1, EXACT_DIGITS):
        rounded = np.array([float(f"{value:.{digits}g}") for value in x])
        if (np.abs(rounded - x) <= np.diff(x).min() / 10).all():
            return rounded
    return x


def _of_pair(fit: Fit, effect: Interaction) -> list[Item]:
    bases = (effect.basis.left, effect.basis.right)
    numbers = [side for side, basis in zip(effect.sides, bases, strict=True) if isinstance(basis, Line)]
    per = ""
    if numbers:
        per = f"{PER_UNIT} of {' × '.join(_centred(fit, side) for side in numbers)}"
    first, second = (_conditions(side, basis) for side, basis in zip(effect.sides, bases, strict=True))
    values = effect.factors[:, :, int(isinstance(bases[0], Line)), int(isinstance(bases[1], Line))]
    unmet = [None if _has_gaps(basis) else side.gap_line for side, basis in zip(effect.sides, bases, strict=True)]
    items = []
    for i, j in np.argwhere(values).tolist():
        if i != unmet[0] and j != unmet[1]:
            label = ", ".join(filter(None, [first[i], second[j]]))
            items.append(Item(label, values.item(i, j), per, effect.rows.item(i, j)))
    return items


def _has_gaps(basis: OfVariable) -> bool:
    """Whether training met any. A line's gaps have no effect."""
    if isinstance(basis, Line):
        return False
    return MISSING_LEVEL in basis.variable.level_positions or bool(basis.counts[0, GAP])


def _conditions(side: Side, basis: OfVariable) -> list[str]:
    if isinstance(basis, Line):
        return [""] * len(side)
    name = side.variable.name
    return [
        f"{name} {label}" if k < side.n_ranges else f"{name} = {label}" for k, label in enumerate(line_labels(side))
    ]


def _centred(fit: Fit, side: Side) -> str:
    digits = digits_within(side.centre, spread_of(fit, side.variable.position))
    return f"({side.variable.name} {'+' if side.centre < 0 else '-'} {value_of_variable(abs(side.centre), digits)})"


def levels_of(effects: list[MainEffect], most: int) -> Ints:
    """For a chart of one factor: the base and the lines that matter most, by effect unless they have an order."""
    first = effects[0]
    values = np.array([effect.exact.effect for effect in effects])
    typical = np.quantile(values, 0.5, axis=1, keepdims=True, method="lower")  # a lasso leaves most levels there
    importance = first.weights * ((values - typical) ** 2).sum(axis=0)
    importance[first.base] = np.inf
    seen = np.flatnonzero(first.weights > 0)
    lines = np.sort(seen[np.lexsort([-first.weights[seen], -importance[seen]])[:most]])
    if first.exact.side.variable.ranked or len(effects) > 1:
        return lines
    return lines[np.argsort(-values[0, lines], kind="stable")]
