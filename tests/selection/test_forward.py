"""Forward folds: which rows each takes, that none learns from its future, and the ways in which dates are written."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from oracle import close

import lambdapath as lp

N = 240
GRID = {"lambdas": [0.3, 0.03], "tol": 1e-9}


@pytest.fixture
def table():
    """Shuffled rows on tied days, with a shop that opens late."""
    rng = np.random.default_rng(0)
    days = 9 * rng.integers(80, size=N)
    shop = np.where((days > 500) & (rng.random(N) < 0.5), "new", rng.choice(["a", "b"], N))
    table = pd.DataFrame({"day": pd.Timestamp("2023-01-03") + pd.to_timedelta(days, "D"), "shop": shop})
    table[["price", "heat"]] = rng.normal(size=(N, 2))
    return table.assign(y=rng.poisson(np.exp(1 + 0.5 * table["price"] + (shop == "new"))))


def fold_ids(times, **options):
    X = np.random.default_rng(0).normal(size=(len(times), 2))
    return lp.cv_path(X, X[:, 0], forward=times, lambdas=[0.1], **{"folds": 3} | options).fold_ids


@pytest.mark.parametrize("options", [{}, {"family": "poisson", "terms": "steps"}], ids=["moments", "rows"])
def test_each_fold_is_a_fit_on_the_earlier_rows(table, options):
    cv = lp.cv_path(table, "y", forward="day", folds=4, **GRID, **options)
    assert not any("day" in name for name in cv.feature_names)
    assert table.groupby("day").apply(lambda rows: len(set(cv.fold_ids[rows.index]))).max() == 1
    assert np.ptp(np.bincount(cv.fold_ids + 1)) <= 10
    close(cv.path.coefs, lp.fit_path(table.drop(columns="day"), "y", **GRID, **options).coefs, 1e-6)
    for fold in range(4):
        held = table[cv.fold_ids == fold]
        past = lp.fit_path(table[table["day"] < held["day"].min()].drop(columns="day"), "y", **GRID, **options)
        close(cv.fold_scores[fold, 1], past.score(held, at=0.03, unseen="average"), 1e-6)
        close(cv.out_of_fold(0.03)[held.index], past.predict(held, 0.03, unseen="average"), 1e-6)
    assert np.isnan(cv.out_of_fold()[cv.fold_ids == -1]).all()


def test_a_common_time_does_not_starve_the_later_blocks():
    assert np.bincount(fold_ids(np.append(np.zeros(70), np.arange(1, 31))) + 1).tolist() == [70, 10, 10, 10]
    assert np.bincount(fold_ids(np.append(np.arange(3), np.full(50, 9))) + 1).tolist() == [1, 1, 1, 50]


def test_a_hold_out_takes_the_latest_rows():
    times = np.random.default_rng(0).permutation(50)
    assert (fold_ids(times, folds=10, holdout=0.2) == np.where(times >= 40, 0, -1)).all()


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%d-%b-%y", "%d%b%Y", "%Y%m%d"),
        *("%A, %B %d, %Y", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%d%b%Y:%H:%M:%S", "%G-W%V"),
    ],
)
def test_dates_may_be_written_as_text(table, form):
    days = table["day"] + pd.to_timedelta(np.arange(N) % 24 * ("%M" in form), "h")
    assert (fold_ids(days.dt.strftime(form), folds=9) == fold_ids(days, folds=9)).all()


@pytest.mark.parametrize(
    "spelt",
    [
        lambda quarter: quarter,
        lambda quarter: quarter.astype(str),
        lambda quarter: quarter.dt.strftime("Q%q %Y"),
        lambda quarter: quarter.dt.strftime("%b-%y"),
        lambda quarter: quarter.dt.strftime("%m/%Y"),
        lambda quarter: [f"wave {k + 5}" for k in quarter.factorize(sort=True)[0]],
        lambda quarter: [f"{1995 + k}/{(96 + k) % 100:02}" for k in quarter.factorize(sort=True)[0]],
        lambda quarter: quarter.dt.strftime("01/%m/%Y"),
        lambda quarter: quarter.dt.strftime("%Y%m").astype(int),
        lambda quarter: quarter.dt.start_time.dt.date,
        lambda quarter: quarter.dt.start_time.dt.tz_localize("Asia/Tokyo"),
        lambda quarter: pd.Categorical.from_codes(quarter.factorize(sort=True)[0], list("hgfedcba"), ordered=True),
    ],
)
def test_a_named_period_makes_the_folds_and_is_no_predictor(table, spelt):
    quarter = table["day"].dt.to_period("Q")
    cv = lp.cv_path(table.assign(day=spelt(quarter)), "y", forward="day", folds=7, **GRID)
    assert (cv.fold_ids == quarter.factorize(sort=True)[0] - 1).all()
    assert not any("day" in name for name in cv.feature_names)


def test_a_number_remains_a_predictor(table):
    assert "day" in lp.cv_path(table.assign(day=np.arange(N)), "y", forward="day", **GRID).feature_names


def test_storage_estimators_and_separate_searches_agree(table):
    options = {"forward": "day", "folds": 3, **GRID}
    expected = lp.cv_path(table, "y", **options).fold_scores
    for stored in (pl.from_pandas(table), pa.table(table), dd.from_pandas(table, 3)):
        close(lp.cv_path(stored, "y", **options).fold_scores, expected, 1e-6)
    close(lp.cv_each(table.assign(z=table["heat"]), ["z", "y"], **options)["y"].fold_scores, expected, 1e-6)
    close(lp.PathRegressor(**options).fit(table.drop(columns="y"), table["y"]).model_.fold_scores, expected, 1e-6)
    fitted = lp.PathRegressor(folds=3, **GRID).fit(table.drop(columns=["y", "day"]), table["y"], forward=table["day"])
    close(fitted.model_.fold_scores, expected, 1e-6)
    counts = [lp.cv_path(rows, "y", family="poisson", **options).mean for rows in (table, dd.from_pandas(table, 2))]
    close(*counts, 1e-6)


@pytest.mark.parametrize("kind", [str, float, np.float32])
def test_months_with_a_point_are_not_ordered_as_numbers(kind):
    months = pd.date_range("2018-01-01", periods=36, freq="MS")
    assert fold_ids(np.array(list(map(kind, months.strftime("%m.%Y"))))).tolist() == fold_ids(months).tolist()


def test_short_years_cross_a_century():
    years = pd.date_range("1994-01-01", periods=12, freq="YS")
    assert fold_ids(list(years.strftime("%b-%y"))).tolist() == fold_ids(years).tolist()


def test_assess_searches_within_the_past(table):
    found, ids = lp.assess(table, "y", forward="day", outer=2, folds=3, **GRID), fold_ids(table["day"], folds=2)
    assert np.isnan(found.predictions[ids == -1]).all()
    for fold in range(2):
        cv = lp.cv_path(table[ids < fold], "y", forward="day", folds=3, **GRID)
        close(found.predictions[ids == fold], cv.predict(table[ids == fold], unseen="average"), 1e-6)


def test_an_interval_is_centred_on_the_latest_model(table, tmp_path):
    cv = lp.cv_path(table, "y", forward="day", folds=3, **GRID)
    errors = np.sort(np.abs(table["y"] - cv.out_of_fold())[cv.fold_ids >= 0])
    half_width = errors[-((len(errors) + 1) // 10)]
    close(cv.predict_interval(table), cv.predict(table)[:, None] + [-half_width, half_width], 1e-9)
    cv.save(tmp_path / "model.json")
    assert "By day, each was predicted from earlier rows only." in repr(lp.load(tmp_path / "model.json"))


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        ([1, 2, 3, 4] * 3, {"folds": 4}, "only 4 distinct times, and 4 folds need 5.*folds=3"),
        ([1] * 12, {"folds": 10, "holdout": 0.3}, "only 1 distinct time, and a hold-out needs 2"),
        (["01/02/2020", "02/01/2020", "03/04/2020", "04/03/2020", "01/01/2020"], {}, "which part is the day"),
        (["13/02/2020", "14/02/2020", "02/15/2020"], {}, "'02/15/2020' in row 2, which is not a date like the others"),
        (["May", "June", "July"], {}, "not a date or a number"),
        (["20/01/68", "21/01/69", "22/01/70"], {}, "century"),
        (["FY98", "FY99", "FY00", "FY01"], {}, "not a date or a number"),
        ([1, 2, 3, 4, np.nan], {}, "missing values"),
        (range(12), {"repeats": 2}, "Leave out repeats"),
        (range(12), {"seed": 2}, "seed has nothing to shuffle"),
        (range(12), {"folds": [0, 1] * 6}, "folds must be a number"),
        (range(12), {"folds": 10, "holdout": [0, 1] * 6}, "share of the latest rows"),
        (range(12), {"fold_groups": [0, 1] * 6}, "forward puts rows of fold_groups"),
    ],
)
def test_bad_times_and_options_are_named(times, options, message):
    with pytest.raises(ValueError, match=message):
        fold_ids(list(times), **options)


def test_a_class_that_first_occurs_later_is_named(table):
    with pytest.raises(ValueError, match=r"fold 0.*'new'.*With fewer folds"):
        lp.cv_path(table, "shop", family="multinomial", forward="day", **GRID)


def test_assess_says_when_its_first_period_is_too_short(table):
    with pytest.raises(ValueError, match=r"forward \('day'\) has 24 distinct times. The first outer.*folds=\d"):
        lp.assess(table.assign(day=table["day"].dt.to_period("M")), "y", forward="day")
