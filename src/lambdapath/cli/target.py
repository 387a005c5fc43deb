"""The family for a target, when none was typed."""

from typing import Any

import numpy as np

from lambdapath.errors import Argument, InputError, Part, Use
from lambdapath.families import Binomial, Gaussian, Multinomial
from lambdapath.inputs.text import check_factor

FEWEST_IN_CLASS = 2  # so that every training fold has one


class UnclearTargetError(InputError):
    """Text that is no set of classes, such as names, dates, or amounts with a unit."""


def family_for(table: Any, target: list[str], vouched_for: bool) -> str:
    """Text and booleans are classes, and so is whatever `--categorical` has vouched for."""
    import pandas as pd

    column = table[target[0]]
    if len(target) > 1 or (column.dtype.kind in "fiumM" and not vouched_for):
        return Gaussian.name
    counts = column.value_counts(sort=False) if isinstance(column, pd.Series) else column.value_counts().compute()
    counts = counts[counts > 0]
    if pd.api.types.infer_dtype(list(counts.index)) not in ("string", "boolean") and not vouched_for:
        return Gaussian.name
    if len(counts) <= 2:
        return Binomial.name
    labels = list(counts.index)
    try:
        if not vouched_for:
            check_factor(target[0], labels, counts.to_numpy(int), np.zeros(len(labels), int))
    except InputError as error:
        cell = error.cell
        parts: list[Part] = [
            Argument("y", (target[0],)), f" is neither numbers nor plainly classes: it has {len(labels):,} different "
            f"values in {counts.sum():,} rows, such as {cell!r}. Make each cell a plain number, without "
            "units or signs of currency",
        ]  # fmt: skip
        if counts.min() >= FEWEST_IN_CLASS:
            parts += [" or, if they are classes, give ", Use(family=Multinomial.name)]
        raise UnclearTargetError(*parts, ".", column=target[0], cell=cell) from None
    return Multinomial.name
