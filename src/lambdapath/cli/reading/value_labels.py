"""`LabelledFile`, which reads a column that has value labels as either its codes or its labels.

The labels are a Stata, SPSS or SAS file's own, or those of the file that a model was trained on.
"""

import re
from typing import Any

from lambdapath._support.vectors import as_label, format_list
from lambdapath.cli.messages import format_flags, note
from lambdapath.cli.reading.recoding import distinct, recoded
from lambdapath.cli.reading.source import ColumnKind, DataFile, ReadingFlags, WrappedFile
from lambdapath.errors import InputError, Row, Use
from lambdapath.inputs.codebook import Codebook, ValueLabels, coded, labelled, levels_gained, value_key
from lambdapath.inputs.decoding import refuse_recoded
from lambdapath.inputs.diagnostics import as_float
from lambdapath.inputs.missing import MissingCodeError

NO_ANSWER = re.compile(
    r"\b(refus\w*|missing|unknown|skipped|inapplicable|iap|dk|n/?a|do(n.?t| not) know|no (answer|response|data)"
    r"|not (applicable|asked|answered|ascertained|available|known|recorded|reported|stated))\b",
    re.IGNORECASE,
)
LIKE_A_CODE = re.compile(r"-\d+|9*[6-9]|7+|8+")
MAX_SCALE_LABELS = 3  # A scale is often labelled at its ends and in its middle.


class LabelledFile(WrappedFile):
    """A file in which codes are read as their labels wherever a factor is wanted, and as numbers elsewhere."""

    def __init__(self, source: DataFile, reading: ReadingFlags) -> None:
        super().__init__(source)
        self._reading = reading
        self._trained: ValueLabels = reading.remembered.get("value_labels", {})
        self._levels: dict[str, list[Any]] = reading.remembered.get("levels", {})
        self.value_labels = {**self._trained, **source.value_labels}

    def table(self, kinds: dict[str, ColumnKind]) -> tuple[Any, list[InputError]]:
        self._refuse_codes(kinds)
        names = [name for name in kinds if name in self.value_labels]
        if not names:
            return self.source.table(kinds)
        stored = self.source.table(dict.fromkeys(names, ColumnKind.LABELS))[0]
        changes = {name: self._change(name, kinds[name], distinct(stored[name])) for name in names}
        changed = {name: change for name, change in changes.items() if change}
        table, errors = self.source.table(kinds | dict.fromkeys(changed, ColumnKind.LABELS))
        columns = {name: recoded(table[name], *change) for name, change in changed.items()}
        numeric = [name for name in names if name in self.source.value_labels and name not in changed]
        numeric = [name for name in numeric if table[name].dtype.kind in "fiu"]
        for name in numeric:
            if error := self._check_codes(name, table[name]):
                errors.append(error)
                columns[name] = table[name].mask(table[name].isin(error.cell))
        self._note_unused_labels({name: table[name] for name in numeric if kinds[name] is ColumnKind.PREDICTOR})
        if "levels" not in self._reading.remembered:  # A saved model's levels are settled.
            for name in changed:
                self._note_unanswered_levels(name, distinct(columns[name]))
        return table.assign(**columns), errors

    def copy(self, name: str, as_text: bool, is_number: bool) -> Any:
        """Copy the labels of a column that is a factor by its own labels, and otherwise the stored values."""
        import pyarrow as pa

        if labels := self.source.value_labels.get(name):
            cells = self.source.copy(name, True, False).to_pylist()
            if _is_factor(list(set(cells) - {""}), labels):
                return pa.array([labels.get(cell, cell) or ("" if as_text else None) for cell in cells], pa.string())
        return self.source.copy(name, as_text, is_number)

    def _refuse_codes(self, kinds: dict[str, ColumnKind]) -> None:
        """Check the columns that were encoded numbers in training, unless this file has its own labels for them."""
        encoded = self._reading.remembered.get("encoded_numbers", {})
        for name in (name for name in kinds if name in encoded and name not in self.encoded_numbers):
            book = Codebook({"encoded_numbers": encoded, "not_na": self._reading.real_values(name)})
            book.refuse_codes(name, distinct(self.source.table({name: ColumnKind.LABELS})[0][name]))

    def _change(self, name: str, kind: ColumnKind, values: list[Any]) -> tuple[dict[Any, Any], Any] | None:
        """Return what replaces each of a column's values and the new type, or None to read the column as it is."""
        import pandas as pd

        labels, is_own = self.value_labels[name], name in self.source.value_labels
        cells = list(map(as_label, values))
        words = dict(zip(values, labelled(cells, labels), strict=True))
        if kind is ColumnKind.NUMBERS:
            # The model's numbers are the codes of its training file, which this file may have only the labels of.
            trained = self._trained.get(name, {})
            codes = {label: code for code, label in trained.items()}
            found = map(codes.get, words.values(), cells) if is_own else coded(cells, trained)
            numbers = dict(zip(values, map(as_float, found), strict=True))
            is_same = all(number == as_float(as_label(value)) for value, number in numbers.items())
            return None if is_same or None in numbers.values() else (numbers, float)
        if kind in (ColumnKind.PREDICTOR, ColumnKind.TARGET) and not _is_factor(cells, labels):
            return None
        if not is_own and name in self._levels:
            refuse_recoded(Codebook({"value_labels": self._trained}), name, cells, [*map(as_label, self._levels[name])])
        gained = levels_gained(cells, words.values(), map(as_label, self._levels.get(name, labels.values())))
        if gained < 0 or (gained == 0 and not is_own):
            return None
        if kind is ColumnKind.LABELS:
            return words, object
        levels = sorted(set(words.values()))
        if kind is not ColumnKind.PREDICTOR and set(map(value_key, cells)) == {0, 1}:
            levels = [words[value] for value in sorted(values, key=float)]  # The class that is modelled is 1.
        return words, pd.CategoricalDtype(levels)

    def _note_unused_labels(self, columns: dict[str, Any]) -> None:
        """Show the labels of columns that are read as numbers, since one may mean "missing" in another language."""
        for name, column in columns.items():
            labels = self.value_labels[name]
            found = [code for code in map(as_label, sorted(distinct(column))) if _has_label(code, labels)]
            if found:
                listed = format_list([f"{code} = {labels[code]}" for code in found])
                note(f"Read {name!r} as numbers, since its only labels are {listed}. See --categorical and --na.")

    def _note_unanswered_levels(self, name: str, levels: list[Any]) -> None:
        """Say that a label such as "unknown" is a level of a factor, unless `--not-na` confirms it."""
        confirmed = self._reading.real_values(name)
        found = {
            code: label
            for code, label in self.value_labels[name].items()
            if label in levels and NO_ANSWER.search(label) and code not in confirmed and label not in confirmed
        }
        if found:
            flags = format_flags({"na": [f"{name}={code}" for code in found]})
            note(
                f"Read {format_list(list(found.values()))} among the levels of {name!r}, since the file does not "
                f"declare that missing. If it is, give {flags}"
            )

    def _check_codes(self, name: str, column: Any) -> InputError | None:
        """Refuse a label such as "refused" in a column of quantities, unless `--not-na` confirms its code."""
        labels = self.value_labels[name]
        confirmed = self._reading.real_values(name)
        codes = _codes_for_missing(list(map(as_label, distinct(column))), labels)
        codes = [code for code in codes if code not in confirmed and labels[code] not in confirmed]
        if not codes:
            return None
        numbers, markers = list(map(float, codes)), [f"{name}={code}" for code in codes]
        return MissingCodeError(
            f"Column {name!r} is read as numbers, but its {codes[0]} in ", Row(int(column.isin(numbers[:1]).argmax())),
            f" is labelled {labels[codes[0]]!r}. If that is a missing value, give ", Use(na=markers),
            " or, if it is a real value, ", Use(not_na=markers), column=name, cell=numbers,
        )  # fmt: skip


def _codes_for_missing(values: list[str], labels: dict[str, str]) -> list[str]:
    """Return the labelled values that seem to be missing: by their words, or as codes apart from the other numbers."""
    others = [float(value) for value in values if not _has_label(value, labels)]
    low, high = min(others, default=-float("inf")), max(others, default=float("inf"))
    return [
        value
        for value in sorted(values, key=float)
        if _has_label(value, labels)
        and (
            NO_ANSWER.search(labels[value])
            or (LIKE_A_CODE.fullmatch(value) and not low - 1 <= float(value) <= high + 1)
        )
    ]


def _has_label(value: str, labels: dict[str, str]) -> bool:
    return value in labels and value_key(labels[value]) != value_key(value)


def _is_factor(values: list[str], labels: dict[str, str]) -> bool:
    """Return whether these values are levels. They are quantities if only a few have labels, or a scale's ends do."""
    if all(_has_label(value, labels) for value in values) or any(as_float(value) is None for value in values):
        return True
    answers = sorted(set(values) - set(_codes_for_missing(values, labels)), key=float)
    named = [value for value in answers if _has_label(value, labels)]
    is_scale = len(named) <= MAX_SCALE_LABELS and {answers[0], answers[-1]} <= set(named)
    return 2 * len(named) > len(answers) and not is_scale
