"""evaluate, assess and the metrics, against scikit-learn and against separate searches."""

import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, SURVIVAL, make
from sklearn import metrics
from sklearn.model_selection import KFold, PredefinedSplit, RepeatedKFold, TimeSeriesSplit

import lambdapath as lp

QUICK = {"folds": 3, "n_lambdas": 12}


def assert_scores(found, y, predicted, null, weights, **functions):
    for name, function in functions.items():
        wanted = [function(y, prediction, sample_weight=weights) for prediction in (predicted, null)]
        assert found.scores.loc[name].tolist() == pytest.approx(wanted), name


@pytest.mark.parametrize("kind", ["gaussian", "responses"])
def test_regression_scores(kind):
    X, y = make(kind, n=160)
    w = np.linspace(1, 3, 160)
    cv = lp.cv_path(X[:80], y[:80], weights=w[:80], **QUICK)
    found, predicted = cv.evaluate(X[80:], y[80:], weights=w[80:]), cv.predict(X[80:])
    null = np.broadcast_to(np.average(y[:80], 0, w[:80]), predicted.shape)
    assert_scores(found, y[80:], predicted, null, w[80:], r2=metrics.r2_score)
    variances = np.atleast_1d(np.average((y[:80] - null[0]) ** 2, 0, w[:80]))
    errors = metrics.mean_squared_error(y[80:], predicted, sample_weight=w[80:], multioutput="raw_values")
    mse = (errors / variances).sum() * np.exp(np.log(variances).mean())
    assert found.scores.loc[["deviance", "mse", "rmse"], "score"].tolist() == pytest.approx([mse, mse, mse**0.5])
    np.testing.assert_array_equal(found.predictions, predicted)


def test_scores_of_two_classes_with_tied_predictions():
    X, y = make("logit", n=400, p=2)
    X, w = X.round(), np.linspace(1, 3, 400)
    path = lp.fit_path(X[:200], np.where(y[:200], "yes", "no"), family="binomial")
    found = path.evaluate(X[200:], np.where(y[200:], "yes", "no"), "bic", weights=w[200:])
    assert_scores(
        found, y[200:], path.predict(X[200:], "bic").round(12), np.full(200, y[:200].mean()), w[200:],
        auc=metrics.roc_auc_score, brier=metrics.brier_score_loss, average_precision=metrics.average_precision_score,
        gini=lambda *given, **named: 2 * metrics.roc_auc_score(*given, **named) - 1,
        deviance=lambda *given, **named: 2 * metrics.log_loss(*given, **named),
    )  # fmt: skip


def test_proportions_score_like_their_individual_trials():
    X, y = make("logit", n=60)
    path, successes = lp.fit_path(X, y, family="binomial", lambdas=0.02), np.arange(60) % 4
    shares = path.evaluate(X, successes / 3, 0.02, weights=np.full(60, 3))
    single = path.evaluate(X.repeat(3, axis=0), (np.arange(3) < successes[:, None]).ravel() * 1.0, 0.02)
    names = ["brier", "auc", "gini", "average_precision", "error_rate"]
    np.testing.assert_allclose(shares.scores.loc[names], single.scores.loc[names], atol=1e-12)


def test_scores_of_many_classes():
    X, y = make("multinomial", n=200)
    cv = lp.cv_path(X[:100], y[:100], family="multinomial", **QUICK)
    found, null = cv.evaluate(X[100:], y[100:]), np.tile(np.bincount(y[:100]) / 100, (100, 1))

    def brier(y, chances, sample_weight):
        return sum(metrics.brier_score_loss(y == k, chances[:, k]) for k in range(3))

    assert_scores(found, y[100:], cv.predict(X[100:]), null, None, brier=brier)
    assert found.calibration.groupby("output")["weight"].sum().tolist() == [100, 100, 100]


def test_rates_are_weighted_by_exposure_and_a_loaded_model_agrees(policies, tmp_path):
    old, new = policies[:300], policies[300:]
    cv = lp.cv_path(old, "claims", family="poisson", exposure="years", **QUICK)
    cv.save(tmp_path / "model.json")
    found = lp.load(tmp_path / "model.json").evaluate(new, at="min")
    assert found.scores.equals(cv.evaluate(new, at="min").scores)
    years, rates = new["years"].to_numpy(), (new["claims"] / new["years"]).to_numpy()
    predicted, null = found.predictions / years, np.full(300, old["claims"].sum() / old["years"].sum())
    assert_scores(found, rates, predicted, null, years, deviance=metrics.mean_poisson_deviance)

    def lorenz(by):
        order = np.argsort(by)
        shares = [np.append(0, np.cumsum(amounts[order])) / amounts.sum() for amounts in (years, rates * years)]
        return 1 - 2 * metrics.auc(*shares)

    assert found.scores.loc["gini"].tolist() == pytest.approx([lorenz(predicted) / lorenz(rates), 0])
    bins = found.calibration
    assert bins["weight"].to_numpy() == pytest.approx(years.sum() / 10, abs=2)
    assert bins["predicted"].is_monotonic_increasing
    totals = bins["weight"] @ bins[["predicted", "observed"]]
    assert totals.tolist() == pytest.approx([found.predictions.sum(), new["claims"].sum()])


@pytest.mark.parametrize("kind", FAMILIES)
def test_the_null_model_has_the_offset_and_the_forced_column(kind):
    X, y = make(kind)
    offset = np.random.default_rng(0).normal(0, 0.3, (80, 3 if kind in ("responses", "multinomial", "grouped") else 1))
    path = lp.fit_path(X, y, family=FAMILIES[kind], offset=offset, penalty_factor={0: 0}, lambdas=0.05)
    empty = lp.fit_path(X, y, family=FAMILIES[kind], offset=offset, penalty_factor={0: 0}, lambdas=1e4)
    scores = path.evaluate(X[:50], y[:50], 0.05, offset=offset[:50]).scores
    for name, (ours, null) in scores.loc[list(path.family._metrics)].iterrows():
        assert ours == pytest.approx(path.score(X[:50], y[:50], 0.05, name, offset=offset[:50]))
        assert null == pytest.approx(empty.score(X[:50], y[:50], 1e4, name, offset=offset[:50]))


@pytest.mark.parametrize(
    ("metric", "function", "best"),
    [
        ("rmse", metrics.root_mean_squared_error, np.argmin),
        ("r2", metrics.r2_score, np.argmax),
        ("brier", metrics.brier_score_loss, np.argmin),
        ("average_precision", metrics.average_precision_score, np.argmax),
        ("gini", lambda y, chance: 2 * metrics.roc_auc_score(y, chance) - 1, np.argmax),
    ],
)
def test_the_metrics_serve_cross_validation(metric, function, best):
    X, y = make("logit")
    cv = lp.cv_path(X, y, family="binomial", metric=metric, **QUICK)
    held_out, first = cv.out_of_fold(cv.lambdas[4]), cv.fold_ids == 0
    assert cv.fold_scores[0, 4] == pytest.approx(function(y[first], held_out[first]))
    assert cv.lambda_min == cv.lambdas[best(cv.mean)]


def test_an_undefined_score_is_nan_and_the_summary_says_why():
    X, y = make("logit")
    found = lp.fit_path(X, y, family="binomial").evaluate(X[y == 0], y[y == 0], "bic")
    undefined = found.scores.index[found.scores["score"].isna()].tolist()
    assert undefined == ["auc", "average_precision", "gini", "r2", "calibration_slope"]
    assert "too alike to give the AUC" in repr(found)
    assert len(found.plot().axes) == 2


def assert_matches_separate_searches(X, y, found, outer, at, rows=(), **options):
    """Check each outer fold against a separate `cv_path`. `rows` names the options that have a value per row."""
    separate = []
    for fold in np.unique(outer):
        train, test = outer != fold, outer == fold
        cv = lp.cv_path(X[train], y[train], **options | {name: options[name][train] for name in rows})
        given = {name: options[name][test] for name in rows if name != "fold_groups"}
        alone = cv.evaluate(X[test], y[test], at, unseen="average", **given)
        np.testing.assert_allclose(found.predictions[test], alone.predictions, 1e-5, 1e-7)
        separate.append(alone.scores)
        if cv.path.family.name in ("cox", "fine_gray"):
            whole, part = (
                cv.evaluate(X[subset], y[subset], at).scores * subset.sum() for subset in (train | test, train)
            )
            separate[-1].loc["deviance"] = (whole - part).loc["deviance"] / test.sum()
    scores = np.array([table["score"] for table in separate])
    np.testing.assert_allclose(found.folds[found.scores.index], scores, 1e-5, 1e-7)
    return separate


@pytest.mark.parametrize("kind", FAMILIES)
def test_each_outer_fold_is_a_separate_search(kind):
    X, y = make(kind, n=90)
    outer, options = np.arange(90) % 3, QUICK | {"family": FAMILIES[kind], "tol": 1e-8}
    found = lp.assess(X, y, outer=outer, **options)
    scores = np.array(assert_matches_separate_searches(X, y, found, outer, "min", **options))
    is_mean = found.scores.index != "observed_over_predicted"
    model, null = pd.DataFrame(scores[:, :, 0]), pd.DataFrame(scores[:, :, 1])  # An empty model has no slope.
    means = np.column_stack([model.mean().where(model.count() > 1), null.mean()])
    np.testing.assert_allclose(found.scores[["score", "null"]][is_mean], means[is_mean], 1e-5, 1e-7)
    np.testing.assert_allclose(found.scores["se"], model.sem(), 1e-4, 1e-7)
    assert len(pickle.loads(pickle.dumps(found)).plot().axes) == (
        1 if kind in SURVIVAL else 2 + ("auc" in found.scores.index)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"terms": {"power": lp.Smooth(4), "age": lp.Steps(5)}, "interactions": [("age", "fuel")]},
        {"groups": "factors", "l1_ratio": [0.5, 1], "repeats": 2},
        {"relax": True, "upper": {"power": 0.1}},
        {"penalty_factor": lp.AdaptiveLasso(), "missing": "indicate"},
        {"penalty_factor": lambda X, y: {"age": len(X) / 100}, "folds": KFold(3)},
        {"folds": TimeSeriesSplit(2), "missing": "drop"},
    ],
)
def test_a_table_with_missing_values_and_a_rare_level(policies, options):
    rng = np.random.default_rng(0)
    X = policies.drop(columns=["claims", "years"]).assign(age=np.where(rng.random(600) < 0.1, np.nan, rng.random(600)))
    # These rows are all in one outer fold.
    X.loc[policies.index[::2][policies["claims"][::2] > 0][:4], "area"] = "rare"
    outer, rows = np.arange(600) % 2, {"exposure": policies["years"].to_numpy(), "weights": rng.uniform(1, 2, 600)}
    options = QUICK | {"family": "poisson", "missing": "impute", "tol": 1e-8} | rows | options
    if options["missing"] == "drop":
        X["age"] = X["age"].fillna(0.5)
    found = lp.assess(X, policies["claims"].to_numpy(), outer=outer, at="min", **options)
    assert_matches_separate_searches(X, policies["claims"].to_numpy(), found, outer, "min", rows, **options)


def test_sparse_rows_with_offsets_and_groups():
    X, y = make(n=90, p=100, density=0.2)
    subject, outer = np.arange(90) // 3, np.arange(90) // 30
    options = QUICK | {"fold_groups": subject, "offset": np.linspace(0, 1, 90), "tol": 1e-8}
    found = lp.assess(sp.csr_array(X), y, outer=outer, at="min", **options)
    assert_matches_separate_searches(X, y, found, outer, "min", ["fold_groups", "offset"], **options)


def test_fold_groups_keep_duplicate_rows_from_inflating_the_score():
    rng = np.random.default_rng(0)
    X, y, subject = rng.normal(size=(30, 100)).repeat(4, axis=0), rng.normal(size=30).repeat(4), np.arange(120) // 4
    assert lp.assess(X, y, at="min", **QUICK).scores.loc["r2", "score"] > 0.8
    honest = lp.assess(X, y, at="min", fold_groups=subject, **QUICK)
    assert honest.scores.loc["r2", "score"] < 0.1
    with pytest.raises(ValueError, match=r"outer puts rows of fold_groups 0 on both sides"):
        lp.assess(X, y, outer=np.arange(120) % 2, fold_groups=subject)


def test_outer_folds_follow_labelled_folds():
    rng, subject = np.random.default_rng(1), np.arange(120) // 6
    X, y = rng.normal(size=(20, 30))[subject], rng.normal(size=20)[subject]
    table = pd.DataFrame(X + rng.normal(0, 0.1, X.shape)).add_prefix("x").assign(y=y, site=subject % 4)
    found = lp.assess(table, "y", folds="site", n_lambdas=12)
    alone = lp.cv_path(table[subject % 4 > 0], "y", folds="site", n_lambdas=12)
    np.testing.assert_allclose(found.predictions[subject % 4 == 0], alone.predict(table[subject % 4 == 0]), 1e-4)
    assert found.scores.loc["r2", "score"] < 0.1
    assert len(lp.assess(table, "y", folds="site", outer=2, n_lambdas=12).folds) == 2


def test_outer_folds_follow_a_splitter_and_so_never_train_on_the_future():
    X, y = make()
    found = lp.assess(X, y, folds=TimeSeriesSplit(3), n_lambdas=12)
    alone = lp.cv_path(X[:60], y[:60], folds=TimeSeriesSplit(3), n_lambdas=12)
    assert np.isnan(found.predictions[:20]).all()
    np.testing.assert_allclose(found.predictions[60:], alone.predict(X[60:]), 1e-4)


def test_a_cox_deviance_is_on_the_scale_of_cross_validation():
    X, y = make("efron", n=200)
    options = {"family": "cox", "weights": 1 + np.arange(200) % 3, "strata": np.arange(200) // 100, "tol": 1e-8}
    cv = lp.cv_path(X, y, folds=np.arange(200) % 4, lambdas=[100, 0.02], **options)
    found = lp.assess(X, y, outer=np.arange(200) % 4, at=0.02, **options)
    assert found.scores.loc["deviance"].tolist() == pytest.approx([cv.mean[1], cv.mean[0], cv.se[1]])
    assert "own risk sets" in " ".join(repr(cv.evaluate(X, y, strata=options["strata"])).split())


def test_outer_accepts_the_same_forms_as_folds(staff):
    staff.loc[3, "age"] = np.nan
    by_column = lp.assess(staff.assign(site=np.arange(150) % 3), "salary", outer="site", missing="drop", **QUICK)
    assert np.isnan(by_column.predictions).nonzero()[0].tolist() == [3]
    X, y = make()
    forward = lp.assess(X, y, outer=TimeSeriesSplit(3), at="aicc")
    assert np.isnan(forward.predictions).tolist() == [True] * 20 + [False] * 60
    np.testing.assert_allclose(forward.predictions[20:40], lp.fit_path(X[:20], y[:20]).predict(X[20:40], "aicc"), 1e-4)
    twice = lp.assess(X, y, outer=RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), at=0.1)
    assert twice.folds["lambda"].tolist() == [0.1] * 4
    single = lp.assess(X[:12], y[:12], outer=12, at="bic").scores
    assert single.index[single["score"].isna()].tolist() == ["r2", "gini", "calibration_slope"]


def test_it_is_the_same_on_every_run_and_the_seed_changes_it():
    X, y = make(n=100, p=300)
    first, again, other = (
        lp.assess(X, y, outer=2, **QUICK, **extra) for extra in ({"n_threads": 1}, {"n_threads": 3}, {"seed": 1})
    )
    pd.testing.assert_frame_equal(first.scores, again.scores)
    assert not np.allclose(first.predictions, other.predictions)


@pytest.mark.parametrize(
    "job",
    [
        lambda X, y: lp.assess(X, y, outer=3, progress=True, **QUICK),
        lambda X, y: lp.assess(X, y, outer=3, at="bic", l1_ratio=0.5, progress=True),
        lambda X, y: lp.stability(X, y, pairs=3, progress=True),
        lambda X, y: lp.infer(X, y, on=[0, 1], progress=True),
    ],
)
def test_a_job_has_one_progress_bar_and_fills_it(job, capsys):
    job(*make(p=30))
    shown = capsys.readouterr().err
    assert (shown.count("Fitting"), shown.count("100%")) == (1, 1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outer": 81}, r"too few rows \(only 80\).*outer=80"),
        ({"outer": 1}, "outer must be at least 2"),
        ({"outer": [0, 1]}, "outer has 2 rows"),
        ({"outer": 2, "folds": 50}, r"outer fold 0.*only 40 rows.*folds=40"),
        ({"folds": np.arange(80) % 2}, "only two labels.*Give outer"),
        ({"folds": list(KFold(4).split(range(80)))}, "fixed list of splits.*Give outer"),
        ({"folds": PredefinedSplit(np.arange(80) % 4)}, "fixed list of splits.*Give outer"),
        ({"subjects": np.arange(80)}, "subjects goes with times"),
        ({"at": "best"}, "at must be one of"),
        ({"at": "bic", "folds": 5}, "does not take folds"),
        ({"gamma": 0.5}, "relax=True"),
        ({"times": [1]}, "times is for the cox and fine_gray families"),
        ({"trace": True}, "does not take trace"),
        ({"outre": 3}, "Did you mean 'outer'"),
        ({"outer": KFold(2), "folds": KFold(2), "seed": 3}, "seed"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        lp.assess(*make(), **options)


@pytest.mark.parametrize("row", [0, 79])
def test_a_missing_value_is_found_even_in_a_row_that_no_fold_trains_on(row):
    X, y = make()
    X[row] = np.nan
    with pytest.raises(ValueError, match=f"^1 of 80 rows have missing values.*row {row}"):
        lp.assess(X, y, outer=TimeSeriesSplit(2), **QUICK)


def test_too_few_events():
    X, rare = make()[0], np.arange(80) < 3
    with pytest.raises(ValueError, match=r"too few rows of class True \(only 3\).*outer=3"):
        lp.assess(X, rare, family="binomial")
    with pytest.raises(ValueError, match=r"too few events \(only 3\)"):
        lp.assess(X, np.column_stack([np.arange(80), rare]), family="cox")
    with pytest.raises(lp.NoOptimumError, match=r"outer fold 0.*only one class"):
        lp.assess(X, rare, family="binomial", outer=np.arange(80) // 40)


def test_dask_is_refused_by_name():
    X, y = make()
    lazy = da.from_array(X, (40, -1))
    cv = lp.cv_path(lazy, y, **QUICK)
    calls = {
        "assess": lambda: lp.assess(lazy, y),
        "stability": lambda: lp.stability(lazy, y),
        "infer": lambda: lp.infer(lazy, y, on=0),
        "evaluate": lambda: cv.evaluate(lazy, y),
        "predict_interval": lambda: cv.predict_interval(X),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=f"Dask input does not support {name}"):
            call()
    assert cv.evaluate(X, y).scores.loc["mse", "null"] == pytest.approx(y.var())


def test_a_version_1_file_is_evaluated(policies):
    model = lp.load(Path(__file__).parent.parent / "saved" / "version-1-poisson.json")
    found = model.evaluate(policies, at=model.lambdas[-1], unseen="average")
    rate = np.exp(model.intercept(model.lambdas[0]))
    expected = metrics.mean_absolute_error(
        policies["claims"] / policies["years"], np.full(600, rate), sample_weight=policies["years"]
    )
    assert found.scores.loc["mae", "null"] == pytest.approx(expected)
