"""The step in which a family learns its settings from each fit's own rows."""

from dataclasses import dataclass

import numpy as np
import pytest
from oracle import make
from scipy import sparse

import lambdapath as lp


@dataclass(frozen=True)
class Scaled(lp.Family):
    """Least squares over the noise variance, which is learned."""

    variance: float | None = None

    def deviance(self, y, eta):
        return (y - eta) ** 2 / self.variance

    def gradient(self, y, eta):
        return (eta - y) / self.variance

    def curvature(self, y, eta):
        return np.full_like(eta, 1 / self.variance)

    @property
    def _unknown_settings(self):
        return ("variance",) if self.variance is None else ()

    def _learn(self, pilot):
        fit = pilot.fit(Scaled(1.0))
        return Scaled(np.sum((pilot.outcome.y[:, 0] - fit.eta) ** 2) / np.sum(1 - fit.leverage))


def test_with_few_columns_the_pilot_is_the_unpenalized_fit():
    X, y = make()
    squares = np.linalg.lstsq(np.column_stack([np.ones(80), X]), y, rcond=None)[1].item()
    assert lp.fit_path(X, y, family=Scaled()).family.variance == pytest.approx(squares / 80, rel=1e-4)


@pytest.mark.parametrize(("n", "p", "signal"), [(300, 3000, 0), (300, 3000, 5), (400, 200, 100)])
def test_with_many_columns_the_pilot_neither_hides_the_noise_nor_adds_the_signal(n, p, signal):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(n, p)), rng.normal(size=n)
    path = lp.fit_path(X, X[:, :signal].sum(axis=1) * 3 + noise, family=Scaled(), n_lambdas=2, lambda_min_ratio=0.9)
    assert path.family.variance**0.5 == pytest.approx(noise.std(), rel=0.15)


@pytest.mark.parametrize("options", [{}, {"penalty_factor": lp.AdaptiveLasso()}, {"l1_ratio": 0.5}])
def test_each_fold_learns_from_its_own_rows_and_keeps_that_off_the_grid(options):
    X, y = make(n=90, p=30)
    folds = np.arange(90) % 3
    y[folds == 0] *= 3
    options = options | {"lambdas": [0.2, 0.05], "tol": 1e-8}
    fold = lp.cv_path(X, y, family=Scaled(), folds=folds, **options).fold_paths[0]
    alone = lp.fit_path(sparse.csr_array(X[folds != 0]), y[folds != 0], family=Scaled(), **options)
    fixed = lp.fit_path(X[folds != 0], y[folds != 0], family=alone.family, **options)
    assert fold.family.variance == pytest.approx(alone.family.variance, rel=1e-6)
    np.testing.assert_allclose(fold.coef(0.1), fixed.coef(0.1), atol=1e-6)


def test_each_response_learns_its_own():
    X, y = make()
    first, second = lp.cv_each(X, np.column_stack([y, 10 * y]), family=Scaled(), folds=3, n_lambdas=5).values()
    assert second.path.family.variance == pytest.approx(100 * first.path.family.variance)
    assert second.fold_paths[1].family.variance == pytest.approx(100 * first.fold_paths[1].family.variance)
