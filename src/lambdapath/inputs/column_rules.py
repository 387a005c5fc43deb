"""The options that have a value for each column: penalty factors, limits, groups and the start."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath._support.vectors import as_array, as_numbers, gaps_in
from lambdapath.inputs.arguments import suggestion
from lambdapath.inputs.options import Options
from lambdapath.inputs.schema import Schema


@dataclass(frozen=True)
class ColumnRules:
    """How each column is penalized and limited, in its own units."""

    factor: Floats
    lower: Floats
    upper: Floats
    groups: Ints | None  # a label for each column, below the number of columns
    group_size: Floats  # the |g| whose root multiplies the norm of the column's group
    scale: Floats  # s_j, or NaN where that is the column's standard deviation
    init: Floats | None  # (outputs, columns)


def read_rules(options: Options, penalty_factor: Any, schema: Schema, n_outputs: int) -> ColumnRules:
    """`penalty_factor` is the option, or what the caller's function gave."""

    def require(good: Mask, values: Floats, name: str, rule: str) -> None:
        if not good.all():
            raise ValueError(f"{name} is {values[good.argmin()]} for {schema.describe(int(good.argmin()))}: {rule}.")

    factor = _by_column(penalty_factor, "penalty_factor", schema, 1.0)
    lower, upper = (
        _by_column(options.per_column.lower, "lower", schema, -np.inf),
        _by_column(options.per_column.upper, "upper", schema, np.inf),
    )
    require(factor >= 0, factor, "penalty_factor", "it must be 0 (unpenalized), positive, or inf (left out)")
    require(lower <= 0, lower, "lower", "limits need lower ≤ 0 ≤ upper")
    require(upper >= 0, upper, "upper", "limits need lower ≤ 0 ≤ upper")

    groups = None if options.per_column.groups is None else _groups(options.per_column.groups, schema)
    shared = np.full(schema.width, n_outputs > 1 and options.family.groups_outputs)
    if groups is not None:
        shared |= np.bincount(groups)[groups] > 1
        least = np.full(groups.max() + 1, np.inf)
        np.minimum.at(least, groups, factor)
        require(
            (factor == least[groups]) | np.isinf(factor),
            factor,
            "penalty_factor",
            "it must be the same throughout a group",
        )
    if shared.any() and options.objective.l1_ratio > 0:
        rule = "limits are not supported where a group of columns, or several outputs, share one penalty"
        shared &= (factor > 0) & (factor < np.inf)
        require(~shared | np.isinf(lower), lower, "lower", rule)
        require(~shared | np.isinf(upper), upper, "upper", rule)

    init = None
    if options.study.init is not None:
        rows = as_numbers(options.study.init, "init") if np.ndim(options.study.init) == 2 else [options.study.init]
        init = np.array([_by_column(row, "init", schema, 0.0) for row in rows])
        if len(init) != n_outputs:
            raise ValueError(f"init needs a row for each of the {n_outputs} outputs, and has {len(init)}.")
        for row in init:
            require(
                np.isfinite(row) & (row >= lower) & (row <= upper),
                row,
                "init",
                "it must be finite and within the limits",
            )
    group_size = np.ones(schema.width) if groups is None else np.bincount(groups)[groups].astype(float)
    scale = np.full(schema.width, np.nan if options.objective.standardize else 1.0)
    return ColumnRules(factor, lower, upper, groups, group_size, scale, init)


def _by_name(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    is_series = hasattr(value, "to_dict") and hasattr(value, "index") and np.ndim(value) == 1
    return value.to_dict() if is_series and list(value.index) != list(range(len(value))) else None


def _places(keys: Any, name: str, schema: Schema) -> list[int | slice]:
    """The columns for each key: a feature's name, a factor's name, or an array's column number."""
    known: dict[str, int | slice] = {feature: j for j, feature in enumerate(schema.feature_names)}
    known |= {variable.name: span for variable, span in schema.spans()}
    labels = [str(key).strip() if schema.named or isinstance(key, str) else f"x{key}" for key in keys]
    for key, label in zip(keys, labels, strict=True):
        if label not in known:
            raise ValueError(f"{name} names {key!r}, which is not a predictor.{suggestion(label, known)}")
    return [known[label] for label in labels]


def _spread(values: np.ndarray, name: str, schema: Schema) -> np.ndarray:
    """One value for each feature, from as many or from one for each of a table's predictors."""
    if values.shape == (schema.width,):
        return values
    if schema.variables is not None and values.shape == (len(schema.variables),):
        return np.repeat(values, [variable.width for variable in schema.variables])
    raise ValueError(
        f"{name} has shape {values.shape}, but X has {len(schema.variables or ()) or schema.width} columns."
    )


def _by_column(value: Any, name: str, schema: Schema, default: float) -> Floats:
    if value is None:
        return np.full(schema.width, default)
    if (mapping := _by_name(value)) is None:
        values = as_numbers(value, name)
        return _spread(values, name, schema) if values.ndim else np.full(schema.width, values)
    values = np.full(schema.width, default)
    given = zip(_places(mapping, name, schema), as_numbers(list(mapping.values()), name), strict=True)
    for place, number in sorted(given, key=lambda pair: isinstance(pair[0], int)):  # one level overrides its factor
        values[place] = number
    return values


def _groups(value: Any, schema: Schema) -> Ints:
    """Numbers the groups by their first column."""
    labels = np.empty(schema.width, object)
    if isinstance(value, str):
        if value != "factors":
            raise ValueError(f"groups must be 'factors', a label for each column or a dict of labels, not {value!r}.")
        if schema.variables is None:
            raise ValueError("groups='factors' needs a table, or columns named in `categorical`.")
        for variable, span in schema.factors():
            labels[span] = variable.name
    elif (mapping := _by_name(value)) is not None:
        for place, label in zip(_places(mapping, "groups", schema), mapping.values(), strict=True):
            if np.ndim(label):
                raise TypeError(f"groups must map each column's name to its group's label, but has {label!r}.")
            labels[place] = label
    else:
        given = _spread(as_array(value, "groups"), "groups", schema)
        labels[~gaps_in(given)] = given[~gaps_in(given)]
    numbers: dict[Any, int] = {}
    return np.array(
        [numbers.setdefault((j,) if label is None else label, len(numbers)) for j, label in enumerate(labels)]
    )
