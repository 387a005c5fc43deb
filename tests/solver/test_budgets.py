"""Budgets of work guard the solver's speed, because a test of time would depend on the machine.

Each budget is about 25% above the count when it was set. The margin covers the kernel variants, which round
differently. If a change makes a problem cheaper, lower its budget.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, make

import lambdapath as lp
from lambdapath._support.kernels import native


class Work(NamedTuple):
    passes: int  # One pass over X evaluates a whole window of λ.
    iterations: int  # One iteration also serves a whole window.
    point_iterations: int  # This is the sum of `n_iter`, which counts an iteration once for each λ.


def simulated(kind, n, p, density=1.0, **options):
    X, y = make(kind, n, p, density=density)
    return sp.csc_array(X) if density < 1 else X, y, {"family": FAMILIES[kind], **options}


def large_factor():
    rng = np.random.default_rng(0)
    codes = rng.integers(800, size=4000)
    table = pd.DataFrame({"x": rng.normal(size=4000), "level": pd.Categorical(codes)})
    y = rng.poisson(np.exp(0.4 * rng.normal(size=800)[codes] + 0.2 * table["x"]))
    return table, y, {"family": "poisson", "lambda_min_ratio": 1e-3}


def nearly_separable():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1700, 680))
    return X, X[:, :30].sum(axis=1) > 3 * rng.logistic(size=1700), {"family": "binomial"}


PROBLEMS = {
    "tall gaussian": (lambda: simulated("gaussian", 2000, 50), Work(4, 3, 124)),
    "wide gaussian": (lambda: simulated("gaussian", 100, 4000), Work(34, 22, 169)),
    "wide ridge": (lambda: simulated("gaussian", 100, 1500, l1_ratio=0.0), Work(4, 3, 114)),
    "large ridge": (lambda: simulated("logit", 300, 15_000, 0.02, l1_ratio=0.0), Work(28, 16, 125)),
    "group lasso": (lambda: simulated("gaussian", 200, 120, groups=np.arange(120) // 4), Work(4, 3, 124)),
    "tall logistic": (lambda: simulated("logit", 3000, 40), Work(32, 30, 239)),
    "wide logistic net": (lambda: simulated("logit", 100, 3000, l1_ratio=0.5), Work(72, 62, 488)),
    "sparse logistic": (lambda: simulated("logit", 1500, 2000, 0.004, lambda_min_ratio=0.05), Work(37, 35, 295)),
    "nearly separable": (nearly_separable, Work(125, 123, 520)),
    "multinomial": (lambda: simulated("multinomial", 500, 40), Work(67, 65, 265)),
    "tweedie": (lambda: simulated("tweedie", 1000, 30), Work(30, 29, 230)),
    "cox": (lambda: simulated("efron", 600, 40), Work(19, 18, 267)),
    "large factor": (large_factor, Work(57, 55, 417)),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_path_stays_within_its_budget(name, monkeypatch):
    monkeypatch.setattr(native, "LANES", 8)  # The cost model sizes the windows from the width of a register.
    problem, budget = PROBLEMS[name]
    X, y, options = problem()
    path = lp.fit_path(X, y, n_threads=1, **options)
    route = path._fit.route
    used = Work(route.passes, route.iterations, int(path.n_iter.sum()))
    assert path.converged.all()
    assert all(0 < count <= limit for count, limit in zip(used, budget, strict=True)), f"{used} exceeds {budget}"


def test_a_square_lasso_goes_straight_to_an_exact_method():
    """Its whole path is one call, so descent would be found too slow only after it had done all the work."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2400, 2400))
    y = X[:, :50].sum(axis=1) + 5 * rng.normal(size=2400)
    route = lp.fit_path(X, y, lambdas=np.geomspace(1, 1e-3, 30))._fit.route
    assert set(route.methods) == {"ReducedActiveSet"}
    assert route.callback_solves == route.methods["ReducedActiveSet"]
