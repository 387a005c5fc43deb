"""Score survival predictions at chosen times, when some rows were censored before those times.

The Brier score uses inverse probability of censoring weights (IPCW), as in Graf, Schmoor, Sauerbrei and Schumacher
(1999). The censoring distribution is a Kaplan–Meier estimate from the scored rows. With late entry, each row's weight
is conditional on its entry time.
"""

from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.types import Floats
from lambdapath._support.vectors import as_numbers, distinct_labels, label_codes, reject_where
from lambdapath.errors import Argument, InputError
from lambdapath.families import Family, Outcome
from lambdapath.families.cox import COMPETING, EVENT, FROM_THE_START, TIE_SHARE, distinct_times
from lambdapath.inputs.dataset import Dataset
from lambdapath.selection.metrics import tied_sums

EMPTY_SHARE = 1e-9  # Less than this share of a risk set is what rounding leaves of it.


class CensoringWeights(NamedTuple):
    """The IPCW weights, each with shape (rows, times).

    A row whose status at a time is known is weighted up, to stand for similar rows that were censored earlier.
    """

    failed: Floats  # the weight of a row whose event came by that time, or else 0
    survived: Floats  # the weight of a row that was followed beyond that time or had a competing event, or else 0
    entered: Floats  # 1 if the row entered before that time, or else 0

    def take(self, rows: Any) -> "CensoringWeights":
        return CensoringWeights(*(part[rows] for part in self))


def read_times(times: Any, subjects: Any, family: Family) -> Floats | None:
    """Check the `times` argument and sort it. `subjects` is an error without it."""
    if times is None:
        if subjects is not None:
            raise InputError(
                Argument("subjects"), " goes with ", Argument("times"), ", for the Brier score of a cox model. To keep "
                "a subject's rows in one fold, use ", Argument("fold_groups"), ".",
            )  # fmt: skip
        return None
    if not family._predicts_survival:
        raise InputError(Argument("times"), f" is for the cox and fine_gray families, not {family.name}.")
    times = np.atleast_1d(as_numbers(times, "times"))
    if times.ndim != 1 or not len(times):
        raise InputError(Argument("times"), " must be a flat list of at least one time.")
    reject_where(~(times > 0), times, "times", "a time must be above 0")
    return np.unique(times)


def check_subjects(dataset: Dataset, outcome: Outcome) -> None:
    """Reject (start, stop) rows unless each is known to be a subject's whole history.

    The Brier score assesses a forecast made at entry. If a history were split, the end of each piece would count as
    censoring, and the later pieces would use covariates that were not known at entry.
    """
    rows = np.flatnonzero(outcome.weights)
    if "subjects" not in dataset.per_row:
        if (outcome.y[rows, 0] != FROM_THE_START).any():
            raise InputError(
                "With (start, stop) rows, ", Argument("times"), " needs ", Argument("subjects"), " to say whose row "
                "each is, because the Brier score and the calibration hold only if every subject has one row.",
            )  # fmt: skip
        return
    subjects = dataset.per_row["subjects"][rows]
    labels = distinct_labels(subjects, "subjects")
    if len(labels) < len(rows):
        counts = np.bincount(label_codes(subjects, labels, "subjects"))
        raise InputError(
            dataset.argument("subjects"), f" has {counts.max():,} rows for subject {labels.item(counts.argmax())!r}, "
            "and the Brier score and the calibration need one row for each. Join each subject's rows into one, with "
            "the columns as they were at entry, or leave out ", Argument("times"), ".",
        )  # fmt: skip


def censoring_weights(y: Floats, weights: Floats, times: Floats) -> CensoringWeights:
    """Weight each row by 1 / P(uncensored from its entry until its event or the time, whichever is first).

    `y` has the columns start, stop and event, and perhaps one more for a competing event.
    """
    timeline, start, stop, at_risk = _timeline(y, weights)
    event = y[:, EVENT:].sum(axis=1) > 0
    # Events precede censoring at a tied time, so rows that fail then are not at risk of being censored.
    censored, died = (np.bincount(stop, weights * kind, len(timeline)) for kind in (~event, event))
    staying = at_risk - died - censored
    # If the risk set empties at some time, no row spans that time, so its infinite factor is never needed.
    entries, exits = (np.bincount(ends, minlength=len(timeline)) for ends in (start, stop))
    anyone_stays = np.cumsum(entries - exits) > 0
    with np.errstate(all="ignore"):  # `hazard` is the cumulative hazard of censoring.
        hazard = np.cumsum(np.where(anyone_stays & (staying > 0), np.log1p(censored / staying), 0.0))
    tolerance = TIE_SHARE * timeline[-1]
    time_indices = np.searchsorted(timeline, times + tolerance, "right") - 1
    entered = timeline[start, None] < times - tolerance
    until_event = np.exp(hazard[stop - 1] - hazard[start])[:, None]
    until_time = np.exp(np.minimum(hazard[time_indices], hazard[stop, None]) - hazard[start, None])
    failed = np.where(entered & event[:, None] & (stop[:, None] <= time_indices), until_event, 0.0)
    # A row censored exactly at the time survived it. Such rows are used only if none is followed for longer.
    ends_follow_up = ~anyone_stays[time_indices] & (timeline[time_indices] >= times - tolerance)
    reached = (stop[:, None] > time_indices) | (~event[:, None] & (stop[:, None] == time_indices) & ends_follow_up)
    survived = np.where(entered & reached, until_time, 0.0)
    competed = y[:, COMPETING:].any(axis=1, keepdims=True)
    return CensoringWeights(failed * ~competed, survived + failed * competed, entered.astype(float))


def brier(ipcw: CensoringWeights, risks: Floats, weights: Floats) -> Floats:
    """Return the IPCW Brier score at each time. `risks` is the predicted probability of an event: (rows, times)."""
    errors = ipcw.failed * np.square(1 - risks) + ipcw.survived * np.square(risks)
    return weights @ errors / (weights @ ipcw.entered)


def auc_by_time(ipcw: CensoringWeights, risks: Floats, weights: Floats) -> Floats:
    """Return the cumulative/dynamic AUC at each time (Uno et al., 2007), or NaN where there is no pair to compare.

    It is the chance that a row with an event by then has a higher predicted risk than a row without one.
    """
    areas = np.full(risks.shape[1], np.nan)
    for k, (failed, survived, risk) in enumerate(zip(ipcw.failed.T, ipcw.survived.T, risks.T, strict=True)):
        if failed.any() and survived.any() and not np.isnan(risk).any():
            cases, controls = tied_sums(risk, weights * failed, weights * survived)
            areas[k] = cases @ (controls.cumsum() - controls / 2) / (cases.sum() * controls.sum())
    return areas


def aalen_johansen(y: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the distinct times, the event's cumulative incidence at each (Aalen and Johansen, 1978), and its error.

    Without competing events, it is 1 minus the survival estimate of Kaplan and Meier (1958), and the delta method's
    standard error is Greenwood's. Unequal weights count as the equal ones that give a mean the same precision.
    """
    timeline, _, stop, at_risk = _timeline(y, weights)
    died, ended = (np.bincount(stop, weights * kind, len(timeline)) for kind in (y[:, EVENT], y[:, EVENT:].any(axis=1)))
    at_risk = np.maximum(at_risk, np.maximum(ended, np.finfo(float).tiny))
    event_free = np.append(1.0, np.cumprod(1 - ended / at_risk)[:-1])
    steps = event_free * died / at_risk
    incidence = steps.cumsum().clip(max=1)

    staying = at_risk - ended
    greenwood = ended / at_risk / np.where(staying > EMPTY_SHARE * at_risk, staying, np.inf)
    crossed = steps / at_risk
    # These are the sums over earlier times of greenwood × (F(t) − F)² and of crossed × (F(t) − F), expanded in F(t).
    later = incidence**2 * greenwood.cumsum() - 2 * incidence * np.cumsum(greenwood * incidence)
    later += np.cumsum(greenwood * incidence**2) - 2 * (incidence * crossed.cumsum() - np.cumsum(crossed * incidence))
    variance = later + np.cumsum(crossed * (event_free - steps))
    return np.maximum(timeline, 0), incidence, np.sqrt(variance.clip(0) * (weights @ weights) / weights.sum())


def _timeline(y: Floats, weights: Floats) -> tuple[Floats, Any, Any, Floats]:
    """Return the distinct times, the indices of each row's start and stop among them, and the weight at risk."""
    timeline, time_indices = distinct_times(y[:, :2])
    start, stop = time_indices.T
    change = np.bincount(stop, weights, len(timeline)) - np.bincount(start, weights, len(timeline))
    return timeline, start, stop, np.cumsum(change[::-1])[::-1]
