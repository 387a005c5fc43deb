"""Reading the columns of new rows by the model's `Codebook`, as the command line read those of the training file."""

from collections.abc import Collection
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats
from lambdapath._support.vectors import as_label, format_list
from lambdapath.errors import InputError
from lambdapath.inputs.codebook import Codebook, are_events, coded, labelled, levels_gained, value_key
from lambdapath.inputs.dataset import Dataset
from lambdapath.inputs.diagnostics import as_float
from lambdapath.inputs.labels import DistinctValues, Labels, boolean_aliases, comparison_key
from lambdapath.inputs.schema import Schema
from lambdapath.inputs.tables import Table, labels_as_numbers


def decoded_levels(book: Codebook, name: str, column: Labels, levels: Collection[str]) -> Labels:
    """Make a factor's markers missing, and replace its codes by their labels if that gives more known levels."""
    if not book:
        return column
    book.refuse_codes(name, column.labels)
    cells = _without_markers(book, name, column.labels)
    refuse_recoded(book, name, cells, levels)
    words = labelled(cells, book.labels(name))
    return _relabelled(column, words if levels_gained(cells, words, levels) > 0 else cells)


def overrules_truth_values(book: Codebook, name: str, levels: Collection[str]) -> bool:
    """Return whether the codes of a yes-or-no factor contradict the usual 0 and 1, as with 1 for no and 2 for yes."""
    if not book.labels(name):
        return False
    positions = {level: k for k, level in enumerate(levels)}
    aliases = boolean_aliases(positions)
    return any(
        code in aliases and aliases[code] != positions[level] for code, level in book.codes(name, levels).items()
    )


def refuse_recoded(book: Codebook, name: str, cells: list[str], levels: Collection[str]) -> None:
    """Raise if such a factor has a 0 or a 1 that is not a code. The column was recoded, and would be misread."""
    if overrules_truth_values(book, name, levels):
        codes = book.codes(name, levels)
        strangers = {0, 1} - set(map(value_key, book.labels(name)))
        if found := [cell for cell in cells if value_key(cell) in strangers]:
            meanings = " and ".join(f"{code} for {level!r}" for code, level in codes.items())
            raise InputError(
                f"Column {name!r} has {found[0]}, but the training file had {meanings}. Use those codes or labels.",
                column=name,
            )


def decoded_numbers(book: Codebook, name: str, table: Table) -> Floats:
    """Read a numeric variable with NaN for its markers. A label, such as that of a scale's end, stands for its code."""
    column = table.read(name)
    if isinstance(column, Labels):
        return _as_numbers(book, name, column)
    if any(as_float(label) not in (None, as_float(code)) for code, label in book.labels(name).items()):
        return _as_numbers(book, name, _as_labels(column))
    book.refuse_codes(name, column)
    markers = book.missing_numbers(name)
    with np.errstate(over="ignore"):
        return np.where(np.isin(column, [*markers, *np.array(markers, np.float32)]), np.nan, column)


def decoded_values(book: Codebook, name: str, values: Array, known: Collection[Any] | None) -> Array:
    """Decode an array, as numbers or else as the `known` levels or classes."""
    if not (book.markers(name) or book.labels(name) or book.refused_codes(name)):
        return values
    if known is None:
        return _as_numbers(book, name, _as_labels(values))
    levels = {as_label(level): level for level in known}
    column = decoded_levels(book, name, _as_labels(values), levels)
    by_key = {comparison_key(label): level for label, level in levels.items()}
    found = [levels.get(label, by_key.get(comparison_key(label), label)) for label in column.labels]
    return np.array([*found, None], object)[column.codes]


def decode_roles(dataset: Dataset, given: dict[str, Any], schema: Schema) -> None:
    """Decode each column of y, the offset and so on that has the name of the column that held that role in training."""
    for role, values in dataset.per_row.items():
        trained = schema.roles.get(role) or ()
        columns = list(values.reshape(len(values), -1).T)
        names = dataset.role_columns[role] or _own_names(given[role])
        if len(names) == len(columns) and any(name in trained for name in names):
            pairs = zip(names, columns, strict=True)
            columns = [_decoded_role(schema, role, name, cells) if name in trained else cells for name, cells in pairs]
            dataset.per_row[role] = np.column_stack(columns).reshape(values.shape)


def markers_hint(book: Codebook, names: list[str]) -> str:
    """Return a sentence for an error about missing values in these columns, which the caller may not see as missing."""
    listed = [f"{format_list(cells)} in {name!r}" for name in names if (cells := book.markers(name))]
    return f"As in the training file, a missing value may be written as {', or '.join(listed)}. " if listed else ""


def _own_names(value: Any) -> list[Any]:
    """Return the names of a frame's columns, or of a series or a tuple of them."""
    if isinstance(value, tuple):
        return [getattr(column, "name", None) for column in value]
    columns = getattr(value, "column_names", None) or getattr(value, "columns", None)
    return [getattr(value, "name", None)] if columns is None else list(columns)


def _decoded_role(schema: Schema, role: str, name: str, values: Array) -> Array:
    is_last_of_y = role == "y" and name == (schema.roles["y"] or [""])[-1]
    known = schema.y_labels if is_last_of_y else schema.strata if role == "strata" else None
    if is_last_of_y and known is None and schema.codebook.events:
        return _events(schema.codebook, name, _as_labels(values))
    return decoded_values(schema.codebook, name, values, None if known is None else known.tolist())


def _as_labels(values: Array) -> Labels:
    import pandas as pd

    codes, distinct = pd.factorize(values)
    return Labels.of(DistinctValues(codes, list(distinct), None), declared=False)


def _events(book: Codebook, name: str, stored: Labels) -> Floats:
    """Return a status as 1 for an event, and as 0 for any other value. The caller may have done that already."""
    labels = book.labels(name)
    column = decoded_levels(book, name, stored, list(labels.values()))
    cells = column.labels
    if {"true", "false"} & set(map(value_key, book.events)):  # Beside a column of times, booleans become numbers.
        cells = [{"0": "false", "1": "true"}.get(cell, cell) for cell in cells]
    try:
        return np.array([*are_events(name, book.events, cells, labels, must_occur=False), np.nan])[column.codes]
    except InputError:
        if set(map(comparison_key, stored.labels)) <= {0, 1} and not set(stored.labels) <= labels.keys():
            return labels_as_numbers(name, stored)
        raise InputError(
            f"In the training file, {format_list(book.events)} in column {name!r} marked an event, but these rows have "
            f"only {format_list(cells)}.",
            column=name,
        ) from None


def _without_markers(book: Codebook, name: str, cells: list[str]) -> list[str]:
    markers, numbers = set(book.markers(name)), set(book.missing_numbers(name))
    return ["" if cell in markers or as_float(cell) in numbers else cell for cell in cells]


def _as_numbers(book: Codebook, name: str, column: Labels) -> Floats:
    book.refuse_codes(name, column.labels)
    codes = coded(_without_markers(book, name, column.labels), book.labels(name))
    return labels_as_numbers(name, _relabelled(column, _without_markers(book, name, codes)))


def _relabelled(column: Labels, cells: list[str]) -> Labels:
    """Give the column these labels in place of its own. An empty one is a missing value."""
    return Labels.of(DistinctValues(column.codes, cells, None), column.declared)
