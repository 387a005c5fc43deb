"""The proportional hazards model (Cox, 1972), with the tie corrections of Breslow (1974) and Efron (1977).

The risk-set sums run through a graph of additions that never subtracts, which is ours. Rows feed running sums over the
event times, and those feed the terms of the partial likelihood. Every node keeps its sum relative to the largest exp(η)
that reaches it, so a linear predictor that spans thousands loses no digits.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Floats, Ints
from lambdapath._support.vectors import as_numbers, reject_where
from lambdapath.errors import Argument, InputError, NoOptimumError
from lambdapath.families.base import Dispersion, Family, FitTotals, Likelihood, Outcome, RowWeights
from lambdapath.families.elementwise import exp, x_log_x

MAX_SHARED_RANGE = 300  # Over this range of η, the exponentials and their squares neither overflow nor vanish.
# Times within this share of the largest time are tied. They differ only by rounding, as when found by subtraction.
TIE_SHARE = 1e-10
START, STOP, EVENT, COMPETING = range(4)  # The columns of `Outcome.y`. Only competing risks have the last.
FROM_THE_START = -1.0  # The entry time of right-censored rows, which are at risk at time 0.
# The Hessian is approximated from this many runs of event times, if there are few strata and the shares of a risk set
# have a small sum of squares.
N_RUNS, MAX_STRATA, MAX_CONCENTRATION = 20, 12, 0.01
SURVIVAL_BYTES = 32.0  # For each row and time, this covers the result and the arrays from which it is computed.


def distinct_times(times: Floats) -> tuple[Floats, Ints]:
    """Return the sorted distinct times after merging ties, and each time's index among them.

    A negative time, which marks right-censored rows' entry, is tied with no other.
    """
    unique, ranks = np.unique(times, return_inverse=True)
    apart = np.concatenate([[True], (np.diff(unique) >= TIE_SHARE * unique[-1]) | (unique[:-1] < 0)])
    return unique[apart], (np.cumsum(apart) - 1)[ranks].reshape(times.shape)


def _shared_shift(eta: Floats) -> float | None:
    """Return the largest η if it can be subtracted from every η before exponentiating, and otherwise None."""
    top = float(eta.max())
    return top if top - eta.min() < MAX_SHARED_RANGE else None


class RiskSets:
    """The graph that sums over risk sets.

    The nodes are the rows, then one for each event time, and then auxiliary ones. An edge adds a share of its tail to
    its head, and the edges are in the order in which they must be run.
    """

    has_partial_rows = False  # If True, some rows are at risk with only a share of their weight.

    def __init__(self, outcome: Outcome, efron: bool) -> None:
        start, stop, event = outcome.y.T[:COMPETING]
        n = self.n_rows = len(stop)
        strata = outcome.stratum_codes

        # One integer axis holds all strata, one after another.
        unique, ranks = distinct_times(np.concatenate([start, stop]))
        entry, leave = ranks.reshape(2, n) + strata * len(unique)
        events = np.flatnonzero(event)
        event_times, time_index, tied = np.unique(leave[events], return_inverse=True, return_counts=True)
        self._event_rows = events, time_index
        self.times = unique[event_times % len(unique)]
        self.time_strata = event_times // len(unique)
        self.time_weights = np.bincount(time_index, outcome.weights[events], len(event_times)).astype(float)

        self.n_nodes = n + len(event_times)
        self._edges: list[tuple[Ints, Ints, Floats]] = []
        first, end = np.searchsorted(event_times, entry, "right"), np.searchsorted(event_times, leave, "right")
        shared = tied[time_index] > 1 if efron else np.zeros(len(events), bool)
        end[events[shared]] -= 1  # Efron's correction counts these rows separately at their event time.
        self._link_rows(first, end)
        self._link_leavers(outcome, leave, event_times)
        self._add_terms(events[shared], time_index[shared], tied if efron else np.ones_like(tied))
        self.tails, self.heads, self._shares = (np.concatenate(part) for part in zip(*self._edges, strict=True))

    @property
    def graph(self) -> native.RiskSetGraph:
        return native.RiskSetGraph(self.tails, self.heads, self._shares, self.terms, self.n_nodes)

    def _new_nodes(self, count: int) -> Ints:
        self.n_nodes += count
        return np.arange(self.n_nodes - count, self.n_nodes)

    def _link(self, tails: Ints, heads: Ints, shares: Floats | None = None) -> None:
        self._edges.append((tails, heads, np.ones(len(tails)) if shares is None else shares))

    def _link_rows(self, first: Ints, end: Ints) -> None:
        """Feed each row to the event times in [first, end)."""
        count = len(self.times)
        at_time = self.n_rows + np.arange(count)
        rows = np.flatnonzero(first < end)
        first = first[rows]
        last = end[rows] - 1
        starts_stratum = np.diff(self.time_strata, prepend=-1) != 0

        # Rows at risk from their stratum's first event need one running sum, backwards in time.
        early = starts_stratum[first]
        self.nested = bool(early.all())
        running = at_time if self.nested else self._new_nodes(count)
        self._link(rows[early], running[last[early]])
        later = np.flatnonzero(~starts_stratum)[::-1]
        self._link(running[later], running[later - 1])
        if running is not at_time:
            self._link(running, at_time)

        # A late entrant's interval is cut where its ends first differ in binary. The left part then runs up to a
        # multiple of a power of two, and the right part from it, so each is covered by one running sum.
        rows, first, last = rows[~early], first[~early], last[~early]
        levels = np.frexp(first ^ last)[1]
        time = np.arange(count)
        for level in np.unique(levels):
            at_level = levels == level
            nodes = self._new_nodes(count)
            half = 1 << max(int(level) - 1, 0)
            self._link(rows[at_level], nodes[first[at_level]])
            if level:
                self._link(rows[at_level], nodes[last[at_level]])
            rising = time[((time & half) == 0) & ((time + 1) % half != 0) & (time + 1 < count)]
            falling = time[((time & half) != 0) & (time % half != 0)][::-1]
            self._link(nodes[rising], nodes[rising + 1])
            self._link(nodes[falling], nodes[falling - 1])
            self._link(nodes, at_time)

    def _link_leavers(self, outcome: Outcome, leave: Ints, event_times: Ints) -> None:
        """Feed rows to event times after they have left, which only competing risks do. Times are on the one axis."""

    def _add_terms(self, tied_rows: Ints, tied_times: Ints, counts: Ints) -> None:
        """Add the nodes of the terms, where the loss is Σ weight × log(sum) over terms.

        Under Efron's correction, m tied events have m terms, of which the k-th keeps 1 − k/m of the tied rows.
        """
        self.term_times = np.repeat(np.arange(len(counts)), counts)
        of_term = counts[self.term_times]
        self.term_shares = 1 - (np.arange(len(of_term)) - (np.cumsum(counts) - counts)[self.term_times]) / of_term
        self.term_weights = self.time_weights[self.term_times] / of_term
        self.terms = self.n_rows + self.term_times
        if len(tied_rows):
            split = np.flatnonzero(of_term > 1)
            tied_sums = self._new_nodes(len(counts))
            nodes = self._new_nodes(len(split))
            self._link(tied_rows, tied_sums[tied_times])
            self._link(self.terms[split], nodes)
            self._link(tied_sums[self.term_times[split]], nodes, self.term_shares[split])
            self.terms[split] = nodes

    def rescale(self, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each row's rescaled exp(η), the log of each term's scale, and each edge's gain.

        A gain is the edge's share, times the ratio of its tail's scale to its head's.
        """
        top = _shared_shift(eta)
        if top is not None:
            shift = np.full((1, 1), top)
            return exp(eta - shift), shift, self._shares[:, None]
        shift = np.full((self.n_nodes, eta.shape[1]), -1e300)
        shift[: self.n_rows] = eta
        self.graph.propagate_max(shift)
        gains = exp(shift[self.tails] - shift[self.heads]) * self._shares[:, None]
        return np.ones(eta.shape), shift[self.terms], gains

    def largest_at_risk(self, eta: Floats) -> tuple[Ints, Ints]:
        """Return the rows with an event, and for each the row of its risk set that has the largest η."""
        order = eta.argsort()
        ranks = np.full((self.n_nodes, 1), -1.0)
        ranks[order, 0] = np.arange(self.n_rows)
        self.graph.propagate_max(ranks)
        events, time_index = self._event_rows
        return events, order[ranks[self.terms[self.term_times.searchsorted(time_index)], 0].astype(np.int64)]

    def to_terms(self, gains: Floats, by_row: Floats) -> Floats:
        """Sum the rows' values over each term's risk set."""
        sums = np.zeros((self.n_nodes, by_row.shape[1]))
        sums[: self.n_rows] = by_row
        self.graph.propagate_sum(gains, backwards=False, matrix=sums)
        return sums[self.terms]

    def to_rows(self, gains: Floats, by_term: Floats) -> Floats:
        """Sum the terms' values over the risk sets that each row is in. It is the transpose of `to_terms`."""
        sums = np.zeros((self.n_nodes, by_term.shape[1]))
        sums[self.terms] = by_term
        self.graph.propagate_sum(gains, backwards=True, matrix=sums)
        return sums[: self.n_rows]


class SurvivalFamily(Family):
    """A proportional hazards model, which is fitted by a partial likelihood and keeps a baseline hazard."""

    _can_saturate = _takes_strata = _predicts_survival = True
    _has_intercept = _sums_over_rows = False
    _metrics = ("deviance", "c_index")
    _dispersion = Dispersion.FIXED

    def mean(self, eta: Floats) -> Floats:
        return exp(eta)

    def _check_shape(self, y: Array) -> None:
        """Do nothing, because `_encode` checks the shape once it has unpacked a record array."""

    def _fold_strata(self, y: Array) -> Array:
        """Return each row's status: 0 if it is censored, 1 for the event and 2 for a competing one."""
        flags = self._encode(y, None)[:, EVENT:]
        return flags @ np.arange(1, 1 + flags.shape[1])

    def _y_for_splitter(self, y: Array) -> Array:
        return self._fold_strata(y)

    def _n_outputs(self, y: Floats) -> int:
        return 1

    def _rarest_outcome(self, y: Floats, classes: Array | None) -> tuple[int, str]:
        return int(np.count_nonzero(y[:, EVENT])), "events"

    def _n_observations(self, rows: int, weight: float, mean: Floats) -> float:
        return weight * mean.item(EVENT)

    def _has_fit_totals(self, has_levels: bool) -> bool:
        return True

    def _fit_totals(
        self, outcome: Outcome, predictors: Iterable[Floats], totals: Callable[[Floats], Floats]
    ) -> FitTotals:
        """Compute the log cumulative baseline hazard at each event time of each stratum, and the null model's.

        `follow_up` is the last time at which each stratum had a row at risk.
        """
        strata = outcome.stratum_codes
        likelihood = self._bind(outcome)
        hazards = np.hstack([likelihood.log_cumulative_hazard(eta[:, 0]) for eta in predictors])
        null = likelihood.log_cumulative_hazard(np.zeros((len(outcome.y), 1)))[:, 0]
        return {
            "times": likelihood.risk_sets.times,
            "strata": likelihood.risk_sets.time_strata,
            "fitted": hazards.T,
            "null": null,
            "follow_up": longest_follow_up(outcome.y[:, STOP], strata),
        }

    def _survival(
        self, baseline: FitTotals, eta: Floats, strata: Ints, times: Floats, entries: Floats | None = None
    ) -> Floats:
        check_follow_up(times, baseline["follow_up"], strata, "the training rows")
        what = f"Survival for {len(eta):,} rows at {len(times):,} times"
        runtime.require_memory(SURVIVAL_BYTES * len(eta) * len(times), what, "Give fewer rows or times at once.")
        curves = np.full((len(eta), len(times)), np.nan)
        for stratum in np.unique(strata[strata >= 0]):
            rows = strata == stratum
            hazard = log_hazard_at(baseline, stratum, times)
            with np.errstate(all="ignore"):
                if entries is not None:
                    before = log_hazard_at(baseline, stratum, entries[rows, None])
                    hazard = np.where(before >= hazard, -np.inf, hazard + np.log1p(-np.exp(before - hazard)))
                curves[rows] = np.exp(-np.exp(eta[rows] + hazard))
        return curves

    def _observed_and_predicted(
        self, outcome: Outcome, linear: Floats, baseline: FitTotals | None
    ) -> tuple[Floats, Floats]:
        """Return each row's events, and those expected over its time at risk (Crowson, Atkinson and Therneau, 2016).

        Nothing is expected after the training rows' follow-up, so a later event does not count either.
        """
        assert baseline is not None
        strata = outcome.stratum_codes
        tie, expected = TIE_SHARE * baseline["times"].max(), np.zeros(len(linear))
        for stratum in np.unique(strata):
            rows = strata == stratum
            hazards = log_hazard_at(baseline, stratum, outcome.y[rows, :EVENT])
            expected[rows] = np.diff(np.exp(hazards + linear[rows]))[:, 0]
        events = outcome.y[:, EVENT] * ~(outcome.y[:, STOP] > baseline["follow_up"][strata] + tie)
        return events[:, None], expected[:, None]

    def _bind(self, outcome: Outcome) -> "PartialLikelihood":
        raise NotImplementedError


@dataclass(frozen=True)
class Cox(SurvivalFamily):
    """Cox's proportional hazards model for survival times. ``family="cox"`` is this with Efron's ties.

    y has the columns (time, event), or (start, stop, event) for late entry and time-varying covariates. An event is 1,
    and a censored time is 0. A record array from scikit-survival also works. Predictions are relative hazards.

    Parameters
    ----------
    ties : {"efron", "breslow"}, default="efron"
        The approximation for tied event times. Efron's is the more accurate.

    References
    ----------
    Cox, D. R. (1972). Regression models and life-tables. *Journal of the Royal Statistical Society B*, 34(2), 187–220.

    Breslow, N. (1974). Covariance analysis of censored survival data. *Biometrics*, 30(1), 89–99.

    Efron, B. (1977). The efficiency of Cox's likelihood function for censored data. *Journal of the American
    Statistical Association*, 72(359), 557–565.

    Examples
    --------
    >>> import numpy as np
    >>> import lambdapath as lp
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> time = rng.exponential(np.exp(-X[:, 0]))
    >>> y = np.column_stack([np.minimum(time, 2), time < 2])  # Follow-up ends at time 2.
    >>> path = lp.fit_path(X, y, family=lp.Cox(ties="breslow"))
    >>> (path.coef(0.1) > 0).tolist()
    [True, False, False]
    """

    ties: str = field(default="efron", metadata={"help": "efron or breslow."})

    name = "cox"
    _has_fixed_loss = True

    def __post_init__(self) -> None:
        if self.ties not in ("efron", "breslow"):
            raise InputError(f"ties must be 'efron' or 'breslow', not {self.ties!r}.")

    def _encode(self, y: Array, classes: Array | None) -> Floats:
        if y.dtype.names:  # In a record array, as scikit-survival uses, the boolean field is the event.
            y = np.column_stack([y[name] for name in sorted(y.dtype.names, key=lambda name: y.dtype[name].kind == "b")])
        if y.ndim != 2 or y.shape[1] not in (2, 3):
            words = f" has shape {y.shape}; the cox family takes columns (time, event) or (start, stop, event)."
            raise InputError(Argument("y"), words)
        y = as_numbers(y, "y")
        times, event = y[:, :-1], y[:, -1]
        miscoded = (event != 0) & (event != 1) & ~np.isnan(event)
        is_coded_from_one = (event == 2).any() and 0 not in event
        hint = ". If 2 marks an event and 1 a censored time, subtract 1" if is_coded_from_one else ""
        if not hint and set(np.unique(event[~np.isnan(event)]).tolist()) == {0, 1, 2}:
            hint = ". If 1 and 2 are competing events, use the fine_gray family"
        reject_where(miscoded, event, "y", f"an event is coded 0/1 or False/True{hint}", whose="'s event column")
        reject_where(times < 0, times, "y", "a time cannot be negative")
        if y.shape[1] == 2:
            return np.column_stack([np.full(len(y), FROM_THE_START), y])
        if np.isfinite(times).all():
            start, stop = distinct_times(times)[1].T
            reject_where(start >= stop, y[:, START], "y", "each start must be before its stop", whose="'s start column")
        return y

    def _y_for_metric(self, y: Floats) -> Array:
        return y[:, STOP:] if y[0, START] == FROM_THE_START else y

    def _null_intercepts(self, mean: Floats, classes: Array | None) -> Floats:
        if not mean[EVENT] > 0:
            raise NoOptimumError(Argument("y"), " has no events, so the Cox model has nothing to fit.")
        return np.zeros(1)

    def _bind(self, outcome: Outcome) -> "PartialLikelihood":
        return PartialLikelihood(self, outcome, RiskSets(outcome, efron=self.ties == "efron"))

    def _describe_effect(self, response: str, classes: Array | None) -> str:
        return "the log hazard"

    def _describe_ratio(self, response: str, classes: Array | None) -> str:
        return "the hazard"

    def _describe_prediction(self, response: str, classes: Array | None) -> str:
        return "the relative hazard"

    @property
    def _ratio_name(self) -> str:
        return "hazard ratio"


def log_hazard_at(baseline: FitTotals, stratum: int, times: Floats) -> Floats:
    """Look up one stratum's log cumulative baseline hazard, which is −inf before its first event."""
    events = slice(*baseline["strata"].searchsorted([stratum, stratum + 1]))
    passed = baseline["times"][events].searchsorted(times + TIE_SHARE * baseline["times"].max(), "right")
    return np.append(-np.inf, baseline["fitted"][events])[passed]


def longest_follow_up(stops: Floats, strata: Ints) -> Floats:
    """Return the last stop time of each stratum."""
    longest = np.zeros(strata.max() + 1)
    np.maximum.at(longest, strata, stops)
    return longest


def check_follow_up(times: Floats, follow_up: Floats, strata: Ints, whose: str) -> None:
    """Refuse a time beyond the follow-up of any of these strata. A follow-up of NaN is unknown, and sets no limit."""
    strata = np.unique(strata[strata >= 0])
    limits = np.append(follow_up, 0.0)[strata.clip(max=len(follow_up))]
    last, limit = times.max(initial=0), limits.min(initial=np.inf)
    if last > limit * (1 + TIE_SHARE):
        where = whose if limit == follow_up.max() else f"one stratum of {whose}"
        raise InputError(
            Argument("times"),
            f" has {last:g}, which is past the longest follow-up in {where}. Nothing is known of the hazard there. "
            f"Use times up to {limit:.12g}.",
        )


class PartialLikelihood(Likelihood):
    """Cox's loss on some rows. They interact through their risk sets, so a pass takes all of them at once."""

    rows_interact = True

    def __init__(self, family: Family, outcome: Outcome, risk_sets: RiskSets) -> None:
        super().__init__(family, outcome)
        self.risk_sets = risk_sets
        self._weights = outcome.weights[:, None]
        self._events = outcome.weights * outcome.y[:, EVENT]
        self._saturated = x_log_x(risk_sets.time_weights).sum() + risk_sets.term_weights @ np.log(risk_sets.term_shares)

    def separable_below(self) -> float:
        # Below this, each event has a higher η than the rest of its risk set, unless there are weights or ties.
        weights = self.outcome.weights
        plain = self.outcome.offset is None and weights.min() == weights.max() >= self.risk_sets.time_weights.max()
        return np.log(2) * weights[0] if plain and not self.risk_sets.has_partial_rows else 0.0

    def separation_pairs(self, move: Floats) -> tuple[Ints, Ints]:
        return self.risk_sets.largest_at_risk(move[:, 0])

    def _evaluate(self, eta: Floats, rows: slice) -> Floats:
        risk_sets, flat = self.risk_sets, eta[:, 0]
        top = _shared_shift(flat)
        if top is not None:
            sums = np.empty((len(risk_sets.terms), flat.shape[1]))
            loss = np.zeros(flat.shape[1])
            risk_sets.graph.partial_likelihood(
                self.outcome.weights, self._events, risk_sets.term_weights, top, flat, sums, loss
            )
            return risk_sets.term_weights @ (np.log(sums, out=sums) + top) + loss - self._saturated
        risks, shift, gains, sums = self._sums(flat)
        loss = risk_sets.term_weights @ (np.log(sums) + shift) - self._events @ flat - self._saturated
        np.multiply(risk_sets.to_rows(gains, risk_sets.term_weights[:, None] / sums), risks, out=flat)
        flat -= self._events[:, None]
        return loss

    def _curvature(self, eta: Floats) -> RowWeights:
        risk_sets = self.risk_sets
        risks, shift, gains, sums = self._sums(eta)
        hazard = risk_sets.term_weights[:, None] / sums
        diagonal = risks * risk_sets.to_rows(gains, hazard)

        def times(vectors: Floats) -> Floats:
            product = risk_sets.to_rows(gains, risk_sets.to_terms(gains, risks * vectors) * (hazard / sums))
            product *= -risks
            product += diagonal * vectors
            return product

        low_rank_part = partial(self._low_rank_part, risks, gains, sums, one_scale=len(shift) == 1)
        return RowWeights(diagonal.T, times=times, low_rank_part=low_rank_part)

    def _low_rank_part(self, risks: Floats, gains: Floats, sums: Floats, one_scale: bool) -> Floats | None:
        """Return `RowWeights.low_rank_part`, or None if it would be a poor approximation. The method is ours.

        The Hessian is its diagonal part minus Σ w p p', where p holds the rows' shares of a term's risk set. Large,
        nested risk sets change slowly, so each of a few runs of terms can be replaced by its mean p.
        """
        risk_sets, weights = self.risk_sets, self.risk_sets.term_weights
        if not (risk_sets.nested and one_scale) or len(np.unique(risk_sets.time_strata)) > MAX_STRATA:
            return None
        if not weights @ (risk_sets.to_terms(gains, risks**2) / sums**2)[:, 0] < MAX_CONCENTRATION * weights.sum():
            return None  # A few rows dominate their risk sets.
        part = (N_RUNS * (weights.cumsum() - weights) / weights.sum()).astype(int)
        run = np.cumsum(np.diff(part + risk_sets.time_strata[risk_sets.term_times], prepend=-1) != 0) - 1
        by_term = np.zeros((len(run), run[-1] + 4 - run[-1] % 4))  # The width is padded to a multiple of 4.
        by_term[np.arange(len(run)), run] = weights / sums[:, 0] / np.sqrt(np.bincount(run, weights))[run]
        return risks * risk_sets.to_rows(gains, by_term)

    def log_cumulative_hazard(self, eta: Floats) -> Floats:
        """Return the log baseline hazard, summed to each event time. `eta` is (rows, points), without the offset."""
        risk_sets = self.risk_sets
        _, shift, _, sums = self._sums(eta if self.outcome.offset is None else eta + self.outcome.offset)
        steps = risk_sets.term_weights[:, None] / sums
        cuts = np.flatnonzero(np.diff(risk_sets.time_strata[risk_sets.term_times])) + 1
        if len(shift) == 1:
            running = np.log(np.concatenate([part.cumsum(axis=0) for part in np.split(steps, cuts)])) - shift
        else:
            running = np.concatenate([np.logaddexp.accumulate(part) for part in np.split(np.log(steps) - shift, cuts)])
        return running[np.diff(risk_sets.term_times, append=-1) != 0]

    def _sums(self, eta: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the results of `RiskSets.rescale`, with the rows weighted, and each term's sum of risks."""
        risks, shift, gains = self.risk_sets.rescale(eta)
        risks *= self._weights
        return risks, shift, gains, self.risk_sets.to_terms(gains, risks)
