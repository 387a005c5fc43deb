"""Columns of labels: normalizing them, counting them, and matching them to the levels of a fitted factor."""

import calendar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.types import Array, Ints, Mask
from lambdapath._support.vectors import as_label, format_list, missing_mask
from lambdapath.errors import Argument, InputError, MessagePart, Row, Use
from lambdapath.inputs.arguments import suggestion
from lambdapath.inputs.diagnostics import as_float
from lambdapath.inputs.schema import MISSING, MISSING_LEVEL, UNSEEN, Variable

EXACT_DIGITS = 15  # A longer integer may not be exact as a float.
BOOLEAN_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))

# The names of the days and the months, whole or abbreviated, each with its place in the calendar.
_NAMES = [name.casefold() for name in (*calendar.day_name, *calendar.month_name[1:])]
CALENDAR = {name[:length]: k for k, name in enumerate(_NAMES, 1) for length in (3, 4, 5, None)}


class CategoryOrder(NamedTuple):
    """The order that a categorical type gives its values. `ranked` says that the type is an ordered one."""

    values: tuple[Any, ...]
    ranked: bool


class DistinctValues(NamedTuple):
    """A column as `codes` into its distinct `values`. A missing value has the code MISSING."""

    codes: Ints
    values: list[Any]
    order: CategoryOrder | None


@dataclass(frozen=True)
class LevelCounts:
    """For each label of a column, the number of rows that have it and the first such row."""

    rows: dict[str, int] = field(default_factory=dict)
    first: dict[str, int] = field(default_factory=dict)
    has_missing: bool = False  # whether missing values occur and need a level
    declared: bool = False  # whether the column's type already makes it a factor
    orders: frozenset[CategoryOrder] = frozenset()  # a set, because partitions may disagree

    def merged(self, later: "LevelCounts", offset: int) -> "LevelCounts":
        """Add the counts of a `later` partition, whose first row is row `offset`."""
        rows = {label: self.rows.get(label, 0) + later.rows.get(label, 0) for label in self.rows | later.rows}
        first = {label: self.first[label] if label in self.first else offset + later.first[label] for label in rows}
        declared = self.declared or later.declared
        return LevelCounts(rows, first, self.has_missing or later.has_missing, declared, self.orders | later.orders)


def agreed_order(orders: frozenset[CategoryOrder]) -> CategoryOrder | None:
    """Return the longest of the partitions' orders if every other is a subsequence of it, and otherwise None."""
    if not orders:
        return None
    longest = max(orders, key=lambda order: len(order.values))
    for order in orders:
        members = set(order.values)
        if tuple(value for value in longest.values if value in members) != order.values:
            return None
    return longest


@dataclass(frozen=True)
class Labels:
    """A column as `codes` into `labels`. A missing value has the code MISSING."""

    codes: Ints
    labels: list[str]
    declared: bool  # whether the column's type already makes it a factor
    order: CategoryOrder | None = None

    @classmethod
    def of(cls, found: DistinctValues, declared: bool) -> "Labels":
        """Convert values to labels, merging those that give the same one. A blank label is a missing value."""
        position: dict[str, int] = {}
        merged = [position.setdefault(text, len(position)) if text else MISSING for text in map(as_label, found.values)]
        order = found.order and found.order._replace(values=tuple(dict.fromkeys(map(as_label, found.order.values))))
        return cls(np.array([*merged, MISSING])[found.codes], list(position), declared, order)

    def counts(self, rows: Mask, with_missing: bool) -> LevelCounts:
        present = np.flatnonzero(rows & (self.codes >= 0))
        counts = np.bincount(self.codes[present], minlength=len(self.labels))
        first = np.zeros(len(self.labels), np.int64)
        first[self.codes[present[::-1]]] = present[::-1]  # The last assignment wins, so the rows are reversed.
        used = np.flatnonzero(counts)
        return LevelCounts(
            rows={self.labels[k]: int(counts[k]) for k in used},
            first={self.labels[k]: int(first[k]) for k in used},
            has_missing=with_missing and len(present) < rows.sum(),
            declared=self.declared,
            orders=frozenset([self.order] if self.order else []),
        )

    def level_codes(self, variable: Variable) -> Array:
        """Return each row's index among the variable's levels, or MISSING or UNSEEN, in the narrowest integer type."""
        position = variable.level_positions
        by_key: dict[Any, int] = {}
        if not position.keys() >= set(self.labels):
            for level, k in position.items():
                by_key[comparison_key(level)] = UNSEEN if comparison_key(level) in by_key else k
        aliases = boolean_aliases(position)
        codes = [
            position[label]
            if label in position
            else by_key.get(comparison_key(label), aliases.get(label.casefold(), UNSEEN))
            for label in self.labels
        ]
        narrowest = np.min_scalar_type(UNSEEN - len(position))
        return np.array([*codes, position.get(MISSING_LEVEL, MISSING)], narrowest)[self.codes]

    def unseen(self, variable: Variable, rows: Ints) -> list[MessagePart]:
        """Return the opening sentence of a message about the unseen levels in these rows."""
        listed = format_list(self._labels_in(rows))
        opening = f"Column {variable.name!r} has levels that the model has not seen: {listed}"
        return [opening, " (first in ", Row.first(rows), ")."]

    def unseen_error(self, variable: Variable, rows: Ints) -> InputError:
        """Build the error for unseen levels. If no label is known, averaging would remove the factor's effect."""
        unseen = self._labels_in(rows)
        levels = [level for level in variable.level_positions if level != MISSING_LEVEL]
        hint = suggestion(unseen[0], levels) or f" Its levels in the model are {format_list(levels)}."
        is_boolean = bool(boolean_aliases(variable.level_positions))
        advice: list[MessagePart] = [" Pass ", Use(unseen="average"), " to give them the factor's mean effect."]
        if len(unseen) == len(self.labels) and (len(unseen) > 1 or is_boolean):
            advice = [
                " No row has a level that the model knows, so spell them as in training. With ", Argument("unseen"),
                " set to 'average', the column would have no effect at all.",
            ]  # fmt: skip
        return InputError(*self.unseen(variable, rows), hint, *advice, column=variable.name, cell=unseen[0])

    def refuse_other_case(self, variable: Variable, rows: Ints) -> None:
        """Raise for "Diesel" where the model knows "diesel". That is a typing error, which averaging would hide."""
        known = {level.casefold(): level for level in variable.level_positions}
        for label in self._labels_in(rows):
            if label.casefold() in known:
                row = rows[(self.codes[rows] == self.labels.index(label)).argmax()]
                raise InputError(
                    f"Column {variable.name!r} has {label!r} in ",
                    Row(int(row)),
                    f", which differs from a level of the model only in letter case. Did you mean "
                    f"{known[label.casefold()]!r}? Spell it that way.",
                    column=variable.name,
                    cell=label,
                )

    def _labels_in(self, rows: Ints) -> list[str]:
        return [self.labels[code] for code in np.unique(self.codes[rows])]


def match_classes(values: Array, classes: Array) -> Array:
    """Replace each value of y that is a class written in another way, such as "1.0" for "1", by that class."""
    known = classes.tolist()
    by_key = {comparison_key(label): label for label in known}
    if len(by_key) < len(known):
        return values
    matches = {
        value: by_key.get(comparison_key(as_label(value)), value) for value in set(values[~missing_mask(values)])
    }
    return np.array([matches.get(value, value) for value in values.tolist()], object)


def boolean_aliases(positions: dict[str, int]) -> dict[str, int]:
    """If the levels are a pair such as no and yes, map every way to write such a pair to the level's index."""
    if len(positions) - (MISSING_LEVEL in positions) == 2:
        levels = {level.casefold(): k for level, k in positions.items() if level != MISSING_LEVEL}
        for used in BOOLEAN_PAIRS:
            if levels.keys() == set(used):
                return {word: levels[used[k]] for pair in BOOLEAN_PAIRS for k, word in enumerate(pair)}
    return {}


def comparison_key(label: str) -> Any:
    """Return a key that survives a file reader's turning "01" into 1, True into "TRUE", or float32 into float64."""
    truth = {"true": 1.0, "false": 0.0}
    number = truth.get(label.casefold(), as_float(label))
    if number is None or not abs(number) < 10**EXACT_DIGITS:
        return label
    narrow = np.float32(number)
    return float(str(narrow)) if float(narrow) == number and not number.is_integer() else number
