"""Giving a column's values their meaning: the order of its levels, the positive class, or the events of a status."""

import re
from collections.abc import Collection
from itertools import compress
from typing import Any

from lambdapath._support.vectors import as_label, format_list
from lambdapath.cli.messages import note
from lambdapath.cli.parsing import splits_at
from lambdapath.cli.reading.source import ColumnKind, DataFile, WrappedFile
from lambdapath.errors import Argument, InputError, MessagePart, Use
from lambdapath.families.fine_gray import MAX_PLAIN_STATUSES
from lambdapath.inputs.codebook import ValueLabels, are_events, split_values, value_key
from lambdapath.inputs.diagnostics import FEW_LABELS, as_float

EVENT_WORD = re.compile(r"\b(dead|died|death|deceased|event|failed|failure|relapsed?|recurred|recurrence)\b", re.I)
CENSORED_WORD = re.compile(r"\b(alive|living|censored|survived|survivor)\b", re.I)
NEGATION = re.compile(r"\b(no|not|non|free|without)\b", re.I)


def distinct(column: Any) -> list[Any]:
    """Return the values of a pandas or Dask column, without missing or blank ones."""
    if hasattr(column, "dask"):
        column = column.map_partitions(lambda part: part.dropna().drop_duplicates()).compute()
    return [value for value in column.dropna().unique().tolist() if as_label(value)]


def recoded(column: Any, replacements: dict[Any, Any], dtype: Any) -> Any:
    """Replace the values of a pandas or Dask column. Any other value becomes missing."""

    def recode(part: Any) -> Any:
        return part.astype(object).map(replacements).astype(dtype)

    return column.map_partitions(recode, meta=recode(column._meta)) if hasattr(column, "dask") else recode(column)


def parse_orders(typed: list[str] | None, columns: Collection[str]) -> dict[str, list[str]]:
    """Return what `--order` gives for each column. That may be nothing, and a name or a level may hold "="."""
    orders: dict[str, list[str]] = {}
    for text in typed or ():
        cuts = splits_at(text, "=")
        if not cuts or text.strip() in columns:
            orders.setdefault(text.strip(), [])
            continue
        name, levels = next((cut for cut in cuts if cut[0] in columns), cuts[0])
        orders.setdefault(name, []).append(levels)
    return orders


def in_order(column: Any, typed: list[str], labels: ValueLabels) -> Any:
    """Return the column as an ordered categorical. Its levels keep the file's spelling, which new files will share."""
    import pandas as pd

    values = distinct(column)
    labelled = labels.get(column.name, {})
    cells = list(map(as_label, values))
    levels = split_values(typed, cells, labelled) if typed else _in_order_of_codes(column.name, cells, labelled)
    exact = {level: rank for rank, level in enumerate(levels)}
    if len(exact) < len(levels):
        twice = next(level for rank, level in enumerate(levels) if exact[level] != rank)
        raise InputError(Argument("order"), f" lists {twice!r} twice for column {column.name!r}.")
    by_key = {value_key(level): rank for level, rank in exact.items()}
    ranks = {value: exact.get(cell, by_key.get(value_key(cell))) for value, cell in zip(values, cells, strict=True)}
    if unlisted := [as_label(value) for value, rank in ranks.items() if rank is None]:
        raise InputError(
            f"Column {column.name!r} has {format_list(unlisted)}, which ", Argument("order"), " does not list. It "
            f"lists {format_list(levels)}. List every level, or mark a missing value with --na.",
        )  # fmt: skip
    by_rank: dict[Any, Any] = {}
    for value, rank in ranks.items():
        label, other = as_label(value), as_label(by_rank.setdefault(rank, value))
        if label != other and as_float(label) is None:
            raise InputError(
                f"Column {column.name!r} has both {other!r} and {label!r}. Spell them one way, or list both in ",
                Argument("order"), ".",
            )  # fmt: skip
    dtype = pd.CategoricalDtype([by_rank[rank] for rank in sorted(by_rank)], ordered=True)
    return recoded(column, {value: by_rank[rank] for value, rank in ranks.items()}, dtype)


def _in_order_of_codes(name: str, cells: list[str], labels: dict[str, str]) -> list[str]:
    """Sort cells that are numbers, or the labels of numbers."""
    codes = {label: code for code, label in labels.items()}
    numbers = {text: as_float(codes.get(text, text)) for text in cells}
    if None in numbers.values():
        raise InputError(
            Argument("order"), f" needs the levels of {name!r} from lowest to highest, as in {name}=low,mid,high. "
            f"They are {format_list(list(numbers))}.",
        )  # fmt: skip
    return sorted(numbers, key=lambda text: numbers[text] or 0)


def _events(
    column: Any, typed: list[str], values: list[Any], labels: ValueLabels, must_occur: bool = True
) -> list[Any]:
    """Return those of a column's values that `--event` names. At least one must occur, or all if `must_occur`."""
    cells = list(map(as_label, values))
    return list(compress(values, are_events(column.name, typed, cells, labels.get(column.name, {}), must_occur)))


def with_positive_class(column: Any, typed: list[str], labels: ValueLabels) -> Any:
    """Return a target of two values as a categorical whose second class is the one that `--event` names."""
    import pandas as pd

    values = distinct(column)
    events = _events(column, typed, values, labels)
    if len(values) != 2 or len(events) != 1:
        raise InputError(
            Argument("event"), f" names one of two classes, but it names {len(events):,} of the {len(values):,} values "
            f"in column {column.name!r}: {format_list(list(map(as_label, values)))}.",
        )  # fmt: skip
    classes = sorted(values, key=events.__contains__)
    return recoded(column, {value: value for value in values}, pd.CategoricalDtype(classes))


class EventCodedFile(WrappedFile):
    """A file whose status `column` is read as 1 where it holds one of the `events`, and as 0 elsewhere.

    `time` names the column of times, and is given only for a training file, which is checked more closely.
    """

    def __init__(self, source: DataFile, column: str, events: list[str], time: str | None = None) -> None:
        super().__init__(source)
        self._column, self._events, self._time = column, events, time

    def table(self, kinds: dict[str, ColumnKind]) -> tuple[Any, list[InputError]]:
        name = self._column
        table, errors = self.source.table(kinds | {name: ColumnKind.LABELS} if name in kinds else kinds)
        if name not in kinds or hasattr(table, "dask"):  # The library will refuse a Cox model on Dask, and say why.
            return table, errors
        values = distinct(table[name])
        is_training = self._time is not None
        if is_training and len(values) > MAX_PLAIN_STATUSES and len(values) > len(distinct(table[self._time])):
            raise InputError(
                f"Column {name!r} is given as the status, but has {len(values):,} different values, which is more "
                f"than {self._time!r} has. In ", Argument("y"), ", put the time first and the status last.",
            )  # fmt: skip
        events = _events(table[name], self._events, values, self.value_labels, must_occur=is_training)
        codes = {value: float(value in events) for value in values}
        others = [as_label(value) for value in values if value not in events]
        censored = sorted({cell if as_float(cell) is None else as_label(float(cell)) for cell in others})
        if is_training and len(censored) > 1:
            note(
                f"The statuses {format_list(censored)} all count as censored. If one is an event that prevents the "
                "modelled one, 1 − survival overstates the risk: give --cause and --censored in place of --event."
            )
        return table.assign(**{name: recoded(table[name], codes, float)}), errors


def codes_are_status(labels: dict[str, str]) -> bool:
    """Return whether these value labels are of a status in which 0 means censored, as far as their words tell."""
    zero, one = labels.get("0", ""), labels.get("1", "")
    is_reversed = _means_event(zero) or (CENSORED_WORD.search(one) and not NEGATION.search(one))
    return bool(zero) and not is_reversed


def _means_event(label: str) -> bool:
    return bool(EVENT_WORD.search(label)) and not NEGATION.search(label)


def check_status(name: str, column: Any, is_cox: bool) -> InputError | None:
    """Return an error if a survival target's status holds a few words or, for a Cox model, codes other than 0 and 1."""
    if hasattr(column, "dask"):
        return None
    labels = sorted(map(as_label, column.dropna().unique().tolist()))
    keys = set(map(value_key, labels))
    has_words = any(isinstance(key, str) for key in keys)
    if keys <= {0, 1, "true", "false"} or len(keys) > FEW_LABELS or not (has_words or is_cox):
        return None
    parts: list[MessagePart] = [f"Column {name!r} holds {format_list(labels)}. "]
    parts += ["A status must be 0 or 1, so" if is_cox else "If it is the status for a Cox model,"]
    # The wrong choice would invert every hazard ratio, so only an unambiguous word is offered.
    likely = [label for label in labels if _means_event(label)]
    if len(labels) == 2 and len(likely) == 1:
        parts += [" name the value that marks an event: ", Use(event=likely)]
    else:
        parts += [" give ", Argument("event"), " the value that marks an event. Every other value is then censored."]
    if len(labels) > 2:
        parts += [" If some are competing events, give ", Argument("cause"), " and ", Argument("censored"), " instead."]
    return InputError(*parts, column=name)
