"""A table's columns as a matrix: numbers as they are, and factors as indicators that stay sparse."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath._support.vectors import listing
from lambdapath.designs import DenseMatrix, Matrix, SparseMatrix
from lambdapath.inputs.arguments import suggestion
from lambdapath.inputs.arrays import as_matrix
from lambdapath.inputs.schema import MISSING_LEVEL, Schema, Variable
from lambdapath.inputs.tables import Labels, LevelCounts, Table
from lambdapath.inputs.text import NotNumbersError, as_float, check_case, check_factor

GAP, UNSEEN = -1, -2
Columns = dict[str, "Floats | Labels"]


def categorical_names(table: Table, categorical: Any, predictors: list[str], named: bool) -> set[str]:
    given = (
        []
        if categorical is None
        else [categorical]
        if np.ndim(categorical) == 0 and not isinstance(categorical, set)
        else categorical
    )
    names = {
        table.find(name if named or isinstance(name, str) else f"x{name}", "`categorical` names") for name in given
    }
    if stray := names - set(predictors):
        raise ValueError(f"categorical names {listing(sorted(stray))}, which is not a predictor.")
    return names


def read_labels(table: Table, names: Iterable[str], factors: set[str]) -> Columns:
    """The columns that are not plainly numeric."""
    return {name: table.read(name, name in factors) for name in names if name in factors or not table.is_number(name)}


def learn_factor(name: str, found: LevelCounts, asked: bool) -> Variable:
    labels, gaps = list(found.rows), found.gaps
    if labels and not found.declared:
        check_factor(name, labels, np.array(list(found.rows.values())), np.array(list(found.first.values())))
    if not asked:
        check_case(f"Column {name!r}", labels, ", or name the column in `categorical` if they really differ")
    numeric = all(as_float(label) is not None for label in labels)
    levels = sorted(labels, key=(lambda label: (float(label), label)) if numeric else None)
    return Variable(
        name, (*levels, MISSING_LEVEL) if (gaps and MISSING_LEVEL not in levels) or not levels else tuple(levels)
    )


def level_codes(variable: Variable, column: Labels) -> Ints:
    """Each row's position among the variable's levels, or GAP or UNSEEN."""
    assert variable.levels is not None
    position = {level: k for k, level in enumerate(variable.levels)}
    # Readers of files turn the code "01" into 1, and True into "TRUE".
    loose: dict[Any, int] = {}
    if not position.keys() >= set(column.labels):
        for level, k in position.items():
            loose[_loosely(level)] = UNSEEN if _loosely(level) in loose else k
    codes = [position[label] if label in position else loose.get(_loosely(label), UNSEEN) for label in column.labels]
    return np.array([*codes, position.get(MISSING_LEVEL, GAP)])[column.codes]


def _loosely(label: str) -> Any:
    number = as_float(label) if len(label) < 16 else None
    return label.casefold() if label.casefold() in ("true", "false") else label if number is None else number


def unseen_error(variable: Variable, column: Labels, rows: Ints) -> ValueError:
    assert variable.levels is not None
    labels = [column.labels[code] for code in np.unique(column.codes[rows])]
    return ValueError(
        f"Column {variable.name!r} has levels that the model has not seen: {listing(labels)} (first in row {rows[0]})."
        f"{suggestion(labels[0], variable.levels)} Pass unseen='average' to give them the factor's mean effect."
    )


def require_numbers(name: str, column: "Floats | Labels") -> Floats:
    if not isinstance(column, Labels):
        return column
    truth = {"True": 1.0, "False": 0.0}
    numbers = [truth.get(label, as_float(label)) for label in column.labels]
    if None in numbers:
        odd = numbers.index(None)
        raise NotNumbersError(name, column.labels[odd], int((column.codes == odd).argmax()))
    return np.array([*numbers, np.nan], dtype=float)[column.codes]


def encode(table: Table, schema: Schema, numbers: dict[str, Floats], codes: dict[str, Ints]) -> Matrix:
    """`numbers` holds the numeric variables that the table does not store as numbers."""
    variables, n = schema.variables or (), table.shape[0]
    if not (numbers or codes):
        return as_matrix(table.numbers([variable.name for variable in variables]))

    def values(name: str) -> Floats:
        return numbers[name] if name in numbers else require_numbers(name, table.read(name))

    if schema.width <= 3 * len(variables) or n * schema.width <= 10**5:
        runtime.require_memory(
            8.0 * n * schema.width, "Encoding the table", "Pass a Dask frame, which is read in parts."
        )
        dense = np.zeros((n, schema.width), order="F")
        for variable, span in schema.spans():
            if variable.levels is None:
                dense[:, span.start] = values(variable.name)
            else:
                place, on = _indicator(variable, codes[variable.name])
                dense[on, span.start + place[on]] = 1.0
        return DenseMatrix(dense)

    # Every row stores one entry for each variable, so the arrays can be filled in place.
    runtime.require_memory(
        12.0 * n * len(variables), "Encoding the table", "Pass a Dask frame, which is read in parts."
    )
    index_type = np.int32 if n * len(variables) < 2**31 else np.int64
    data, places = np.empty((n, len(variables))), np.empty((n, len(variables)), index_type)
    for k, (variable, span) in enumerate(schema.spans()):
        if variable.levels is None:
            data[:, k], places[:, k] = values(variable.name), span.start
        else:
            place, data[:, k] = _indicator(variable, codes[variable.name])
            places[:, k] = span.start + place.clip(0)
    starts = np.arange(0, data.size + 1, len(variables), dtype=index_type)
    return SparseMatrix(sp.csr_array((data.ravel(), places.ravel(), starts), shape=(n, schema.width)))


def _indicator(variable: Variable, codes: Ints) -> tuple[Ints, Mask]:
    place = codes - (len(variable.levels or ()) - variable.width)
    return place, place >= 0


def check_names(variables: Sequence[Variable]) -> None:
    seen: set[str] = set()
    for name in (name for variable in variables for name in variable.feature_names):
        if name in seen:
            raise ValueError(f"Two columns would both be named {name!r}. Rename one.")
        seen.add(name)
