"""Stability selection, against exact lasso paths and known signals."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, make
from sklearn.linear_model import lars_path

import lambdapath as lp


def halves_of(X, y, **options):
    """Run stability selection, and record each half's rows through a penalty function that sees its y."""
    seen = []
    row_of = {value: k for k, value in enumerate(y)}

    def watch(_, part):
        seen.append(np.array([row_of[value] for value in part]))
        return 1.0

    return lp.stability(X, y, penalty_factor=watch, n_threads=1, **options), seen[1:]


@pytest.mark.parametrize("options", [{}, {"n_lambdas": 12}])
def test_each_half_keeps_the_first_to_enter_the_exact_path(options):
    X, y = make(n=61, p=50)
    found, halves = halves_of(X, y, pairs=6, tol=1e-7, **options)
    frequencies = np.zeros(50)
    for rows in halves:
        Z = (X[rows] - X[rows].mean(axis=0)) / X[rows].std(axis=0)
        active = lars_path(Z, y[rows] - y[rows].mean(), method="lasso")[2] != 0
        frequencies[np.argsort(np.where(active.any(axis=1), active.argmax(axis=1), 999))[:5]] += 1 / 12
    assert (found.n_kept, found.bound) == (5, 1)
    np.testing.assert_allclose(found.table.set_index("feature")["frequency"][[f"x{j}" for j in range(50)]], frequencies)


def test_halves_are_complementary_and_keep_groups_together():
    X, y = make(n=60)
    halves = halves_of(X, y, pairs=4, fold_groups=np.arange(60) // 3)[1]
    for first, second in zip(halves[::2], halves[1::2], strict=True):
        assert sorted([*first, *second]) == list(range(60))
        assert len(first) == 30
        assert not set(first // 3) & set(second // 3)
    assert len({tuple(half) for half in halves}) == 8


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_family_finds_its_signals_in_any_storage(kind):
    X, y = make(kind, n=300, p=18, density=0.7)
    found = lp.stability(X, y, family=FAMILIES[kind], pairs=4)
    assert set() < set(found.selected) <= {"x0", "x1", "x2"}
    assert found.table["frequency"].sum() == 3
    assert found.table.equals(lp.stability(sp.csr_array(X), y, family=FAMILIES[kind], pairs=4).table)


def test_pure_noise_respects_the_bound_and_threads_do_not_change_the_result():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 300)), rng.normal(size=100)
    found = lp.stability(X, y, pairs=8, n_threads=1)
    assert len(found.selected) <= 1
    assert found.table.equals(lp.stability(X, y, pairs=8, n_threads=3).table)
    assert not found.table.equals(lp.stability(X, y, pairs=8, seed=1).table)


def test_a_factor_or_a_term_is_one_variable_and_a_forced_one_is_not_judged(staff):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 6))).add_prefix("$noise_")
    staff = staff.join(noise).assign(age=staff["age"].mask(staff.index < 5))
    options = {"terms": {"age": lp.Steps(), "hours €": lp.Smooth()}, "interactions": [("age", "grade")]}
    found = lp.stability(staff, "salary", pairs=5, missing="impute", penalty_factor={"remote": 0}, **options)
    assert set(found.table["feature"]) == {*staff.columns, "age:grade"} - {"salary", "remote"}
    assert found.selected[0] == "age"
    assert "not judged here: remote" in repr(found)
    found.plot().canvas.draw()


def test_a_group_is_one_candidate():
    X, y = make(n=200, p=24)
    found = lp.stability(X, y, groups=np.arange(24) // 3, pairs=5)
    assert (found.n_kept, found.selected[:3]) == (2, ["x0", "x1", "x2"])
    assert "first 2 groups" in repr(found)


def test_limits_can_end_a_path_short():
    X = np.random.default_rng(0).normal(size=(100, 8))
    found = lp.stability(X, X[:, 0] - X[:, 1:].sum(axis=1), lower=0, pairs=3, false_selections=4)
    assert found.selected == ["x0"]
    assert "In 6 halves the path ended before 4" in repr(found)
    assert "kept the first 4" not in repr(found)


def test_a_half_keeps_fewer_variables_than_it_has_rows():
    rng = np.random.default_rng(0)
    found = lp.stability(rng.normal(size=(20, 2000)), rng.normal(size=20), pairs=2)
    assert (found.n_kept, found.bound) == (9, pytest.approx(2 * 81 / 2000))
    assert "9 variables to enter" in repr(found)


def test_a_factor_of_many_levels_is_selected_only_if_it_matters():
    rng = np.random.default_rng(0)
    real, noise = rng.integers(50, size=(2, 600))
    X = pd.DataFrame(rng.normal(size=(600, 30))).assign(real=pd.Categorical(real), noise=pd.Categorical(noise))
    found = lp.stability(X, rng.normal(X[0] + rng.normal(size=50)[real]), pairs=10, false_selections=2)
    assert {"0", "real"} <= set(found.selected)
    assert found.table.set_index("feature")["frequency"]["noise"] < 0.5


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"false_selections": 0.1}, r"less than one variable.*false_selections=0.3334"),
        ({"false_selections": 0}, "false_selections must be above 0"),
        ({"pairs": 0}, "pairs must be at least 1"),
        ({"l1_ratio": 0}, "ridge keeps every column"),
        ({"max_features": 3}, "does not take max_features"),
        ({"folds": 3}, "no argument 'folds'"),
        ({"fold_groups": np.zeros(80)}, "only one group"),
        ({"penalty_factor": 0}, "No variable can be selected"),
        ({"weights": np.arange(80) < 3}, r"too few rows \(only 3\)"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        lp.stability(*make(), **options)


def test_a_class_that_cannot_reach_both_halves():
    X, rows = make()[0], np.arange(80)
    with pytest.raises(ValueError, match=r"too few rows of class True \(only 2\)"):
        lp.stability(X, rows < 2, family="binomial")
    with pytest.raises(lp.NoOptimumError, match=r"In a half.*only one class"):
        lp.stability(X, rows < 8, family="binomial", fold_groups=rows // 10)


@pytest.mark.parametrize("kind", ["factor", "number"])
def test_a_forced_variable_with_missing_values_is_not_a_candidate(kind):
    rng = np.random.default_rng(0)
    arm, lacking = rng.integers(3, size=200), np.arange(200) < 20
    X = pd.DataFrame(rng.normal(size=(200, 8))).add_prefix("x")
    X["arm"] = pd.Series(pd.Categorical(arm) if kind == "factor" else arm).mask(lacking)
    y = rng.normal(X["x0"] + arm + 5 * lacking)
    found = lp.stability(X, y, missing="indicate", penalty_factor={"arm": 0}, pairs=3)
    assert "arm" not in set(found.table["feature"])
    assert "not judged here: arm" in " ".join(repr(found).split())
    assert found.table["frequency"].sum() == pytest.approx(found.n_kept)


def test_a_missing_value_indicator_does_not_count_against_its_variable():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 8))
    y = rng.normal(X[:, :3].sum(axis=1))
    X[::100, 0] = np.nan
    imputed, indicated = (lp.stability(X, y, missing=missing, pairs=10).table for missing in ("impute", "indicate"))
    pd.testing.assert_frame_equal(imputed, indicated, atol=0.05)
    X[::3, 7] = np.nan
    assert "x7" in lp.stability(X, y + 5 * np.isnan(X[:, 7]), missing="indicate", pairs=3).selected
