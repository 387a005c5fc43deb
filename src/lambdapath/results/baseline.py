"""A survival model's baseline at chosen times, from which the exports give absolute risks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath._support.vectors import as_numbers, reject_where
from lambdapath.errors import Argument, InputError
from lambdapath.families import Family, FitTotals
from lambdapath.families.cox import TIE_SHARE, check_follow_up, log_hazard_at
from lambdapath.families.links import GUMBEL, GUMBEL_TAIL, InverseLink


@dataclass(frozen=True, eq=False)
class Baseline:
    """A row with the linear predictor η is still free of the event with the chance exp(−exp(η + log hazard))."""

    curve: str  # what the model predicts: "survival", or its complement "incidence"
    times: Floats
    # The log cumulative hazards at η = 0, (strata, times). They are −inf before a stratum's first event, and NaN beyond
    # its follow-up.
    log_hazards: Floats

    @classmethod
    def of(cls, family: Family, totals: FitTotals, times: Floats) -> "Baseline":
        follow_up = totals["follow_up"]
        check_follow_up(times, follow_up, follow_up.argmax(0, keepdims=True), "the training rows")
        log_hazards = np.array([log_hazard_at(totals, stratum, times) for stratum in range(len(follow_up))])
        log_hazards[times > follow_up[:, None] * (1 + TIE_SHARE)] = np.nan
        return cls(family._curve_name, times, log_hazards)

    @property
    def link(self) -> InverseLink:
        """The function of η + log hazard that gives the curve."""
        return GUMBEL_TAIL if self.curve == "survival" else GUMBEL

    @property
    def column_names(self) -> list[str]:
        return [f"{self.curve}_{time:.15g}" for time in self.times]


def baseline_times(given: Any, family: Family) -> Floats:
    """Check the `times` of an export, and drop any repeats."""
    if not family._predicts_survival:
        raise InputError(Argument("times"), f" is for a survival model, and not for the {family.name} family.")
    times = np.atleast_1d(as_numbers(given, "times")).ravel()
    if not len(times):
        raise InputError(Argument("times"), " is empty.")
    reject_where(~(times >= 0) | np.isinf(times), times, "times", "a time must be finite, and 0 or more")
    return np.array(list({f"{time:.15g}": time for time in times + 0.0}.values()))
