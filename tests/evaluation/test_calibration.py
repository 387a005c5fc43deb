"""Observed against predicted: in all, by level and along the predictions. Also the null model, and the balance."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from oracle import close
from sksurv.metrics import cumulative_dynamic_auc
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

import lambdapath as lp

N = 600
X = ["a", "b", "town"]
COX = {"y": ("time", "event"), "family": "cox"}


def rows(seed, n=N):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n), "town": rng.choice(list("xyz"), n)})
    eta = 0.8 * table["a"] - 0.4 * table["b"] + 0.5 * (table["town"] == "y")
    years, life, censored = rng.uniform(0.2, 2, n), rng.exponential(np.exp(-eta)), rng.exponential(2, n)
    return table.assign(
        w=rng.integers(1, 4, n),
        years=years,
        shift=np.log(years),
        size=rng.normal(eta),
        claims=rng.poisson(years * np.exp(eta)),
        cost=rng.gamma(0.5, np.exp(eta + table["a"] ** 2 / 4)),
        ill=rng.logistic(eta) > 0,
        kind=np.digitize(rng.logistic(eta), [-1, 1]),
        time=np.minimum(life, censored),
        event=life < censored,
        income=np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 1, n)),
        month=pd.Categorical(rng.choice(["may", "june", None], n), ["may", "june"]),
    )


TRAIN, NEW = rows(0), rows(1)


def fitted(y, lam=0.05, table=TRAIN, **options):
    roles = [value for name, value in options.items() if name in ("weights", "exposure", "offset")]
    return lp.fit_path(table[[*X, *np.ravel(y), *roles]], y, lambdas=[lam], tol=1e-7, **options)


def test_levels_have_weighted_rates_and_a_level_for_missing_values():
    path = fitted("claims", family="poisson", exposure="years", weights="w")
    found = path.evaluate(NEW, by=["month", "income"])
    sums = NEW[["years", "claims"]].assign(predicted=path.predict(NEW)).mul(NEW["w"], axis=0)
    by_month, table = sums.groupby(NEW["month"], dropna=False, observed=True).sum(), found.by.set_index("variable")
    assert table.loc["month", "level"].tolist() == ["may", "june", "(missing)"]
    close(table.loc["month", "weight"], by_month["years"], 1e-12)
    close(table.loc["month", ["observed", "predicted"]], by_month.iloc[:, 1:].div(by_month["years"], axis=0), 1e-12)
    bands = table.loc["income"]
    assert len(bands) == 11
    assert np.ptp(bands["weight"][:10]) < 0.5 * bands["weight"].mean()
    low, high = (float(edge.replace(",", "")) for edge in bands["level"].iloc[4].split(" to under "))
    assert low % 100 == high % 100 == 0
    close(bands["weight"].iloc[4], sums["years"][NEW["income"].between(low, high, "left")].sum(), 1e-12)
    close(bands["weight"] @ bands["observed"], sums["claims"].sum(), 1e-12)
    close(found.scores.loc["observed_over_predicted", "score"], sums["claims"].sum() / sums["predicted"].sum(), 1e-12)
    other = path.evaluate(pl.from_pandas(NEW), by={"month": NEW["month"], "income": "income"})
    pd.testing.assert_frame_equal(other.by, found.by)


def test_bands_are_named_by_their_ends():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(N) // 2, "D")
    by = {"n": np.arange(N) + 10**6, "day": days, "text": days.strftime("%d/%m/%Y"), "few": np.arange(N) % 11 / 2}
    by |= {"none": np.full(N, np.nan), "zoned": "zoned", "label": ["week 10", "week 9"] * (N // 2)}
    by["spike"] = np.maximum(NEW["a"], 0)
    by["weekday"] = days.day_name()
    levels = (
        fitted("size").evaluate(NEW.assign(zoned=days.tz_localize("Asia/Tokyo")), by=by).by.groupby("variable")["level"]
    )
    assert levels.first().to_dict() == {
        "n": "1,000,000 to 1,000,059",
        **dict.fromkeys(["day", "text", "zoned"], "2024-01-01 to 2024-01-30"),
        "few": "0",
        "spike": "0",
        "weekday": "Monday",
        "label": "week 9",
        "none": "(missing)",
    }


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
def test_an_array_s_columns_go_by_position(store):
    matrix = np.column_stack([NEW["a"], NEW["w"]])
    found = lp.fit_path(matrix, NEW["size"], lambdas=[0.1]).evaluate(store(matrix), NEW["size"], by=1).by
    close(found["observed"], NEW.groupby("w")["size"].mean(), 1e-12)


def test_two_variables_can_be_crossed():
    path = fitted("size")
    found = path.evaluate(NEW, by=["town:w", ("a", "ill")]).by.set_index("variable")
    close(found.loc["town:w", "observed"], NEW.groupby(["town", "w"])["size"].mean(), 1e-12)
    assert found.loc["town:w", "level"].iloc[1] == "x & 2"
    assert len(found.loc["a:ill"]) == 8
    assert len(path.evaluate(NEW.assign(**{"town:w": NEW["ill"]}), by="town:w").by) == 2
    with pytest.raises(ValueError, match="no column 'towm'"):
        path.evaluate(NEW, by="w:towm")


def test_several_outputs_have_rows_of_their_own():
    found = fitted("kind", family="multinomial").evaluate(NEW, by="town")
    shares = found.by.pivot(index="level", columns="output", values="observed")
    close(shares, pd.crosstab(NEW["town"], NEW["kind"], normalize="index"), 1e-12)
    assert "observed_over_predicted" not in found.scores.index


def test_a_quantile_is_checked_against_the_quantile_of_its_residuals():
    path, new = fitted("size", 1e-4, rows(2, 10_000), family=lp.Quantile(0.9)), rows(3, 8000)
    found = path.evaluate(new, by={"town": "town", "cell": (np.arange(8000) // 80).astype(str)})
    table, residuals = found.by.set_index("variable"), new["size"] - path.predict(new)
    missed = table["observed"] - table["predicted"]
    np.testing.assert_allclose(missed["town"], residuals.groupby(new["town"]).quantile(0.9), atol=0.005)
    assert 0.88 < (abs(missed) < 1.96 * table["se"])["cell"].mean() < 0.995
    assert "observed_over_predicted" not in found.scores.index
    assert "nearer 0.9" in repr(found)
    assert "coverage jumps" not in repr(found)
    assert "50% of y is exactly 0, so coverage jumps" in repr(
        path.evaluate(NEW.assign(size=np.arange(N) % 2 * NEW["a"]))
    )


def test_deviances_at_different_settings_are_not_pooled():
    for family, is_pooled in ((lp.NegativeBinomial(), False), (lp.NegativeBinomial(2.0), True)):
        found = lp.assess(TRAIN[[*X, "claims"]], "claims", family=family, outer=2, at=0.05)
        assert ("deviance" in found.scores.index) == is_pooled


def test_the_error_bars_cover_a_true_model():
    path, new = fitted("claims", 0, rows(2, 30_000), family="poisson", exposure="years"), rows(3, 8000)
    for size in (4, 100):
        table = path.evaluate(new, by={"cell": (np.arange(8000) // size).astype(str)}).by
        assert 0.9 < (abs(table["observed"] - table["predicted"]) < 1.96 * table["se"]).mean() < 0.995


@pytest.mark.parametrize(
    "model",
    [
        {"y": "size", "weights": "w"},
        {"y": "ill", "family": "binomial"},
        {"y": "claims", "family": "poisson", "offset": "shift"},
        {"y": "cost", "family": "gamma"},
        COX,
    ],
)
def test_the_slope_is_the_coefficient_of_a_fit_on_the_linear_predictor(model):
    path = fitted(lam=0.15, **model)
    eta = path.predict(NEW.assign(shift=0.0), kind="link")
    refit = fitted(lam=0, table=NEW.assign(a=eta), penalty_factor={"b": np.inf, "town": np.inf}, **model)
    slope, of_null = path.evaluate(NEW).scores.loc["calibration_slope"]
    assert slope == pytest.approx(refit.coef()[0], rel=1e-5)
    assert np.isnan(of_null)


def test_the_slope_is_free_of_units_and_undefined_for_separated_classes():
    slopes = [
        fitted("size", 0.2 * unit, TRAIN.assign(size=unit * (TRAIN["size"] + 1e4)))
        .evaluate(NEW.assign(size=unit * (NEW["size"] + 1e4)))
        .scores.loc["calibration_slope", "score"]
        for unit in (1e-6, 1, 1e9)
    ]
    close(slopes, [slopes[1]] * 3, 1e-5)
    path = fitted("ill", family="binomial")
    assert np.isnan(path.evaluate(NEW.assign(ill=path.predict(NEW) > 0.6)).scores.loc["calibration_slope", "score"])


def test_survival_scores_and_levels():
    path, times = fitted(**COX), [0.3, 1.0]
    found, observed = path.evaluate(NEW, times=times, by="town"), Surv.from_dataframe("event", "time", NEW)
    close(found.auc["score"], cumulative_dynamic_auc(observed, observed, path.predict(NEW), times)[0], 1e-9)
    close(found.auc["null"], [0.5, 0.5], 1e-12)
    for line in found.by.itertuples():
        town = NEW[NEW["town"] == line.level]
        steps, survival, (low, _) = kaplan_meier_estimator(town["event"], town["time"], conf_type="log-log")
        survival, low = survival[steps <= line.time][-1], low[steps <= line.time][-1]
        assert line.observed == pytest.approx(1 - survival)
        greenwood = np.log(np.log(low) / np.log(survival)) / 1.959964 * -survival * np.log(survival)
        assert line.se == pytest.approx(greenwood)
        assert line.predicted == pytest.approx(1 - path.survival(town, times=[line.time]).mean())
    # On its training rows, a Cox model expects every event, and in each level if their effects are unpenalized.
    own = fitted(lam=0, **COX).evaluate(TRAIN, by="town")
    close(own.by["observed"], own.by["predicted"], 1e-6)
    close(own.scores.loc["observed_over_predicted"], [1, 1], 1e-9)


@pytest.mark.parametrize("model", [{"y": "size"}, {"y": "kind", "family": "multinomial"}, COX])
def test_the_null_model_has_the_unpenalized_columns(model, tmp_path):
    times = {"times": [0.5]} if model is COX else {}
    fitted(penalty_factor={"b": 0}, **model).save(tmp_path / "model.json")
    found = lp.load(tmp_path / "model.json").evaluate(NEW, **times)
    alone = fitted(lam=0, penalty_factor={"a": np.inf, "town": np.inf}, **model).evaluate(NEW, **times)
    close(found.scores["null"], alone.scores["score"], 1e-5)
    assert "with only the unpenalized columns" in repr(found)
    table, options = TRAIN[[*X, *np.ravel(model["y"])]], {"outer": 3, "tol": 1e-7, **model, **times}
    nested = lp.assess(table, at=0.05, penalty_factor={"b": 0}, **options)
    alone = lp.assess(table.drop(columns=["a", "town"]), at=0, **options)
    close(nested.scores["null"], alone.scores["score"], 1e-5)


def test_assess_checks_its_held_out_predictions_by_level():
    found = lp.assess(TRAIN[[*X, "claims"]], "claims", family="poisson", at=0.02, by={"town": "town", "w": TRAIN["w"]})
    predicted = pd.Series(found.predictions)
    close(
        found.by["predicted"], np.concatenate([predicted.groupby(TRAIN[name]).mean() for name in ("town", "w")]), 1e-12
    )
    close(found.scores.loc["observed_over_predicted", "score"], TRAIN["claims"].sum() / predicted.sum(), 1e-12)


def test_words_say_when_the_training_total_is_off_balance(tmp_path):
    table = TRAIN[["a", "b", "cost"]]
    cv = lp.cv_path(table, "cost", family="gamma", folds=3, n_lambdas=10)
    cv.save(tmp_path / "model.json")
    for at, words in ((None, repr(cv)), (None, lp.load(tmp_path / "model.json").explain()), (0.3, cv.explain(0.3))):
        percent = re.search(r"predicts ([\d.]+)% less than the observed total", " ".join(words.split()))[1]
        assert float(percent) == pytest.approx(100 - 100 * cv.predict(table, at).sum() / table["cost"].sum(), abs=0.06)
    assert "balance" not in fitted("claims", family="poisson").explain()
    assert "balance" in fitted("ill", 0.3, family="binomial", intercept=False).explain()


def test_an_absent_column_is_named():
    with pytest.raises(ValueError, match=r"no column 'monht', which the argument by names\. Did you mean 'month'"):
        fitted("size").evaluate(NEW, by="monht")
    with pytest.raises(ValueError, match="no column 'month', which the argument by names"):
        lp.assess(TRAIN[[*X, "size"]], "size", by="month")
    with pytest.raises(ValueError, match=r"by\['short'\] has 3 rows"):
        fitted("size").evaluate(NEW, by={"short": [1, 2, 3]})


def test_rows_without_an_outcome_are_not_sent_to_be_imputed():
    with pytest.raises(ValueError, match="can be predicted, but not scored"):
        fitted("size").evaluate(NEW.assign(size=np.nan))


def test_no_legend_covers_a_panel():
    figure = fitted(**COX).evaluate(NEW, times=[0.3, 1], by={"$1 or $2": NEW["town"]}).plot()
    figure.draw_without_rendering()
    for ax in figure.axes:
        legend = ax.get_legend().get_window_extent()
        assert ax.bbox.y1 - 1 <= legend.y0 < legend.y1 <= ax.title.get_window_extent().y0 + 1
    assert all(figure.axes[k].collections for k in (0, 1, -1))
