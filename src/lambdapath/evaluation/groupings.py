"""The columns that `by=` names, and their division into the levels or bands in which a model is checked."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import ROUND_FLOOR, Decimal
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lambdapath._support.types import Array, Floats, Ints
from lambdapath._support.vectors import as_array, missing_mask
from lambdapath.errors import Argument, InputError
from lambdapath.inputs.decoding import decoded_values
from lambdapath.inputs.diagnostics import FEW_LABELS, as_float, could_be_date
from lambdapath.inputs.encoding.steps import shortest_decimal
from lambdapath.inputs.genotypes import Genotypes
from lambdapath.inputs.labels import CALENDAR, CategoryOrder, DistinctValues, Labels
from lambdapath.inputs.new_rows import open_new
from lambdapath.inputs.schema import MISSING, MISSING_LEVEL, Schema
from lambdapath.inputs.tables import as_table
from lambdapath.inputs.times import is_quantity, read_row_times
from lambdapath.presentation.formatting import DIGITS, MAX_DIGITS, format_value, round_trip_digits

N_BANDS, N_CROSSED_BANDS = 10, 4
MAX_EDGE_SHIFT = 0.2  # Rounding moves a band's edge by at most this share of the width of the bands beside it.


class ByColumn(NamedTuple):
    """A column to check by, with a value for each of the caller's rows."""

    values: Array
    order: CategoryOrder | None  # the order of its levels, if it is known to be a factor


class RowLevels(NamedTuple):
    """Each scored row's level. `is_ordered` says that the levels, other than the missing one, lie along a scale."""

    codes: Ints
    labels: list[str]
    is_ordered: bool


def read_by(by: Any, X: Any, covariates: Any, schema: Schema, n_rows: int) -> dict[str, list[ByColumn]]:
    """Read the columns that `by` names or holds: one for each of its variables, or the two that it crosses."""
    wanted = _wanted_columns(by, schema, n_rows)
    if any(isinstance(value, str) and ":" in value for value in wanted.values()):
        names = {
            *schema.positions,
            *(name for table in filter(None, map(as_table, (X, covariates))) for name in table.names),
        }
        wanted |= {key: tuple(crossed_names(value, names)) for key, value in wanted.items() if isinstance(value, str)}
    parts = {key: value if isinstance(value, tuple) and len(value) <= 2 else (value,) for key, value in wanted.items()}
    named = {key: [(part if isinstance(part, str) else key, part) for part in values] for key, values in parts.items()}
    return {key: [_read_column(*part, X, covariates, schema) for part in pairs] for key, pairs in named.items()}


def crossed_names(name: str, columns: Collection[str]) -> list[str]:
    """Return the two columns that a name such as "age:sex" crosses, or else the name alone."""
    cuts = ([name[:k].strip(), name[k + 1 :].strip()] for k, letter in enumerate(name) if letter == ":")
    return (
        [name] if name in columns else max(cuts, key=lambda cut: sum(part in columns for part in cut), default=[name])
    )


def _read_column(name: str, given: Any, X: Any, covariates: Any, schema: Schema) -> ByColumn:
    """Read one column from its name or its values. It may have missing values, and need not be a predictor."""
    role, is_variable = f"by[{name!r}]", isinstance(given, str) and given in schema.positions
    sources = open_new(X, covariates, {role: given}, schema, np.empty(0, np.int64))
    tables = sources.named_tables()
    if isinstance(given, str) and not (tables and given in tables):
        if given in schema.positions and as_table(sources.given) is None and not isinstance(X, Genotypes):
            given = _array_column(X, schema.positions[given] - len(schema.covariates))
        elif tables:
            tables.find(given, "the argument ", Argument("by"), " names")
        else:
            raise InputError(Argument("by"), f" names {given!r}, which is not a column of X. Give a dict of values.")
    read = sources.dataset({role: given}, tables)
    values, order = read.per_row[role], read.orders[role]
    if tables and isinstance(given, str) and values.dtype.kind == "M":
        values = tables.holding(given).local_times(given)
    if people := sources.people:
        places = np.zeros(people.n_genotyped, np.int64)  # The people who were not matched are not scored.
        places[people.in_genotypes] = np.arange(len(values))
        values = values[places]
    factor = schema.factors.get(schema.positions.get(name, -1))
    if is_variable:
        values = decoded_values(schema.codebook, name, values, factor.levels if factor else None)
    if factor:
        levels = [level for level in factor.level_positions if level != MISSING_LEVEL]
        is_declared = factor.ranked or levels != sorted(levels)
        order = order or CategoryOrder(tuple(levels) if is_declared else (), factor.ranked)
    return ByColumn(values, order)


def _wanted_columns(by: Any, schema: Schema, n_rows: int) -> dict[str, Any]:
    """Return each column's values, or else its name in the data, by its name in the result."""
    if by is None:
        return {}
    if isinstance(by, Mapping):
        return {str(name): value for name, value in by.items()}
    if table := as_table(by):
        return {name: column.to_native() for name, column in zip(table.names, table.frame.iter_columns(), strict=True)}
    if getattr(by, "shape", None) == (n_rows,):
        return {str(getattr(by, "name", None) or "by"): by}
    items = by if np.iterable(by) and not isinstance(by, str) else [by]
    names = [":".join(map(schema.key, item)) if isinstance(item, tuple | list) else schema.key(item) for item in items]
    return {name: name for name in names}


def _array_column(X: Any, j: int) -> Array:
    return sp.csr_array(X)[:, [j]].toarray()[:, 0] if sp.issparse(X) else as_array(X, "X")[:, j]


def group_rows(columns: list[ByColumn], rows: Ints, weights: Floats) -> RowLevels:
    """Group these rows by one column, or by each combination of the levels of two that occurs."""
    if len(columns) == 1:
        return _levels(columns[0], rows, weights, N_BANDS)
    first, second = (_levels(column, rows, weights, N_CROSSED_BANDS) for column in columns)
    cells, codes = np.unique(first.codes * len(second.labels) + second.codes, return_inverse=True)
    pairs = zip(*np.divmod(cells, len(second.labels)), strict=True)
    return RowLevels(codes, [f"{first.labels[i]} & {second.labels[j]}" for i, j in pairs], False)


def _levels(column: ByColumn, rows: Ints, weights: Floats, n_bands: int) -> RowLevels:
    """Group these rows by their level. Numbers and dates with many values go into bands of about equal weight."""
    import pandas as pd

    values, order = column.values[rows], column.order
    known = ~missing_mask(values)
    found, distinct = pd.factorize(values[known])
    scale = None if order or not len(distinct) else _on_a_scale(np.asarray(distinct))
    if scale is None:
        read = Labels.of(DistinctValues(found, list(distinct), order), declared=False)
        declared = {label: k for k, label in enumerate(read.order.values if read.order else ())}
        labels = sorted(set(read.labels) - {MISSING_LEVEL}, key=_natural_order)
        labels.sort(key=lambda label: declared.get(label, len(declared)))
        position = {label: k for k, label in enumerate(labels)}
        found = np.array([*(position.get(label, MISSING) for label in read.labels), MISSING])[read.codes]
    else:
        found, labels = _bands(scale[found], weights[known], n_bands)
    codes = np.full(len(rows), MISSING)
    codes[known] = found
    if (codes == MISSING).any():
        codes, labels = np.where(codes == MISSING, len(labels), codes), [*labels, MISSING_LEVEL]
    return RowLevels(codes, labels, scale is not None or bool(order and order.ranked))


def _natural_order(label: str) -> tuple[float, str]:
    """Sort numbers by their value, days and months by the calendar, and "week 9" before "week 10"."""
    return as_float(label) or CALENDAR.get(label.casefold(), 0), re.sub(
        r"\d+", lambda digits: digits[0].zfill(MAX_DIGITS), label
    )


def _on_a_scale(distinct: Array) -> Array | None:
    """Return distinct values as numbers or NumPy times, or None if they are labels."""
    if distinct.dtype.kind in "fiumM":
        return distinct
    cells = distinct.tolist()
    if all(isinstance(cell, Real) and not isinstance(cell, bool) for cell in cells):
        return np.array(cells)
    if all(hasattr(cell, "strftime") or could_be_date(str(cell)) for cell in cells):
        with suppress(InputError):
            local = [cell.replace(tzinfo=None) if isinstance(cell, datetime) else cell for cell in cells]
            return read_row_times(np.array(local, object), None, Argument("by"))
    return None


def _bands(values: Array, weights: Floats, count: int) -> tuple[Ints, list[str]]:
    """Give each of a few values its own level, or else make bands.

    A band of whole numbers or dates is named by its lowest and highest value. Other bands get round edges.
    """
    distinct, ranks = np.unique(values, return_inverse=True)
    codes = ranks if len(distinct) <= FEW_LABELS else quantile_bins(ranks, weights, count)
    band_of = np.zeros(len(distinct), np.int64)
    band_of[ranks] = codes
    firsts = np.flatnonzero(np.diff(band_of, prepend=-1))
    if (
        len(distinct) > FEW_LABELS
        and len(firsts) > 1
        and distinct.dtype.kind == "f"
        and (np.round(distinct) != distinct).any()
    ):
        return _round_bands(values.astype(float), distinct[firsts[1:]].astype(float))
    ends = distinct[np.column_stack([firsts, np.append(firsts[1:], len(distinct)) - 1])]
    texts = _told_apart(np.unique(ends))
    return codes, [" to ".join(dict.fromkeys(texts[k] for k in pair)) for pair in np.unique(ends).searchsorted(ends)]


def _round_bands(values: Floats, starts: Floats) -> tuple[Ints, list[str]]:
    """Make bands that start at round numbers a little below these. The first band has no start."""
    finite = values[np.isfinite(values)]
    widths = np.diff(np.concatenate([[finite.min()], starts, [finite.max()]]))
    widths = np.where(widths > 0, widths, np.inf)
    room = np.minimum(np.minimum(widths[:-1], widths[1:]), np.ptp(finite)) * MAX_EDGE_SHIFT
    edges = starts.tolist()
    for k in np.flatnonzero(np.isfinite(starts)):
        unit = Decimal(1).scaleb(math.floor(math.log10(room[k])))
        edges[k] = float((Decimal(repr(edges[k])) / unit).to_integral_value(ROUND_FLOOR) * unit)
    texts = [format_value(edge, round_trip_digits(edge)) if math.isfinite(edge) else str(edge) for edge in edges]
    labels = [f"under {texts[0]}", *(f"{low} to under {high}" for low, high in pairwise(texts)), f"{texts[-1]} or more"]
    used, codes = np.unique(np.searchsorted(edges, values, "right"), return_inverse=True)
    for code, band in enumerate(used):
        if (members := values[codes == code]).min() == members.max():  # A very common value, such as 0, stands alone.
            labels[band] = format_value(shortest_decimal(members.item(0)))
    return codes, [labels[band] for band in used]


def _told_apart(values: Array) -> list[str]:
    """Write some distinct values as briefly as keeps them distinct."""
    if values.dtype.kind == "m":
        import pandas as pd

        return pd.TimedeltaIndex(values).astype(str).tolist()
    if values.dtype.kind != "M" and not is_quantity(values):
        return [f"{value:.0f}" for value in values]
    if values.dtype.kind == "M":
        choices = (np.datetime_as_string(values, unit).tolist() for unit in ("D", "m", "s", "ns"))
    else:
        first = MAX_DIGITS if (values == np.round(values)).all() else DIGITS
        choices = ([format_value(float(value), digits) for value in values] for digits in range(first, MAX_DIGITS + 1))
    return next((texts for texts in choices if len(set(texts)) == len(texts)), list(map(str, values)))


def quantile_bins(values: Array, weights: Floats, count: int) -> Ints:
    """Assign values to `count` bins of about equal weight. Ties share a bin, so there may be fewer bins."""
    ranks = np.unique(values, return_inverse=True)[1]
    weight = np.bincount(ranks, weights)
    middle = (weight.cumsum() - weight / 2) / weight.sum()
    return np.unique((middle * count).astype(np.int64).clip(max=count - 1), return_inverse=True)[1][ranks]
