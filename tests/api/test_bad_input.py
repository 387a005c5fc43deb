"""Each mistake in the input gets an error that names it, before any solving."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import make

import lambdapath as lp
from lambdapath.errors import Argument, InputError, InputErrorGroup, Row, Use

X, y = make("gamma")
ROW = np.arange(80)


def X_with(value):
    """Return a copy of X with this value in row 17, column 4."""
    copy = X.astype(object if isinstance(value, str) else float)
    copy[17, 4] = value
    return copy


def survival(*columns):
    return {"family": "cox", "y": np.column_stack(columns)}


MISTAKES = [
    ({"X": X_with(np.nan)}, "column 4.*row 17"),
    ({"X": X_with(np.nan), "family": "gamma"}, "column 4.*row 17"),
    ({"X": X_with(np.nan), "weights": ROW != 17}, "column 4.*row 17"),
    ({"X": sp.csr_array(X_with(np.nan))}, "column 4.*row 17"),
    ({"X": sp.csc_array(X_with(-np.inf)), "family": "gamma"}, "-inf in column 4, row 17"),
    ({"X": np.ma.masked_equal(X_with(99.0), 99)}, "column 4.*row 17"),
    ({"X": X_with("tall")}, "'tall' in row 17, column 4"),
    ({"X": X_with(1e200)}, "column 4 is too large"),
    ({"X": X * 1e-200}, "column 0 is too large or too small"),
    ({"X": X + 1j}, "real numbers"),
    ({"X": X[:, 0]}, "two dimensions"),
    ({"X": X[:, :0]}, "at least one"),
    ({"X": [[1, 2], [3]]}, "not rectangular"),
    ({"y": y[1:]}, "y has 79 rows, but X has 80"),
    ({"y": None}, "y is required"),
    ({"y": "cost"}, "not a table"),
    ({"y": np.where(ROW == 9, np.nan, y)}, r"y \(1, first in row 9"),
    ({"y": np.where(ROW == 9, np.inf, y)}, "y has inf in row 9"),
    ({"y": y * 1e200}, "y is too large"),
    ({"y": np.where(ROW == 9, 0, y), "family": "gamma"}, "row 9.*positive"),
    ({"y": np.where(ROW == 9, -1, y), "family": lp.Tweedie(1.5)}, "row 9.*negative"),
    ({"y": 0 * y, "family": "poisson"}, "all zero"),
    ({"y": ROW % 3, "family": "binomial"}, "multinomial"),
    ({"y": ["a"] * 80, "family": "binomial"}, "only one class"),
    ({"y": ["a", 1] * 40, "family": "binomial"}, "mixes labels"),
    ({"y": ["Yes", "yes", "no", "no"] * 20, "family": "multinomial"}, "letter case"),
    ({"family": "multinomial"}, "continuous"),
    ({"family": "cox"}, r"\(time, event\)"),
    (survival(y, 0 * y), "no events"),
    (survival(y, 1 + ROW % 2), "row 1.*0/1"),
    (survival(np.where(ROW == 9, -1, y), ROW % 2), "row 9.*negative"),
    (survival(np.where(ROW == 9, y, 0), y, ROW % 2), "row 9.*before"),
    ({"weights": np.where(ROW == 9, -1, 1)}, "weights has -1.0 in row 9"),
    ({"weights": 0 * y}, "all zero"),
    ({"offset": np.ones((80, 2))}, "offset has 2 columns"),
    ({"exposure": y}, "log link"),
    ({"exposure": ROW != 9, "family": "poisson"}, "row 9.*no exposure"),
    ({"strata": ROW % 2}, "cox"),
    ({"alpha": 0.5}, "l1_ratio.*lambdas"),
    ({"lamdas": [1]}, "Did you mean 'lambdas'"),
    ({"family": "logistic"}, "binomial"),
    ({"l1_ratio": 1.1}, "l1_ratio"),
    ({"lambdas": [1, np.nan]}, "lambdas"),
    ({"lambdas": [1], "n_lambdas": 5}, "leave out n_lambdas"),
    ({"n_lambdas": 2.5}, "whole number"),
    ({"tol": 0}, "tol"),
    ({"standardize": "no"}, "True or False"),
    ({"scale_y": True, "family": "gamma"}, "scale_y"),
    ({"step": 0.1}, "proximal_gradient"),
    ({"penalty_factor": [1, 1, -1, 1, 1, 1]}, "penalty_factor is -1.0 for column 2"),
    ({"penalty_factor": [1, 1]}, "6 columns"),
    ({"lower": 0.5}, "lower ≤ 0"),
    ({"lower": 0, "groups": [0, 0, 1, 2, 3, 4]}, "column 0: limits are not supported"),
    ({"penalty_factor": [1, 2, 1, 1, 1, 1], "groups": [0, 0, 1, 2, 3, 4]}, "throughout a group"),
    ({"init": -np.ones(6), "lower": 0}, "within the limits"),
    ({"max_features": 1, "lambdas": [1e-6]}, "max_features"),
    ({"n_lambdas": 10**12}, r"needs about [\d,.]+ GB"),
    ({"X": sp.csr_array((80, 2 * 10**9))}, r"needs about [\d,.]+ GB"),
]


@pytest.mark.parametrize("fit", [lp.fit_path, lp.cv_path])
@pytest.mark.parametrize(("change", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_mistakes_are_named(fit, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**{"X": X, "y": y} | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 81}, "only 80 rows"),
        ({"folds": ROW * 0}, "two different"),
        ({"folds": ROW[1:] % 2}, "folds has 79 rows"),
        ({"folds": ROW % 2, "repeats": 2}, "repeats"),
        ({"fold_groups": ROW % 3}, "only 3 fold_groups"),
        ({"folds": [(ROW[:50], ROW[40:])] * 2}, "distinct"),
        ({"metric": "auc"}, "gaussian"),
        ({"metric": "auc", "family": "binomial", "y": ROW < 3}, "held-out rows of fold.*both classes"),
        ({"l1_ratio": []}, "empty"),
    ],
)
def test_mistakes_in_cross_validation(change, message):
    with pytest.raises(ValueError, match=message):
        lp.cv_path(**{"X": X, "y": y} | change)


def test_mistakes_in_prediction():
    path = lp.fit_path(X, y)
    for call, message in [
        (lambda: path.predict(X[:, 1:], 0.1), "5 columns"),
        (lambda: path.predict(X_with(np.nan), 0.1), "column 4"),
        (lambda: path.predict(X), "cv_path"),
        (lambda: path.predict(X, -1), "at must be"),
        (lambda: path.predict(X, 0.1, "class"), "kind"),
        (lambda: path.survival(X, 0.1, times=[1]), "cox"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_change_to_a_group_of_errors_reaches_its_members():
    members = [InputError(Argument("folds"), " fails in ", Row(row), ". Use ", Use(folds=2), ".") for row in (0, 1)]
    group = InputErrorGroup.of(members).renaming("folds", "outer").naming(Argument("outer", ("site",)))
    group = group.with_row_offset(10).within("fold 1").adding(" Or stop.")
    expected = [f"In fold 1: outer ('site') fails in row {row}. Use outer=2. Or stop." for row in (10, 11)]
    assert [str(member) for member in group.errors] == expected
    assert group.remedy == {"outer": 2}
    assert members[0].remedy == {"folds": 2}


def test_missing_values_are_not_reported_in_an_array_column_that_should_be_dropped():
    array = X.astype(object)
    array[:, 0] = ROW % 2
    array[:, 1] = [None, *(f"name{row}x" for row in ROW[1:])]
    with pytest.raises(InputErrorGroup, match="looks like an identifier") as raised:
        lp.fit_path(array, y, categorical=[0])
    assert raised.value.remedy == {"drop": ["x1"]}
