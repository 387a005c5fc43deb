"""The proportional subdistribution hazards model for competing risks (Fine and Gray, 1999).

It is Cox's partial likelihood with larger risk sets. A row whose competing event came at time s stays at risk at a
later time t, with the weight G(t−) / G(s−), where G is the Kaplan–Meier chance of being uncensored. That weight is a
product over the times between, so those rows need just one running sum forwards in time (Kawaguchi et al., 2021).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath._support.vectors import (
    as_numbers,
    distinct_labels,
    format_list,
    label_codes,
    missing_mask,
    reject_where,
)
from lambdapath.errors import Argument, InputError, InputTypeError, NoOptimumError, PathWarning, warn
from lambdapath.families.base import FitTotals, Outcome
from lambdapath.families.cox import (
    COMPETING,
    EVENT,
    FROM_THE_START,
    STOP,
    PartialLikelihood,
    RiskSets,
    SurvivalFamily,
    distinct_times,
)

StatusLabel = int | float | str
MIN_UNCENSORED = 1e-20  # G falls by this factor, and not to 0, where all the remaining rows are censored.
MAX_PLAIN_STATUSES = 20  # More statuses than this, and than there are times, are taken for swapped columns.
NO_STATUS = "none"  # The shell's way to say that no status marks censoring.


@dataclass(frozen=True)
class FineGray(SurvivalFamily):
    """The Fine-Gray model, for the chance of one kind of event when other kinds can prevent it.

    y has the columns (time, status). Any status other than `cause` and `censored` is a competing event. `incidence`
    predicts the chance of the event by each time, and `predict` gives relative subdistribution hazards.

    Parameters
    ----------
    cause : int or str, default=1
        The status of the event that is modelled. Letter case is ignored.
    censored : int or str or None, default=0
        The status of a censored time, or None if no time is censored.

    Notes
    -----
    Censoring is taken to be independent of X. Its distribution is estimated from each fit's own rows, and separately in
    each stratum. Tied times are handled as in R's cmprsk, by Breslow's method.

    References
    ----------
    Fine, J. P. and Gray, R. J. (1999). A proportional hazards model for the subdistribution of a competing risk.
    *Journal of the American Statistical Association*, 94(446), 496–509.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> ends = rng.exponential(np.exp(-np.outer(X[:, 0], [0, 1, 0])))  # Censoring, the event and a competing event.
    >>> y = np.column_stack([ends.min(axis=1), ends.argmin(axis=1)])
    >>> path = lp.fit_path(X, y, family=lp.FineGray(cause=1))
    >>> (path.coef(0.05) > 0).tolist()
    [True, False, False]
    """

    cause: StatusLabel = field(default=1, metadata={"help": "the status of the event to model.", "type": str})
    censored: StatusLabel | None = field(
        default=0, metadata={"help": f"the status of a censored time, or {NO_STATUS}.", "type": str}
    )

    name = "fine_gray"
    _has_competing_events = _has_fixed_loss = True
    _curve_name = "incidence"

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", _read_status(self.cause, "cause"))
        if self.censored is not None:
            object.__setattr__(self, "censored", _read_status(self.censored, "censored"))
            if _key(self.cause) == _key(self.censored):
                raise InputError(Argument("cause"), f" is {self.cause!r}, and so is ", Argument("censored"), ".")

    def _find_statuses(self, y: Array) -> tuple[Any, ...]:
        times, status = _time_and_status(y)
        found = _statuses(status)[0]
        if len(found) > MAX_PLAIN_STATUSES and len(found) > len(np.unique(times)):
            raise InputError(Argument("y"), f" has {len(found):,} statuses, and fewer times. Put the time first.")
        keys, listed = set(map(_key, found)), f" The statuses are {format_list(found)}."
        if _key(self.cause) not in keys:
            raise NoOptimumError(
                Argument("cause"), f" is {self.cause!r}, which never occurs in ", Argument("y"), ".", listed
            )
        if _key(self.censored) not in (None, NO_STATUS, *keys):
            words = (
                Argument("censored"), f" is {self.censored!r}, which never occurs in ", Argument("y"), ".", listed,
                " Give it the status of a censored time, or None if there is none.",
            )  # fmt: skip
            if self.censored != 0 or any(isinstance(key, str) for key in keys):
                raise InputError(*words)
            warn(PathWarning(*words))
        return tuple({_key(label): label for label in found}.values())

    def _encode(self, y: Array, classes: Array | None) -> Floats:
        times, status = _time_and_status(y)
        found, codes = _statuses(status)
        if classes is not None:  # A new status may as well be a new code for censoring as a competing event.
            known = {_key(self.censored), *map(_key, classes.tolist())}
            is_new = np.array([*(_key(label) not in known for label in found), False])
            reason = f"the model knows only {format_list(classes.tolist())}"
            reject_where(is_new[codes], status, "y", reason, whose="'s status column")
        is_event, is_censored = (
            np.array([_key(label) == _key(wanted) for label in found], bool) for wanted in (self.cause, self.censored)
        )
        flags = np.vstack([np.column_stack([is_event, ~is_event & ~is_censored]), [np.nan, np.nan]])
        return np.column_stack([np.full(len(y), FROM_THE_START), times, flags[codes]])

    def _y_for_metric(self, y: Floats) -> Array:
        return np.column_stack([y[:, STOP], y[:, EVENT] + 2 * y[:, COMPETING]])

    def _y_for_concordance(self, y: Floats) -> Floats:
        """Keep a row with a competing event at risk for ever, as Wolbers et al. (2009) do."""
        timeline = y[:, :COMPETING].copy()
        timeline[y[:, COMPETING] > 0, STOP] = 2 * y[:, STOP].max() or 1.0
        return timeline

    def _null_intercepts(self, mean: Floats, classes: Array | None) -> Floats:
        if not mean[EVENT] > 0:
            raise NoOptimumError(Argument("cause"), f" is {self.cause!r}, and no row with weight has that status.")
        return np.zeros(1)

    def _bind(self, outcome: Outcome) -> PartialLikelihood:
        return PartialLikelihood(self, outcome, SubdistributionRiskSets(outcome, efron=False))

    def _observed_and_predicted(
        self, outcome: Outcome, linear: Floats, baseline: FitTotals | None
    ) -> tuple[Floats, Floats]:
        """Count the events that are expected after a competing event too, weighted by these rows' own censoring."""
        assert baseline is not None
        events, expected = super()._observed_and_predicted(outcome, linear, baseline)
        strata, is_censored = outcome.stratum_codes, outcome.y[:, EVENT:].sum(axis=1) == 0
        for stratum in np.unique(strata):
            rows, in_stratum = np.flatnonzero(strata == stratum), baseline["strata"] == stratum
            # The baseline's times join the rows without any weight, so as to get G at those times too.
            ranks = distinct_times(np.append(outcome.y[rows, STOP], baseline["times"][in_stratum]))[1]
            weights, censored = (np.pad(each[rows], (0, in_stratum.sum())) for each in (outcome.weights, is_censored))
            hazard = _censoring_hazard(weights, censored, ranks, np.zeros_like(ranks))
            steps = np.diff(np.exp(baseline["fitted"][in_stratum]), prepend=0) * np.exp(-hazard[len(rows) :])
            following = ranks[len(rows) :].searchsorted(ranks[: len(rows)], "right")
            later = np.append(steps[::-1].cumsum()[::-1], 0.0)[following]
            expected[rows, 0] += outcome.y[rows, COMPETING] * later * np.exp(linear[rows, 0] + hazard[: len(rows)])
        return events, expected

    @property
    def _title(self) -> str:
        return "Fine-Gray"

    @property
    def _event_statuses(self) -> list[Any]:
        return [self.cause]

    def _describe_outcome(self, classes: Array | None) -> str:
        assert classes is not None
        competing = [label for label in classes.tolist() if _key(label) not in (_key(self.cause), _key(self.censored))]
        censored = "" if self.censored is None else f" Censored: {self.censored!r}."
        return f"Event: {self.cause!r}. Competing events: {format_list(competing) or 'none'}.{censored}"

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        return f"the log subdistribution hazard of {self._event}"

    def _describe_ratio(self, response: str, classes: Array | None) -> str:
        return f"the subdistribution hazard of {self._event}"

    def _describe_prediction(self, response: str, classes: Array | None) -> str:
        return f"the relative subdistribution hazard of {self._event}"

    @property
    def _event(self) -> str:
        return self.cause if isinstance(self.cause, str) else f"cause {self.cause}"

    @property
    def _ratio_name(self) -> str:
        return "subhazard ratio"


def _plain(value: Any) -> StatusLabel:
    """Return a status as a number if it reads as one, since one reader of files gives 2.0 where another gives "2"."""
    try:
        number = float({"True": 1, "False": 0}.get(value, value) if isinstance(value, str) else value)
    except (TypeError, ValueError):
        return " ".join(str(value).split())
    return int(number) if number.is_integer() else number


def _key(status: StatusLabel | None) -> StatusLabel | None:
    return status.casefold() if isinstance(status, str) else status


def _read_status(value: Any, name: str) -> StatusLabel:
    status = _plain(value)
    if not isinstance(value, int | float | str | np.number | np.bool_) or status == "" or isinstance(status, float):
        raise InputTypeError(Argument(name), f" must be one status, as a whole number or a word, not {value!r}.")
    return status


def _time_and_status(y: Array) -> tuple[Floats, Array]:
    if y.dtype.names and len(y.dtype.names) == 2:  # In scikit-survival's record arrays, the time is the real field.
        time, status = (y[name] for name in sorted(y.dtype.names, key=lambda name: y.dtype[name].kind != "f"))
    elif y.ndim == 2 and y.shape[1] == 2:
        time, status = y.T
    else:
        late_entry = " It has no (start, stop) form." if y.shape[1:] == (3,) else ""
        words = f" has shape {y.shape}; the fine_gray family takes columns (time, status).{late_entry}"
        raise InputError(Argument("y"), words)
    times = as_numbers(time, "y")
    reject_where(np.isinf(times), times, "y", "a time must be finite")
    reject_where(times < 0, times, "y", "a time cannot be negative")
    return times, status


def _statuses(status: Array) -> tuple[list[StatusLabel], Ints]:
    """Return the distinct statuses, and each row's position among them, which is −1 if it is missing."""
    if status.dtype.kind == "O":  # Numbers and words may be mixed, and then cannot be sorted as they are.
        status = np.where(missing_mask(status), status, status.astype(str))
    distinct = distinct_labels(status, "y")
    codes = label_codes(status, distinct, "y")
    found = list(map(_plain, distinct.tolist()))
    is_fraction = np.array([*(isinstance(label, float) for label in found), False])
    reason = "a status is a whole number or a word, and comes after the time"
    reject_where(is_fraction[codes], status, "y", reason, whose="'s status column")
    return found, codes


class SubdistributionRiskSets(RiskSets):
    """Cox's risk sets, in which the rows with a competing event also stay, with a weight that falls."""

    def _link_leavers(self, outcome: Outcome, leave: Ints, event_times: Ints) -> None:
        rows = np.flatnonzero(outcome.y[:, COMPETING])
        following = event_times.searchsorted(leave[rows], "right")
        strata = outcome.stratum_codes
        stays = np.append(self.time_strata, -1)[following] == strata[rows]
        rows, following = rows[stays], following[stays]
        if not len(rows):
            return
        self.has_partial_rows = True
        hazard = _censoring_hazard(outcome.weights, outcome.y[:, EVENT:].sum(axis=1) == 0, leave, strata)
        at_event = np.empty(len(event_times))
        events, time_index = self._event_rows
        at_event[time_index] = hazard[events]
        running = self._new_nodes(len(event_times))
        later = np.flatnonzero(np.diff(self.time_strata) == 0) + 1
        self._link(rows, running[following], np.exp(hazard[rows] - at_event[following]))
        self._link(running[later - 1], running[later], np.exp(at_event[later - 1] - at_event[later]))
        self._link(running, self.n_rows + np.arange(len(running)))


def _censoring_hazard(weights: Floats, is_censored: Mask, leave: Ints, strata: Ints) -> Floats:
    """Return −log G just before each row's time, apart from a constant for each stratum.

    As in cmprsk, a row with an event is still at risk of being censored at that time.
    """
    _, first_rows, position = np.unique(leave, return_index=True, return_inverse=True)
    censored, ended = (np.bincount(position, weights * kind) for kind in (is_censored, ~is_censored))
    cuts = np.flatnonzero(np.diff(strata[first_rows])) + 1
    later = [np.append(part[:0:-1].cumsum()[::-1], 0.0) for part in np.split(censored + ended, cuts)]
    staying = np.concatenate(later) + ended
    steps = np.log1p(censored / np.maximum(staying, np.maximum(MIN_UNCENSORED * censored, np.finfo(float).tiny)))
    return np.append(0.0, steps.cumsum())[position]
