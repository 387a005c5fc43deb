"""One fitted model, judged on new rows."""

from typing import Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.errors import InputError
from lambdapath.judging.censoring import check_times
from lambdapath.judging.findings import Findings, gather
from lambdapath.judging.held_out import HeldOut
from lambdapath.results.prediction import Predictor, Request
from lambdapath.results.records import Fit, Spot
from lambdapath.results.resolver import Resolver
from lambdapath.selection.metrics import NOTHING_TO_SCORE, read_scored


def evaluate(
    resolver: Resolver,
    model: tuple[Spot, Predictor],
    rule: str | None,
    X: Any,
    given: dict[str, Any],
    unseen: str,
    times: Floats | None,
) -> Findings:
    import pandas as pd

    spot, predictor = model
    new, outcome = read_scored(predictor, X, given, unseen)
    rows = np.flatnonzero(outcome.weights)
    eta = predictor.linear(new)
    if not len(rows):
        raise InputError(NOTHING_TO_SCORE)
    scored = outcome.take(rows)
    if times is not None:
        check_times(times, resolver.tally(spot)["times"], "the training")
        check_times(times, scored.y[scored.y[:, 2] > 0, 1], "the scored")
    predictions = predictor.from_linear(eta, outcome.offset, new.roles.numbers("exposure"), Request())
    held_out = HeldOut.of(resolver, spot, rows, scored, eta[rows], times)
    choices = pd.DataFrame([choice_of(resolver.fit, spot)])
    return gather(resolver.fit, [held_out], np.zeros(1, np.int64), times, rule, choices, predictions)


def choice_of(fit: Fit, spot: Spot) -> dict[str, Any]:
    """Which model of a path was scored."""
    count = int(spot.point.n_nonzero[0])
    return {"lambda": spot.lam, "l1_ratio": fit.settings.l1_ratio, "gamma": spot.gamma, "n_nonzero": count}
