"""The values that go with each row of X: y, weights, offset, exposure, strata and fold groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath._support.vectors import as_array, as_numbers, codes_of, gaps_in, refuse
from lambdapath.families import Family, Outcome
from lambdapath.inputs.tables import Table


def column_names(value: Any, n_rows: int | None = None) -> list[str] | None:
    """The names, if `value` names columns. A list with an entry for each row is labels instead."""
    if isinstance(value, str):
        return [value]
    several = isinstance(value, tuple | list) and len(value) > 0 and all(isinstance(name, str) for name in value)
    return list(value) if several and (len(value) != n_rows or (isinstance(value, tuple) and len(value) <= 3)) else None


def _check_alignment(role: str, value: Any, table: Table | None) -> None:
    """Rows are paired by position, so a pandas index in another order is more likely a slip than a wish."""
    ours, theirs = getattr(table.frame.to_native(), "index", None) if table else None, getattr(value, "index", None)
    if ours is None or theirs is None or not hasattr(theirs, "equals") or ours.equals(theirs):
        return
    if len(ours) == len(theirs) and theirs.is_unique and theirs.isin(ours).all():
        raise ValueError(f"{role} has X's index in another order. Align it with .loc[X.index], or pass .to_numpy().")


@dataclass(frozen=True)
class Roles:
    values: dict[str, Array]
    names: dict[str, list[str] | None]

    @classmethod
    def read(cls, given: dict[str, Any], table: Table | None, n_rows: int) -> "Roles":
        values: dict[str, Array] = {}
        names: dict[str, list[str] | None] = {}
        for role, value in given.items():
            if value is None:
                continue
            wanted = column_names(value, n_rows)
            if wanted is None or (table is None and not isinstance(value, str)):
                names[role], array = None, as_array(value, role)
                _check_alignment(role, value, table)
                if not array.ndim and role in ("offset", "exposure"):
                    array = np.full(n_rows, array)
                elif role == "y" and isinstance(value, tuple) and array.ndim == 2 and len(array) != n_rows:
                    array = array.T  # a tuple of columns
            elif table is None:
                raise TypeError(f"{role}={value!r} names a column, but X is not a table.")
            else:
                found = names[role] = [table.find(name, f"{role} names") for name in wanted]
                array = np.column_stack([table.values(name) for name in found])
            if not array.ndim or len(array) != n_rows:
                raise ValueError(f"{role} has {len(array) if array.ndim else 'no'} rows, but X has {n_rows}.")
            array = array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
            if array.ndim > (2 if role in ("y", "offset") else 1) or not array.size:
                raise ValueError(f"{role} has shape {array.shape}, and must have one value for each row.")
            values[role] = array
        return cls(values, names)

    def describe(self, role: str) -> str:
        names = self.names[role]
        return f"{role} ({', '.join(map(repr, names))})" if names else role

    def gaps(self) -> dict[str, Ints]:
        found = {role: gaps_in(values).reshape(len(values), -1).any(axis=1) for role, values in self.values.items()}
        return {self.describe(role): np.flatnonzero(gaps) for role, gaps in found.items() if gaps.any()}

    def numbers(self, role: str, nonnegative: bool = False) -> Floats | None:
        if role not in self.values:
            return None
        values = as_numbers(self.values[role], self.describe(role))
        refuse(np.isinf(values), values, self.describe(role), "values must be finite")
        if nonnegative:
            refuse(values < 0, values, self.describe(role), "values cannot be negative")
        return values

    def offset(self, n_outputs: int) -> Floats | None:
        offset = self.numbers("offset")
        if offset is not None and (offset := offset.reshape(len(offset), -1)).shape[1] != n_outputs:
            raise ValueError(
                f"offset has {offset.shape[1]} columns, and needs {n_outputs}: one for each of the model's outputs."
            )
        return offset

    def strata(self, labels: Array | None, usable: Mask) -> Ints | None:
        return None if labels is None else codes_of(self._of_usable("strata", usable), labels, self.describe("strata"))

    def _of_usable(self, role: str, usable: Mask) -> Array:
        """What a dropped row holds must not matter, so it gets a usable row's value."""
        values = self.values[role]
        return (
            values
            if usable.all() or not usable.any()
            else values[np.where(usable, np.arange(len(values)), usable.argmax())]
        )

    def weights(self, usable: Mask) -> Floats:
        """Times the exposure, and 0 in rows that are not usable."""
        weights = usable.astype(float)
        for role in ("weights", "exposure"):
            if (values := self.numbers(role, nonnegative=True)) is not None:
                weights[usable] *= values[usable]
        if weights.sum() == np.inf:
            raise ValueError("The weights are too large to add up. Rescale them.")
        return weights

    def outcome(self, family: Family, usable: Mask, classes: Array | None, strata: Array | None) -> Outcome:
        """Rows that are not usable get weight 0."""
        raw = self._of_usable("y", usable)
        try:
            y = family.encode(raw, classes)
            refuse(~np.isfinite(y) & usable[:, None], y, "y", "values must be finite")
            family.check(y)
        except (TypeError, ValueError) as error:
            if str(error).startswith(("y ", "y'")):
                error.args = (self.describe("y") + str(error)[1:], *error.args[1:])
            raise
        if (exposure := self.numbers("exposure", nonnegative=True)) is not None:
            refuse((exposure == 0) & (y[:, 0] > 0) & usable, y[:, 0], self.describe("y"), "that row has no exposure")
            y = y / np.where(exposure > 0, exposure, 1)[:, None]
        return Outcome(y, self.weights(usable), self.offset(family.n_outputs(y)), self.strata(strata, usable), classes)
