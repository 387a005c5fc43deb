"""Checks of single arguments, which `options` and the public methods share.

Each check takes a value and the argument's name. It returns the value in a standard form, or raises an `InputError`
that names the argument.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath._support.vectors import as_numbers, format_list
from lambdapath.errors import Argument, InputError, InputTypeError
from lambdapath.families import BUILT_IN, Family
from lambdapath.penalties import FORMS, PenaltyForm

Check = Callable[[Any, str], Any]


def unchecked(value: Any, name: str) -> Any:
    """Accept any value. This is for options that can be checked only against the data."""
    return value


def number(value: Any, name: str, low: float = 0, high: float = math.inf, closed: bool = False) -> float:
    """Check a real number. The interval from `low` to `high` is open, unless `closed` is set."""
    if not isinstance(value, Real) or isinstance(value, bool):
        raise InputTypeError(Argument(name), f" must be a number, not {value!r}.")
    if closed and not low <= float(value) <= high:
        raise InputError(Argument(name), f" must be from {low} to {high}, not {value}.")
    if not closed and not low < float(value) < high:
        raise InputError(Argument(name), f" must be above {low} and below {high}, not {value}.")
    return float(value)


def fraction(value: Any, name: str) -> float:
    return number(value, name, 0, 1)


def integer(value: Any, name: str, minimum: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise InputTypeError(Argument(name), f" must be a whole number, not {value!r}.")
    if int(value) < minimum:
        raise InputError(Argument(name), f" must be at least {minimum}, not {value}.")
    return int(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputTypeError(Argument(name), f" must be True or False, not {value!r}.")
    return bool(value)


def choice(value: Any, name: str, allowed: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise InputError(Argument(name), f" must be one of {format_list(list(allowed), 12)}, not {value!r}.")
    return value


def as_scaling(value: Any, name: str) -> bool | str:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and value == "numbers":
        return value
    raise InputTypeError(Argument(name), f" must be True or False, or 'numbers', not {value!r}.")


def as_device(value: Any, name: str) -> str:
    """Check the name of a device. A `torch.device` is accepted, because it prints as such a name."""
    if not re.fullmatch(r"(torch:)?cpu|(torch:|cupy:)?cuda(:[0-9]{1,4})?", str(value)):
        raise InputError(Argument(name), f" must be 'cpu', 'cuda', or a numbered GPU such as 'cuda:1', not {value!r}.")
    return str(value)


def as_names(values: Any, name: str) -> list[str]:
    if isinstance(values, str) or not np.iterable(values):
        raise InputTypeError(Argument(name), f" must be a list with a name for each column, not {values!r}.")
    return [str(value).strip() for value in values]


def as_l1_ratio(value: Any, name: str) -> float:
    if np.ndim(value):
        raise InputTypeError(Argument(name), " must be one number here; cross-validation searches a list.")
    return number(value, name, 0, 1, closed=True)


def as_lambdas(values: Any, name: str) -> Floats:
    """Check a grid of λ, and return it in decreasing order without repeats."""
    lambdas = np.atleast_1d(as_numbers(values, name))
    if lambdas.ndim != 1 or not len(lambdas):
        raise InputError(Argument(name), " must be a flat list of at least one number.")
    bad = ~((lambdas >= 0) & (lambdas < np.inf))
    if bad.any():
        raise InputError(Argument(name), f" must be finite and not negative, but has {lambdas[bad][0]}.")
    is_decreasing = (lambdas[1:] < lambdas[:-1]).all()
    return (lambdas if is_decreasing else np.unique(lambdas)[::-1]).copy()


def as_family(family: Any, name: str = "family") -> Family:
    """Accept a family, a family's class, or the name of a built-in family."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        return family()
    return BUILT_IN[choice(family, name, BUILT_IN)]()


def as_penalty(penalty: Any, name: str = "penalty") -> PenaltyForm:
    """Accept a form of penalty, its class, or its name with an optional setting, as in "mcp" or "mcp=4"."""
    if isinstance(penalty, PenaltyForm):
        return penalty
    if penalty is None or penalty in tuple(FORMS.values()):
        return (penalty or PenaltyForm)()
    form, equals, setting = str(penalty).lower().replace("sparse-", "sparse_").partition("=")
    if form in ("l2", "ridge", "elasticnet"):
        raise InputError(
            Argument(name), f" cannot be {penalty!r}. Set the ridge term's share by ", Argument("l1_ratio"), "."
        )
    kind = PenaltyForm if form == "lasso" else FORMS[choice(form.strip(), name, FORMS)]
    if not equals:
        return kind()
    try:
        value = float(setting)
    except ValueError:
        value = None
    if value is None or not fields(kind):
        raise InputError(Argument(name), f" is {penalty!r}, but only a number can follow mcp=, scad= or sparse_group=.")
    return kind(value)  # type: ignore[call-arg]


def suggestion(name: Any, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known names that are closest to `name`, or "" if none is close."""
    by_lower_case = {other.casefold(): other for other in known}
    near = get_close_matches(str(name).casefold(), by_lower_case, n=3)
    return f" Did you mean {' or '.join(repr(by_lower_case[other]) for other in near)}?" if near else ""
