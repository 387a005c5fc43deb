"""An exposure that is given as an offset, without its logarithm, gets a warning. A real offset gets none."""

import warnings

import numpy as np
import pytest

import lambdapath as lp

EXPOSURES = {
    "seats": lambda rng, n: rng.integers(1, 3, n),
    "people": lambda rng, n: rng.integers(2, 12, n),
    "years": lambda rng, n: rng.uniform(0.05, 1.6, n).clip(max=1),
}


@pytest.mark.parametrize("kind", EXPOSURES)
def test_only_a_raw_exposure_is_questioned(kind):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(2000, 2)), EXPOSURES[kind](rng, 2000)
    rate = np.exp(0.3 * X[:, 0])
    y = rng.poisson(rate * exposure)
    with pytest.warns(UserWarning, match="offset looks like an exposure"):
        lp.fit_path(X, y, family="poisson", offset=exposure, n_lambdas=2)
    with warnings.catch_warnings(action="error"):
        for offset in (np.log(exposure), np.log(100 * exposure), np.ones(2000)):
            lp.fit_path(X, y, family="poisson", offset=offset, n_lambdas=2)
        lp.fit_path(X, rng.poisson(rate * np.exp(exposure - 2)), family="poisson", offset=exposure, n_lambdas=2)
        lp.fit_path(X, y, offset=exposure, n_lambdas=2)
