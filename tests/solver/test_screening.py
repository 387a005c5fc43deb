"""The check against all columns starts from estimated gradients, whose error bound must hold."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, assert_optimal, last_points, make

import lambdapath as lp
from lambdapath.designs import dense_copies
from lambdapath.losses.passes import low_rank_residuals
from lambdapath.losses.rows import RowLoss
from lambdapath.solver.points import Points
from lambdapath.solver.screening import Screener


@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("independence", [0, 0.003, 1])
@pytest.mark.parametrize("unit", [1e-120, 1, 1e120])
def test_low_rank_residuals_bound_their_error(unit, independence, outputs):
    rng = np.random.default_rng(0)
    weights = 10 ** rng.uniform(-4, 0, 50)
    shape = rng.normal(size=(50, outputs, 1)) + independence * rng.normal(size=(50, outputs, 16))
    residuals = unit * weights[:, None, None] * shape
    basis, combination, error_bound = low_rank_residuals(residuals, weights, np.full(16, 0.1 * unit))
    error = np.linalg.norm((residuals - basis @ combination) / unit / np.sqrt(weights)[:, None, None], axis=0).max(
        axis=0
    )
    assert (error <= error_bound / unit + 1e-13).all()
    assert (error_bound / unit < 0.11).all()
    assert (len(combination) < 16) == (independence < 1)


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
@pytest.mark.parametrize("kind", ["gaussian", "multinomial", "grouped", "breslow"])
def test_each_estimated_gradient_of_a_path_is_within_its_bound(kind, store, monkeypatch):
    original, inexact = RowLoss.screening_bound, []

    def checked(loss, coordinates, beta, rms, allowed):
        bound = original(loss, coordinates, beta, rms, allowed)
        dense_beta = np.zeros((loss.size, beta.shape[1]))
        dense_beta[coordinates] = beta
        error = np.abs(bound.products @ bound.combination - loss.evaluate(np.arange(loss.size), dense_beta)[1])
        assert (error <= np.outer(bound.column_norms, bound.error) + 1e-13).all()
        inexact.append(error.max() > 1e-9)
        return bound

    monkeypatch.setattr(RowLoss, "screening_bound", checked)
    monkeypatch.setattr(dense_copies, "MIN_QUANTIZED_ENTRIES", 0)
    X, y = make(kind, 100, 5000, density=0.5)
    weights = 10 ** np.random.default_rng(0).uniform(-2, 0, 100)
    lp.fit_path(store(X), y, family=FAMILIES[kind], weights=weights, n_lambdas=40, lambda_min_ratio=0.2)
    assert any(inexact)


def test_a_batch_recovers_from_a_start_whose_estimated_gradient_misleads(monkeypatch):
    start, misled = Screener.start, []

    def misleading(screener, latest, strong_set):
        points = start(screener, latest, strong_set)
        misled.append(len(strong_set) < screener.loss.size)
        return Points(points.coordinates, points.statistics, points.beta, -points.gradient)

    monkeypatch.setattr(Screener, "start", misleading)
    X, y = make("poisson", 60, 6000)
    path = lp.fit_path(X, y, family="poisson", lambda_min_ratio=0.1)
    assert any(misled)
    assert_optimal(last_points(path, 1), "poisson", X, y)
    assert path.converged.all()


def test_many_classes_of_text_are_screened_although_the_common_words_are_most_of_a_pass(monkeypatch):
    rng = np.random.default_rng(0)
    chance = 1 / np.arange(1, 6001)
    topic, words = rng.integers(10, size=1500), rng.choice(6000, (1500, 40), p=chance / chance.sum())
    words[:, :8] = (words[:, :8] + 100 * (1 + topic[:, None])) % 6000
    X = sp.csc_array((np.ones(words.size), (np.arange(1500).repeat(40), words.ravel())))
    strong_sets, next_batch = [], Screener.next_batch

    def recorded(*arguments):
        batch, strong_set = next_batch(*arguments)
        strong_sets.append(strong_set)
        return batch, strong_set

    monkeypatch.setattr(Screener, "next_batch", recorded)
    assert lp.fit_path(X, topic, family="multinomial", lambda_min_ratio=0.01, n_threads=1).converged.all()
    assert strong_sets
    assert all(strong_set is not None for strong_set in strong_sets)
