"""CV+ prediction intervals, against their definition and their nominal coverage."""

import pickle

import dask.array as da
import numpy as np
import pytest
from oracle import make

import lambdapath as lp


@pytest.mark.parametrize("options", [{}, {"relax": True}, {"weights": np.arange(1, 100)}, {"lambdas": 1e3}])
@pytest.mark.parametrize("kind", ["gaussian", "responses"])
def test_the_ends_are_the_order_statistics(kind, options):
    X, y = make(kind, n=120)
    y = y.round()
    cv = lp.cv_path(X[:99], y[:99], folds=4, **options)
    by_fold = np.array([fold.predict(X[99:], cv.lambda_min, gamma=cv.gamma_min) for fold in cv.fold_paths])
    means, sizes = by_fold[cv.fold_ids], np.abs(y[:99] - cv.out_of_fold("min"))[:, None]
    expected = np.stack([np.sort(means - sizes, axis=0)[10 - 1], np.sort(means + sizes, axis=0)[90 - 1]], axis=-1)
    np.testing.assert_allclose(cv.predict_interval(X[99:], "min", 0.9), expected, 1e-12, 1e-12)


def test_coverage_with_skewed_noise_repeats_and_an_offset():
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(6000, 5)), rng.normal(0, 9, 6000)
    y = X[:, 0] + offset + rng.exponential(size=6000)
    cv = lp.cv_path(X[:2000], y[:2000], offset=offset[:2000], repeats=2, folds=3)
    ends = cv.predict_interval(X[2000:], level=0.8, offset=offset[2000:])
    assert np.mean((ends[:, 0] <= y[2000:]) & (y[2000:] <= ends[:, 1])) == pytest.approx(0.8, abs=0.03)
    lazy = cv.predict_interval(da.from_array(X[2000:], (1500, -1)), level=0.8, offset=offset[2000:])
    np.testing.assert_allclose(lazy.compute(), ends)


def test_a_table_with_terms_and_a_dropped_row(staff):
    cv = lp.cv_path(staff, "salary", terms={"age": lp.Smooth()}, missing="drop")
    new = staff.assign(age=staff["age"].mask(staff.index == 2))
    low, high = cv.predict_interval(new).T
    assert np.isnan(low).nonzero()[0].tolist() == [2]
    assert ((low < cv.predict(new)) & (cv.predict(new) < high)).sum() == len(staff) - 1


def test_refusals():
    X, y = make(n=30)
    cv = lp.cv_path(X, y)
    with pytest.raises(ValueError, match=r"too few held-out rows, 30.*level=0.967"):
        cv.predict_interval(X, level=0.99)
    with pytest.raises(ValueError, match="level must be above 0 and below 1"):
        cv.predict_interval(X, level=90)
    with pytest.raises(ValueError, match="needs the result of cv_path"):
        cv.path.predict_interval(X, 0.1)
    with pytest.raises(ValueError, match="needs the training data"):
        pickle.loads(pickle.dumps(cv)).predict_interval(X)
    with pytest.raises(ValueError, match="gaussian and huber families, not poisson"):
        lp.cv_path(X, np.abs(y), family="poisson").predict_interval(X)
    X[0, 0] += 1
    with pytest.raises(lp.DataChangedError):
        cv.predict_interval(X)
