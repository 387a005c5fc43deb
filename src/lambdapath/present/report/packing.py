"""Values for the page's script, in few bytes."""

import base64
import json
import math
from typing import Any

import numpy as np

DIGITS = 8  # more than the single precision of `packed`


def as_json(value: Any) -> str:
    """Safe inside a script element, whatever the text in it."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).replace("<", r"\u003c")


def size_of(value: Any) -> int:
    return len(as_json(value).encode())


def plain(value: float, digits: int = DIGITS) -> float | None:
    """None stands for what JSON cannot spell."""
    if not math.isfinite(value):
        return None
    return int(value) if value % 1 == 0 and abs(value) < 2**53 else float(f"{value:.{digits}g}")


def plain_list(values: Any) -> list[float | None]:
    return [plain(value) for value in np.asarray(values, float).tolist()]


def packed(values: Any, kind: str = "<f4") -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values, kind).tobytes()).decode()


class Pool:
    """Values that recur from stop to stop are kept once, and go by their number."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}
        self.size = 0

    def add(self, value: Any) -> int:
        if value not in self.numbers:
            self.numbers[value] = len(self.numbers)
            self.size += size_of(value) + 1
        return self.numbers[value]

    def add_integers(self, values: Any) -> int:
        return self.add(packed(values, "<i4"))
