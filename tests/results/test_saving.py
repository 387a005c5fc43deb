"""Saved models."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import FAMILIES, make

import lambdapath as lp

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_family_comes_back_identical(kind, tmp_path):
    X, y = make(kind)
    cv = lp.cv_path(X, y, family=FAMILIES[kind], relax=True, folds=3, n_lambdas=6, l1_ratio=[0, 1])
    cv.save(tmp_path / "model.json")
    loaded = lp.load(tmp_path / "model.json")
    for at in ("min", "1se", cv.lambdas[2]):
        np.testing.assert_array_equal(loaded.predict(X, at), cv.predict(X, at))
        assert loaded.explain(at) == cv.explain(at)
    if cv.path.family.name == "cox":
        np.testing.assert_array_equal(loaded.survival(X, times=[1, 5]), cv.survival(X, times=[1, 5]))
    pd.testing.assert_frame_equal(loaded.results(), cv.results())
    assert repr(loaded) == repr(cv)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "model.json").read_bytes()


def test_a_table_model_keeps_its_encoding_but_no_rows(policies, tmp_path):
    policies.loc[0, "power"] = np.nan
    sizes = []
    for frame in (policies, pd.concat([policies] * 20)):
        cv = lp.cv_path(frame, "claims", family="poisson", exposure="years", missing="impute", lambdas=[0.01, 0.001])
        cv.save(tmp_path / "model.json")
        sizes.append((tmp_path / "model.json").stat().st_size)
    loaded, new = lp.load(tmp_path / "model.json"), policies.assign(area="Z")
    np.testing.assert_array_equal(loaded.predict(new, unseen="average"), cv.predict(new, unseen="average"))
    pd.testing.assert_frame_equal(loaded.relativities(), cv.relativities())
    assert sizes[1] < 1.05 * sizes[0]


def test_format_version_1_still_opens():
    expected = json.loads((SAVED / "version-1-expected.json").read_text())
    frequency, survival = lp.load(SAVED / "version-1-poisson.json"), lp.load(SAVED / "version-1-cox.json")
    new = pd.DataFrame(expected["rows"])
    np.testing.assert_allclose(frequency.predict(new), expected["claims"], rtol=1e-12)
    np.testing.assert_allclose(frequency.relativities()["fitted"], expected["fitted"], rtol=1e-12)
    np.testing.assert_allclose(survival.survival(new, 0.01, gamma=0.5, times=[1]), expected["survival"], rtol=1e-12)
    assert "minimum rule" in frequency.explain("min")
    assert "3 folds" in repr(frequency)


def test_format_version_2_still_opens():
    expected = json.loads((SAVED / "version-2-expected.json").read_text())
    frequency, survival = lp.load(SAVED / "version-2-terms.json"), lp.load(SAVED / "version-2-cox.json")
    new = pd.DataFrame(expected["rows"])
    np.testing.assert_allclose(frequency.predict(new, 0.01), expected["claims"], rtol=1e-12)
    np.testing.assert_allclose(frequency.relativities(0.01)["fitted"], expected["fitted"], rtol=1e-12)
    np.testing.assert_allclose(survival.survival(new, 0.01, gamma=0.5, times=[1]), expected["survival"], rtol=1e-12)
    assert "age:town" in frequency.explain(0.01)


def places(node):
    """Every container and key in a document; of a list of plain values, only the first."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            if isinstance(node, dict) or isinstance(node[key], dict | list) or key == 0:
                yield node, key
                yield from places(node[key])


@pytest.mark.parametrize("name", ["version-1-poisson", "version-2-terms"])
def test_a_null_anywhere_is_refused_or_changes_no_prediction(name, tmp_path):
    document, file = json.loads((SAVED / f"{name}.json").read_text()), tmp_path / "model.json"
    new = pd.DataFrame(json.loads((SAVED / f"{name[:9]}-expected.json").read_text())["rows"])
    expected = lp.load(SAVED / f"{name}.json").predict(new, "min")
    for node, key in places(document):
        kept, node[key] = node[key], None
        file.write_text(json.dumps(document))
        node[key] = kept
        try:
            found = lp.load(file).predict(new, "min")
        except ValueError:
            continue
        np.testing.assert_array_equal(found, expected, err_msg=key)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "age,cost\n1,2\n", "not a lambdapath model"),
        (lambda text: "[1, 2]", "not a lambdapath model"),
        (lambda text: text.replace('"version":2', '"version":3'), "newer"),
        (lambda text: text.replace('"means"', '"other"'), "damaged"),
        (lambda text: text.replace('"values":[0,1,2,3,4,5]', '"values":[0,1,2,3,4,99]'), "damaged"),
    ],
)
def test_bad_files_are_named(spoil, message, tmp_path):
    file = tmp_path / "model.json"
    lp.fit_path(*make()).save(file)
    file.write_text(spoil(file.read_text()))
    with pytest.raises(ValueError, match=f"model.json.*{message}"):
        lp.load(file)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        lp.fit_path(*make()).save(tmp_path / "model.json")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.json", "old")]


@pytest.mark.parametrize("term", [lp.Smooth(), lp.Steps()])
def test_a_term_of_a_column_without_values(staff, tmp_path, term):
    table = staff.assign(age=np.nan)
    path = lp.fit_path(table, "salary", missing="impute", terms={"age": term}, lambdas=10)
    path.save(tmp_path / "model.json")
    np.testing.assert_array_equal(lp.load(tmp_path / "model.json").predict(table, 10), path.predict(table, 10))
