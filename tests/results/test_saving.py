"""Saved models: round trips, files of earlier versions, and damaged files."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import FAMILIES, make

import lambdapath as lp

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("kind", FAMILIES)
def test_every_family_survives_a_round_trip(kind, tmp_path):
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


def test_format_version_3_still_opens():
    expected = json.loads((SAVED / "version-3-expected.json").read_text())
    frequency, responses = lp.load(SAVED / "version-3-terms.json"), lp.load(SAVED / "version-3-responses.json")
    new = pd.DataFrame(expected["rows"])
    assert frequency.at == "min"
    np.testing.assert_allclose(frequency.predict(new), expected["claims"], rtol=1e-12)
    np.testing.assert_allclose(frequency.relativities()["relativity"], expected["relativity"], rtol=1e-12)
    np.testing.assert_allclose(responses.predict(new), expected["responses"], rtol=1e-12)
    assert "age:town" in frequency.explain(0.001)
    survival = lp.load(SAVED / "version-3-cox.json")
    np.testing.assert_allclose(survival.survival(new, gamma=0.5, times=[1]), expected["survival"], rtol=1e-12)


@pytest.mark.parametrize("name", ["cox", "responses", "terms"])
def test_a_loaded_model_is_saved_byte_for_byte(name, tmp_path):
    """Some keys are made from the names of dataclass fields, so renaming a field could change the format."""
    file = SAVED / f"version-3-{name}.json"
    lp.load(file).save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == file.read_text()


def locations(node):
    """Yield each container and key in a JSON document. A list of plain values yields only its first."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            if isinstance(node, dict) or isinstance(node[key], dict | list) or key == 0:
                yield node, key
                yield from locations(node[key])


def fresh_model(name, policies):
    """Fit one of three small models, which between them hold every kind of record."""
    table = policies.assign(age=policies["power"].where(policies.index % 9 > 0) ** 2)
    options = {"lambdas": [0.02, 0.01], "missing": "indicate"}
    if name == "cox":
        table = table.assign(died=table["claims"] > 0)
        return lp.fit_path(table[:40], ("years", "died"), family="cox", strata="fuel", **options)
    if name == "responses":
        return lp.fit_path(table, ("claims", "years"), **options)
    options |= {"terms": {"age": lp.Steps(2), "power": lp.Smooth(2)}, "interactions": [("age", "fuel")], "folds": 2}
    return lp.cv_path(table, "claims", family=lp.Tweedie(1.5), exposure="years", **options)


def wrong_values(value):
    """Return a value of each other JSON type except null, which some keys allow."""
    kind = float if value in ("nan", "inf", "-inf") else type(value)
    return [other for other in (True, 1.5, "1", [[{}]], {"a": 1}) if type(other) is not kind]


@pytest.mark.parametrize(
    "name", ["version-1-poisson", "version-1-cox", "version-2-terms", "version-2-cox", "tweedie", "cox", "responses"]
)
def test_a_missing_key_or_a_wrong_type_anywhere_is_refused_on_loading(name, policies, tmp_path):
    file = tmp_path / "model.json"
    if name.startswith("version"):
        file.write_bytes((SAVED / f"{name}.json").read_bytes())
    else:
        fresh_model(name, policies).save(file)
    document = json.loads(file.read_text())
    document.get("cv", {}).pop("selections", None)  # Like `fills_gaps`, this old key is never read.
    arrays = {}  # One function reads every array, so the first of each type stands for the others.

    def loads():
        file.write_text(json.dumps(document))
        try:
            lp.load(file)
        except ValueError as error:
            return not re.search("is a damaged|is not a lambdapath", str(error))
        return True

    accepted = set()
    for node, key in list(locations(document)):
        is_array = isinstance(node, dict) and "shape" in node
        if key == "fills_gaps" or (is_array and arrays.setdefault(node["type"], node) is not node):
            continue
        kept = node[key]
        for value in wrong_values(kept):
            node[key] = value
            if loads():
                accepted.add((key, value if isinstance(value, bool | float | str) else "container"))
        if isinstance(node, dict):
            del node[key]
            if loads():
                accepted.add((key, "removed"))
        node[key] = kept
    # A file without `cv` is a path, one without an exposure is a model without one, and `standardize` may be text.
    optional = {(key, "removed") for key in ("cv", "exposure", "balance", "unpenalized")}
    optional = [*optional, *((key, "removed") for key in ("typical", "extremes", "correlated"))]
    assert accepted <= {*optional, ("standardize", "1")}


@pytest.mark.parametrize("name", ["version-1-poisson", "version-2-terms"])
def test_a_null_anywhere_is_refused_or_changes_no_prediction(name, tmp_path):
    document, file = json.loads((SAVED / f"{name}.json").read_text()), tmp_path / "model.json"
    new = pd.DataFrame(json.loads((SAVED / f"{name[:9]}-expected.json").read_text())["rows"])
    expected = lp.load(SAVED / f"{name}.json").predict(new, "min")
    for node, key in locations(document):
        kept, node[key] = node[key], None
        file.write_text(json.dumps(document))
        node[key] = kept
        try:
            found = lp.load(file).predict(new, "min")
        except ValueError:
            continue
        np.testing.assert_array_equal(found, expected, err_msg=key)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "age,cost\n1,2\n", "not a lambdapath model"),
        (lambda text: "[1, 2]", "not a lambdapath model"),
        (lambda text: text.replace('"version":3', '"version":4'), "newer"),
        (lambda text: text.replace('"means"', '"other"'), "damaged"),
        (lambda text: text.replace('"values":[0,1,2,3,4,5]', '"values":[0,1,2,3,4,99]'), "damaged"),
    ],
)
def test_bad_files_are_named(corrupt, message, tmp_path):
    file = tmp_path / "model.json"
    lp.fit_path(*make()).save(file)
    file.write_text(corrupt(file.read_text()))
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


def test_classes_that_are_intervals_are_saved_as_text(tmp_path):
    X, y = make()
    grades = pd.Series(pd.cut(5 * y, [-99, 5, 12, 99]))
    cv = lp.cv_path(X, grades, family="ordinal", folds=3)
    cv.save(tmp_path / "model.json")
    loaded = lp.load(tmp_path / "model.json")
    assert loaded.classes.tolist() == ["(-99, 5]", "(5, 12]", "(12, 99]"]
    assert loaded.score(X, grades) == cv.score(X, grades)
