"""The inverse links that have a formula, so that a model can be written out in words and in SQL."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lambdapath._support.types import Floats

# The trapezoid rule for the normal integral errs by exp(−π² / step²), and its terms fall as exp(−(n step)²).
NORMAL_STEP = 0.5
NORMAL_NODES = [(n + 0.5) * NORMAL_STEP for n in range(13)]
NORMAL_SCALE = math.sqrt(2) * NORMAL_STEP / math.pi
NORMAL_STEEPNESS = math.sqrt(2) * math.pi / NORMAL_STEP
MAX_EXPONENT = 709.0  # The compiled exp(x) is constant beyond this.
# A link is recognized by its values at these η. They go as far as exp(η) does, so that a clipped mean is not missed.
PROBE_ETAS = (-700.0, -40.0, -3.0, -0.7, 0.0, 0.2, 1.5, 6.0, 40.0, 700.0)
PROBE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class InverseLink:
    """The formula that turns the linear predictor η into a prediction."""

    words: str  # The formula as text, in terms of η.
    sql: Callable[[str], str]  # The formula in SQL, given an expression for η that needs no brackets.
    ratio: str | None = None  # The name of exp(effect), if that has a meaning.
    across_outputs: bool = False  # If True, each output's value is then divided by the sum of all.
    # A low and a high η, each with the constant that replaces the formula beyond it.
    flat_beyond: tuple[tuple[float, float], tuple[float, float]] | None = None


def _normal_in_sql(eta: str) -> str:
    """Write Φ(η), which standard SQL lacks, as a series that is exact to rounding."""
    terms = " + ".join(f"{NORMAL_SCALE * math.exp(-(t**2)):.16E} / ({2 * t**2} + {eta} * {eta})" for t in NORMAL_NODES)
    return f"1 / (1 + EXP(-{NORMAL_STEEPNESS:.16E} * {eta})) - {eta} * EXP(-0.5 * {eta} * {eta}) * ({terms})"


def _gumbel_in_sql(eta: str) -> str:
    """Write 1 − exp(−exp(η)). SQL has no expm1, so a small probability comes from the start of its series."""
    return f"CASE WHEN {eta} < -12 THEN EXP({eta}) * (1 - EXP({eta}) / 2) ELSE 1 - EXP(-EXP({eta})) END"


IDENTITY = InverseLink("η", lambda eta: eta)
EXPONENTIAL = InverseLink(
    "exp(η)",
    lambda eta: f"EXP({eta})",
    "relativity",
    flat_beyond=((-600, 0), (MAX_EXPONENT, math.exp(MAX_EXPONENT))),
)
LOGISTIC = InverseLink(
    "1 / (1 + exp(-η))", lambda eta: f"1 / (1 + EXP(-{eta}))", "odds ratio", flat_beyond=((-700, 0), (40, 1))
)
NORMAL = InverseLink("Φ(η)", _normal_in_sql, flat_beyond=((-30, 0), (9, 1)))
GUMBEL = InverseLink("1 - exp(-exp(η))", _gumbel_in_sql, flat_beyond=((-700, 0), (4, 1)))
GUMBEL_TAIL = InverseLink("exp(-exp(η))", lambda eta: f"EXP(-EXP({eta}))", flat_beyond=((-40, 1), (6.5, 0)))
SOFTMAX = replace(EXPONENTIAL, words="exp(η) / the sum of exp(η) over the classes", ratio=None, across_outputs=True)


def recognize_link(mean: Callable[[Floats], Floats]) -> InverseLink | None:
    """Identify the inverse link that a family's `mean` computes, even if that is the user's code."""
    with np.errstate(all="ignore"):
        found = np.ravel(mean(np.array(PROBE_ETAS)[:, None]))
    for link, expected in _at_probes():
        if np.allclose(found, expected, rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE):
            return link
    return None


@cache
def _at_probes() -> list[tuple[InverseLink, Floats]]:
    eta = np.array(PROBE_ETAS)
    return [
        (IDENTITY, eta),
        (EXPONENTIAL, np.exp(eta)),
        (LOGISTIC, 1 / (1 + np.exp(-eta))),
        (NORMAL, np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in PROBE_ETAS])),
        (GUMBEL, -np.expm1(-np.exp(eta))),
    ]
