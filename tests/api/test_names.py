"""Terms that are given by their names, and the selected columns and groups that are reported by theirs."""

import numpy as np
import pandas as pd
import pytest

import lambdapath as lp


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("abcd"))
    table = table.assign(flag=rng.integers(2, size=300), town=rng.choice(list("xyz"), 300))
    return table.assign(y=rng.normal(3 * table["a"] - 2 * table["b"]))


def test_the_star_stands_for_the_other_numbers(table):
    short = lp.fit_path(table, "y", terms={"a": "steps", "b": "line", "*": "smooth"}, n_lambdas=5)
    written = lp.fit_path(table, "y", terms={"a": lp.Steps(), "c": lp.Smooth(), "d": lp.Smooth()}, n_lambdas=5)
    assert short.feature_names == written.feature_names
    np.testing.assert_array_equal(short.coefs, written.coefs)


def test_a_column_named_star_keeps_its_name(table):
    path = lp.fit_path(table.rename(columns={"a": "*"}), "y", terms={"*": lp.Steps([0])}, n_lambdas=2)
    assert path.feature_names[:4] == ["*>=0", "b", "c", "d"]


def test_a_factor_cannot_be_a_line(table):
    with pytest.raises(ValueError, match="'line' cannot apply to 'town'"):
        lp.fit_path(table, "y", terms={"town": "line"})


def test_selected_has_the_nonzero_coefficients_of_each_output(table):
    path = lp.fit_path(table, "y")
    assert path.selected(0.5).to_dict() == dict(zip("ab", path.coef(0.5), strict=False))
    assert path.selected(100).empty
    classes = lp.fit_path(table, "town", family="multinomial", lambdas=[0.01])
    coefs = pd.DataFrame(classes.coef(), classes.classes, classes.feature_names).stack()
    assert classes.selected().to_dict() == coefs[coefs != 0].to_dict()


def test_words_tables_and_stability_name_the_groups(table, tmp_path):
    groups = {"a": "signal", "b": "signal", "c": "noise", "town": "noise"}
    lp.fit_path(table, "y", groups=groups, lambdas=[0.5]).save(tmp_path / "model.json")
    path = lp.load(tmp_path / "model.json")
    assert "Groups in the model: signal. Groups not in the model: noise." in path.explain()
    assert path.table()["group"].fillna("").tolist() == ["signal", "signal", "noise", "", "", *["noise"] * 3]
    stable = lp.stability(table, "y", groups=groups, pairs=3)
    assert stable.table.dropna().set_index("feature")["group"].to_dict() == groups
    assert "signal" in repr(stable)
