"""The Brier score and calibration of a Cox model, against scikit-survival and against uncensored truth."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sksurv.metrics import brier_score, concordance_index_censored
from sksurv.nonparametric import kaplan_meier_estimator, nelson_aalen_estimator
from sksurv.util import Surv

import lambdapath as lp

TIMES = [0.3, 0.8]


def cohort(n, seed):
    """Return X, each row's true event time, and the censored y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 4))
    true, censored = rng.exponential(np.exp(-X[:, 0] + 0.5 * X[:, 1])), rng.exponential(1.5, n)
    return X, true, np.column_stack([np.minimum(true, censored), true <= censored])


@pytest.fixture(scope="module")
def model():
    X, _, y = cohort(400, 0)
    return lp.cv_path(X, y, family="cox", folds=3, n_lambdas=12)


def test_against_scikit_survival(model, tmp_path):
    model.save(tmp_path / "model.json")
    (X, _, y), trained = cohort(300, 1), cohort(400, 0)[2]
    found = lp.load(tmp_path / "model.json").evaluate(X, y, times=TIMES)
    outcomes, survival = Surv.from_arrays(y[:, 1], y[:, 0]), model.survival(X, times=TIMES)
    event_times, hazard = nelson_aalen_estimator(trained[:, 1] > 0, trained[:, 0])
    null = np.tile(np.exp(-hazard[np.searchsorted(event_times, TIMES) - 1]), (300, 1))
    expected = np.column_stack([brier_score(outcomes, outcomes, curves, TIMES)[1] for curves in (survival, null)])
    np.testing.assert_allclose(found.brier, expected)
    np.testing.assert_allclose(found.scores.loc["brier"], expected.mean(axis=0))
    c_index = concordance_index_censored(y[:, 1] > 0, y[:, 0], found.predictions)[0]
    assert found.scores.loc["c_index"].tolist() == pytest.approx([c_index, 0.5])


def test_calibration_is_each_bins_kaplan_meier_curve_with_tied_times(model):
    X, _, y = cohort(300, 1)
    y[:, 0] = np.ceil(10 * y[:, 0]) / 10
    risk = 1 - model.survival(X, times=0.5)[:, 0]
    bins = model.evaluate(X, y, times=0.5).calibration
    for line, rows in zip(bins.itertuples(), np.argsort(risk).reshape(10, -1), strict=True):
        event_times, survival = kaplan_meier_estimator(y[rows, 1] > 0, y[rows, 0])
        assert (line.predicted, line.observed) == pytest.approx(
            (risk[rows].mean(), 1 - survival[event_times <= 0.5][-1])
        )


def test_weights_count_as_copies(model):
    X, _, y = cohort(100, 1)
    copies = 1 + np.arange(100) % 3
    weighted = model.evaluate(X, y, weights=copies, times=TIMES)
    repeated = model.evaluate(X.repeat(copies, axis=0), y.repeat(copies, axis=0), times=TIMES)
    np.testing.assert_allclose(weighted.brier, repeated.brier)
    np.testing.assert_allclose(weighted.calibration, repeated.calibration)


def test_late_entry_and_strata_give_what_uncensored_rows_would():
    X, true, y = cohort(30_000, 2)
    site, entry = np.arange(30_000) % 2, np.random.default_rng(3).uniform(0, 0.6, 30_000)
    true = true * (1 + site)
    censored = entry + np.random.default_rng(4).exponential(1, 30_000)
    X, true, site, entry, censored = (values[true > entry] for values in (X, true, site, entry, censored))
    y = np.column_stack([entry, np.minimum(true, censored), true <= censored])
    path = lp.fit_path(X, y, family="cox", strata=site, lambdas=0)
    found = path.evaluate(X, y, 0, strata=site, times=0.5, subjects=np.arange(len(y)))
    entered = entry < 0.5
    risk = 1 - np.exp(-np.exp(X[:, 0] - 0.5 * X[:, 1]) * (0.5 - entry) / (1 + site))
    assert found.brier["score"].item() == pytest.approx(np.mean((risk - (true <= 0.5))[entered] ** 2), rel=0.02)
    assert found.calibration["weight"].sum() == entered.sum()
    np.testing.assert_allclose(found.calibration["observed"], found.calibration["predicted"], atol=0.03)


def test_nested_scores_are_near_those_of_new_rows(model):
    X, _, y = cohort(400, 0)
    found = lp.assess(X, y, family="cox", outer=3, folds=3, n_lambdas=12, times=TIMES)
    new = model.evaluate(*cohort(5000, 5)[::2], times=TIMES)
    np.testing.assert_allclose(found.brier[["score", "null"]], new.brier, atol=0.025)
    assert (found.brier["se"] > 0).all()
    assert [ax.get_title() for ax in found.plot().axes] == [
        "Calibration",
        "Survival by predicted hazard",
        "Brier score",
        "AUC",
    ]


def test_times_reach_the_longest_follow_up_and_no_further(tmp_path):
    X, true, _ = cohort(300, 0)
    site = np.arange(300) % 2
    # There is no event after time 1, and follow-up lasts until 2 or 3.
    y = np.column_stack([np.where(true < 1, true, 2 + site), true < 1])
    lp.fit_path(X, y, family="cox", strata=site, lambdas=0.01).save(tmp_path / "model.json")
    path = lp.load(tmp_path / "model.json")
    np.testing.assert_array_equal(*path.survival(X[:1], times=[1, 3], strata=[1]).T)
    risks = 1 - path.survival(X, times=2, strata=site)[:, 0]
    found = path.evaluate(X[site == 0], y[site == 0], strata=site[site == 0], times=2)
    assert found.brier["score"].item() == pytest.approx(np.mean((risks - y[:, 1])[site == 0] ** 2))
    with pytest.raises(ValueError, match=r"follow-up in the training rows.*up to 3\."):
        path.survival(X[:1], times=3.01, strata=[1])
    with pytest.raises(ValueError, match=r"follow-up in one stratum of the training rows.*up to 2\."):
        path.survival(X[:2], times=2.5, strata=[0, 1])


def test_nested_times_may_pass_the_follow_up_of_a_training_fold():
    X, _, y = cohort(100, 0)
    found = lp.assess(X, y, family="cox", outer=3, at=0.05, times=y[:, 0].max())
    assert np.isfinite(found.brier).all(axis=None)


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_file_does_not_know_its_follow_up(version, tmp_path):
    old = lp.load(Path(__file__).parents[1] / "saved" / f"version-{version}-cox.json")
    old.save(tmp_path / "again.json")
    strata = {"fuel": "diesel", "site": old._fit.schema.strata.item(0)}
    rows = pd.DataFrame({"power": [1.0, 2.0], "area": "A", "town": "Ely", **strata})
    for path in (old, lp.load(tmp_path / "again.json")):
        assert (path.survival(rows, 0.01, times=1e6) < 1).all()
        with pytest.raises(ValueError, match="past the last event in the training rows"):
            path.evaluate(rows, [[1e6, 1], [2e6, 0]], 0.01, times=1e5)


def test_too_many_survival_curves_are_refused(model):
    with pytest.raises(MemoryError, match="Survival for 300,000 rows at 1,000,000 times"):
        model.survival(np.zeros((300_000, 4)), times=np.linspace(0, 1, 10**6))


def test_start_stop_rows_need_one_row_for_each_subject():
    X, _, y = cohort(200, 0)
    whole = pd.DataFrame({"x": X[:, 0], "start": 0.0, "stop": y[:, 0], "event": y[:, 1], "patient": np.arange(200)})
    split = pd.concat([whole.assign(stop=y[:, 0] / 2, event=0.0), whole.assign(start=y[:, 0] / 2)])
    target, options = ("start", "stop", "event"), {"times": TIMES, "at": 0.01}
    path = lp.fit_path(whole.drop(columns="patient"), target, family="cox", lambdas=0.01)
    for score, from_the_start in [
        (path.evaluate, path.evaluate(X[:, :1], y, **options)),
        (partial(lp.assess, family="cox"), lp.assess(X[:, :1], y, family="cox", **options)),
    ]:
        np.testing.assert_allclose(
            score(whole, target, subjects="patient", **options).brier, from_the_start.brier, 1e-3
        )
        with pytest.raises(ValueError, match="times needs subjects"):
            score(split, target, **options)
        with pytest.raises(ValueError, match=r"subjects \('patient'\) has 2 rows for subject 0"):
            score(split, target, subjects="patient", **options)


def test_bad_times(model):
    X, _, y = cohort(400, 0)
    with pytest.raises(
        ValueError, match=r"times has 99.*past the longest follow-up in the training rows.*Use times up to"
    ):
        model.evaluate(X, y, times=[1, 99])
    with pytest.raises(ValueError, match="past the longest follow-up in the scored rows"):
        model.evaluate(X[y[:, 0] < 0.5], y[y[:, 0] < 0.5], times=1)
    with pytest.raises(ValueError, match="past the longest follow-up"):
        lp.assess(X, y, family="cox", times=99)
    with pytest.raises(ValueError, match="above 0"):
        model.evaluate(X, y, times=[np.nan])
    with pytest.raises(ValueError, match="holds out all of stratum"):
        lp.assess(X, y, family="cox", times=1, strata=np.arange(400) % 2, outer=np.arange(400) % 2)
