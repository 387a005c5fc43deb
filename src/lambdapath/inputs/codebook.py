"""`Codebook`: what the cells of a model's training file stood for, so that new rows may hold the same codes.

The command line records it when it fits a file. Its own reader, the methods that take new rows and the exported SQL all
learn from here which cells are missing, which level a code means, and which status is an event. A cell is always given
as its text.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lambdapath._support.vectors import as_label, format_list
from lambdapath.errors import Argument, InputError
from lambdapath.inputs.diagnostics import as_float

ValueLabels = Mapping[str, dict[str, str]]  # for each column, the label of each code


@dataclass(frozen=True)
class Codebook:
    """The options with which the command line read the training file. A model that was fitted in Python has none."""

    options: Mapping[str, Any] = field(default_factory=dict)
    columns: Collection[str] = ()  # the names that a marker such as age=99 may start with

    def __bool__(self) -> bool:
        return any(self.options.get(name) for name in ("na", "event", "value_labels", "encoded_numbers"))

    @property
    def events(self) -> list[str]:
        """What `--event` named, as it was typed."""
        return list(self.options.get("event", ()))

    def labels(self, name: str) -> dict[str, str]:
        return dict(self.options.get("value_labels", {}).get(name, {}))

    def markers(self, name: str) -> list[str]:
        """Return the cells that mean a missing value in this column, followed by any words that label them."""
        cells = [cell for cell, is_missing in missing_by_cell(name, self.options).items() if is_missing]
        cells = [cell for cell in cells if "=" not in cell or cell.partition("=")[0] not in self.columns]
        words = [word for word in labelled(cells, self.labels(name)) if as_float(word) is None]
        return list(dict.fromkeys([*cells, *words]))

    def missing_numbers(self, name: str) -> list[float]:
        """Return the markers that are numbers. They may be written with the training file's marks."""
        thousands, decimal = self.options.get("thousands", ""), self.options.get("decimal", ".")
        numbers = []
        for cell in (marker.replace("−", "-") for marker in self.markers(name)):
            readings = (cell.replace(thousands, "").replace(decimal, "."), cell, cell.replace(",", "."))
            numbers += [number for number in map(as_float, readings) if number is not None][:1]
        return numbers

    def codes(self, name: str, levels: Collection[str]) -> dict[str, str]:
        """Return the level that each code stands for, or nothing if a code could be mistaken for another level."""
        codes = {code: label for code, label in self.labels(name).items() if label in levels and label != code}
        return {} if any(code in levels for code in codes) else codes

    def _encoded_numbers(self, name: str) -> dict[float, float]:
        """Return the number that each code stood for, in a column whose labels were all numbers."""
        labels = self.options.get("encoded_numbers", {}).get(name, {})
        numbers = {as_float(code): as_float(label) for code, label in labels.items()}
        return {code: number for code, number in numbers.items() if code is not None and number is not None}

    def refused_codes(self, name: str) -> list[float]:
        """Return the codes of such a column that are not also among its numbers, or confirmed by `--not-na`."""
        numbers = self._encoded_numbers(name)
        confirmed = [as_float(cell) for cell, missing in missing_by_cell(name, self.options).items() if not missing]
        return sorted(numbers.keys() - {*numbers.values(), *confirmed})

    def refuse_codes(self, name: str, values: Iterable[Any]) -> None:
        """Raise if a column holds nothing but the codes of encoded numbers, such as 1 and 2 for 1990 and 2005.

        They are not decoded, since a code may also be a possible value, as a dose of 2 is between doses of 1 and 5.
        """
        if not (refused := self.refused_codes(name)):
            return
        numbers = self._encoded_numbers(name)
        cells = {as_label(value) for value in set(values) if value is not None and value == value}
        found = set(map(as_float, cells - {"", *self.markers(name)}))
        if found <= numbers.keys() and (codes := [code for code in refused if code in found]):
            code = as_label(codes[0])
            raise InputError(
                f"Column {name!r} has only the codes of the training file, in which {code} stood for "
                f"{as_label(numbers[codes[0]])}. Replace the codes by those numbers. If {code} is a real value, give "
                f"the command line --not-na {name}={code}",
                column=name,
            )


def value_key(cell: str) -> float | str:
    """Return a key that ignores letter case, and the way in which a number is written."""
    number = as_float(cell)
    return cell.casefold() if number is None else number


def missing_by_cell(column: str, *options: Mapping[str, Any]) -> dict[str, bool]:
    """Combine `na` and `not_na`. Later options override earlier ones, and COLUMN=CELL overrides CELL."""
    is_missing = {}
    for given in options:
        for prefix in ("", f"{column}="):
            for name in ("na", "not_na"):
                for cell in given.get(name) or ():
                    if cell.startswith(prefix):
                        is_missing[cell.removeprefix(prefix).strip()] = name == "na"
    return is_missing


def labelled(cells: Iterable[str], labels: dict[str, str]) -> list[str]:
    """Replace each cell that is a code by its label."""
    by_key = {value_key(code): label for code, label in labels.items() if as_float(code) is not None}
    return [labels.get(cell, by_key.get(value_key(cell), cell)) for cell in cells]


def coded(cells: list[str], labels: dict[str, str]) -> list[str]:
    """Replace each of a column's distinct cells that is a label by its code.

    A label that is a number, such as "2" beside "3 or more", may be another label's code. It is replaced only if every
    cell is a label, and not every cell is a code.
    """
    codes = {label: code for code, label in labels.items()}
    present = set(cells) - {""}
    if not present <= codes.keys() or present <= labels.keys():
        codes = {label: code for label, code in codes.items() if as_float(label) is None}
    return [codes.get(cell, cell) for cell in cells]


def levels_gained(cells: Iterable[str], words: Iterable[str], levels: Iterable[str]) -> int:
    """Count how many more of a column's distinct cells are levels once they are `labelled` as these words."""
    known = set(map(value_key, levels))
    return sum(value_key(word) in known for word in words) - sum(value_key(cell) in known for cell in cells)


def split_values(typed: list[str], cells: list[str], labels: dict[str, str]) -> list[str]:
    """Split a flag's values at commas, except for those within one of the column's cells, such as "1,000 or more".

    A code stands for its label, if it has one of these `labels`.
    """
    keys = set(map(value_key, cells))
    most = 1 + max((cell.count(",") for cell in cells), default=0)
    found = []
    for pieces in (text.split(",") for text in typed):
        while pieces:
            joined = [as_label(",".join(pieces[:n])) for n in range(1, min(most, len(pieces)) + 1)]
            length = max((n for n, text in enumerate(joined, 1) if value_key(text) in keys), default=1)
            found.append(joined[length - 1])
            del pieces[:length]
    return [text if value_key(text) in keys else labels.get(text, text) for text in found]


def are_events(
    column: str, typed: list[str], cells: list[str], labels: dict[str, str], must_occur: bool = True
) -> list[bool]:
    """Say which of a column's distinct cells `--event` names. At least one must occur, or all if `must_occur`."""
    events = split_values(typed, cells, labels)
    keys, event_keys = set(map(value_key, cells)), set(map(value_key, events))
    absent = [event for event in events if value_key(event) not in keys]
    if absent and (must_occur or absent == events):
        raise InputError(
            f"Column {column!r} has no {absent[0]!r}, which ", Argument("event"),
            f" names. Its values are {format_list(cells)}.", column=column,
        )  # fmt: skip
    return [value_key(cell) in event_keys for cell in cells]
