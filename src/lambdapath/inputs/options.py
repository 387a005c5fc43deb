"""The options of a fit, each honoured or refused."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np

from lambdapath._types import Floats
from lambdapath.families import BUILT_IN, Cox, Family
from lambdapath.vectors import as_numbers, listing

SOLVERS = ("auto", "coordinate_descent", "proximal_gradient")
NO_ALPHA = (
    "There is no argument `alpha`, because it means the mix in R and the strength in scikit-learn. "
    "Use l1_ratio for the mix (1 is the lasso, 0 is ridge) and lambdas for the strength."
)
ROW_OPTIONS = ("weights", "offset", "exposure", "strata")


@dataclass(frozen=True)
class Options:
    """`fit_path`'s keywords, apart from those with a value for each row. Those for each column are still as given."""

    family: Family
    l1_ratio: float
    lambdas: Floats | None
    n_lambdas: int
    lambda_min_ratio: float | None
    standardize: bool
    scale_y: bool
    intercept: bool
    penalty_factor: Any
    lower: Any
    upper: Any
    groups: Any
    relax: bool
    max_features: int | None
    missing: str
    categorical: Any
    tol: float
    max_iter: int | None
    solver: str
    step: float | None
    warm_start: bool
    init: Any
    trace: bool
    n_threads: int | None
    progress: bool | None


_NAMES = [field.name for field in fields(Options)]


def check_options(given: dict[str, Any], defaults: dict[str, Any]) -> Options:
    for name in given.keys() - defaults.keys():
        if name == "alpha":
            raise TypeError(NO_ALPHA)
        raise TypeError(f"There is no argument {name!r}.{suggestion(name, defaults)}")
    o = {name: given.get(name, defaults[name]) for name in _NAMES}
    family = o["family"] = as_family(o["family"])
    if np.ndim(o["l1_ratio"]):
        raise TypeError("l1_ratio must be one number here; cv_path searches a list.")
    o["l1_ratio"] = number(o["l1_ratio"], "l1_ratio", 0, 1, closed=True)
    o["tol"] = number(o["tol"], "tol", 0, 1)
    o["n_lambdas"] = whole(o["n_lambdas"], "n_lambdas", 1)
    for name in ("standardize", "scale_y", "intercept", "relax", "warm_start", "trace"):
        o[name] = flag(o[name], name)
    optional: dict[str, Any] = {
        "lambda_min_ratio": lambda value, name: number(value, name, 0, 1),
        "step": lambda value, name: number(value, name, 0, math.inf),
        "max_features": lambda value, name: whole(value, name, 0),
        "max_iter": lambda value, name: whole(value, name, 1),
        "n_threads": lambda value, name: whole(value, name, 1),
        "progress": flag,
        "lambdas": as_lambdas,
    }
    o |= {name: check(o[name], name) for name, check in optional.items() if o[name] is not None}
    choice(o["missing"], "missing", ("error", "drop", "impute"))
    choice(o["solver"], "solver", SOLVERS)

    conflicts = {
        "lambdas gives the whole grid, so leave out n_lambdas and lambda_min_ratio.": o["lambdas"] is not None
        and (o["lambda_min_ratio"] is not None or o["n_lambdas"] != defaults["n_lambdas"]),
        f"scale_y is for the gaussian family, not {family.name}.": o["scale_y"] and not family.least_squares,
        "step is for solver='proximal_gradient'.": o["step"] is not None and o["solver"] != "proximal_gradient",
        "max_features needs l1_ratio above 0: ridge keeps every column.": o["max_features"] is not None
        and not o["l1_ratio"],
        f"exposure needs a log link, which the {family.name} family lacks; use weights or offset.": not family.log_link
        and given.get("exposure") is not None,
        f"strata is for the cox family, not {family.name}.": given.get("strata") is not None
        and not isinstance(family, Cox),
    }
    for message, conflict in conflicts.items():
        if conflict:
            raise ValueError(message)
    return Options(**o)


def as_family(family: Any) -> Family:
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        return family()
    needs_parameter = {"tweedie": "lp.Tweedie(power)", "negative_binomial": "lp.NegativeBinomial(theta)"}
    if isinstance(family, str) and family in needs_parameter:
        raise ValueError(f"This family has a parameter: pass family={needs_parameter[family]}.")
    return BUILT_IN[choice(family, "family", [name for name in BUILT_IN if name not in needs_parameter])]()


def as_lambdas(values: Any, name: str) -> Floats:
    lambdas = np.atleast_1d(as_numbers(values, name))
    if lambdas.ndim != 1 or not len(lambdas):
        raise ValueError(f"{name} must be a flat list of at least one number.")
    bad = ~((lambdas >= 0) & (lambdas < np.inf))
    if bad.any():
        raise ValueError(f"{name} must be finite and not negative, but has {lambdas[bad][0]}.")
    return np.unique(lambdas)[::-1].copy()


def number(value: Any, name: str, low: float, high: float, closed: bool = False) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not (low <= float(value) <= high if closed else low < float(value) < high):
        raise ValueError(
            f"{name} must be {'from' if closed else 'above'} {low} {'to' if closed else 'and below'} {high}, "
            f"not {value}."
        )
    return float(value)


def whole(value: Any, name: str, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")
    return int(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(value: Any, name: str, allowed: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {listing(list(allowed), 10)}, not {value!r}.")
    return value


def suggestion(name: Any, known: Iterable[str]) -> str:
    by_folded = {other.casefold(): other for other in known}
    near = get_close_matches(str(name).casefold(), by_folded, n=3, cutoff=0.6)
    return f" Did you mean {' or '.join(repr(by_folded[other]) for other in near)}?" if near else ""
