"""The promises that hold for every fit, tested on random combinations of table, family and options.

Each seed is one case. `CASES=2000 pytest tests/test_invariances.py` tries more of them.
"""

import os
import pickle
import re
import warnings
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from exported_models import in_duckdb, in_sqlite, predict_from_table, response
from oracle import FAMILIES, ROBUST, SHARED_NORM, SURVIVAL, close
from workbook_reader import apply_workbook, read_sheets

import lambdapath as lp

KINDS = ["gaussian", "poisson", "logit", "efron", "multinomial", "responses"]
KINDS += ["gamma", "probit", "grouped", "tweedie", "cloglog", "negbin", "fine-gray", "ordinal"]
KINDS += ["huber", "quantile"]
LEARNING = {"huber": "huber", "quantile": lp.Quantile(0.7), "tweedie": "tweedie", "negbin": lp.NegativeBinomial()}
LOG_LINKS = ("poisson", "gamma", "tweedie", "negbin")
GRADES = ["low", "mid", "high", "top"]
NUMBERS = ["age", "amount", "year", "dose"]
FACTORS = ["town", "sex", "grade"]
REFIT_TOL = 1e-4  # how closely two separate fits at the tight tolerance must agree

pytestmark = pytest.mark.parametrize("seed", range(int(os.environ.get("CASES", 24))))


class Case:
    """A family, a random choice of options, and a table with ties, a common value, an outlier and a large mean."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.kind = kind = KINDS[seed % len(KINDS)]
        self.options = {"family": (FAMILIES | LEARNING)[kind], "tol": 1e-9, "n_threads": 1}
        self.options["missing"] = self.one_of("error", "drop", "impute", "indicate")
        n = self.one_of(150, 260)
        table = pd.DataFrame(
            {
                "age": rng.integers(18, 60, n) * 1.0,
                "amount": np.where(rng.random(n) < 0.7, 0, rng.lognormal(size=n)),
                "year": rng.integers(2015, 2021, n) * 1.0,
                "dose": np.append(40, rng.normal(size=n - 1)),
                "town": rng.choice(["a", "b", "c", "d"], n, p=self.one_of([0.6, 0.15, 0.1, 0.15], [0.25] * 4)),
                "sex": rng.choice(["f", "m"], n),
                "grade": pd.Categorical(rng.choice(GRADES, n), GRADES, ordered=True),
            }
        )
        eta = 0.7 * (table["age"] < 28) * (table["sex"] == "m") + 0.5 * np.sin(table["dose"])
        eta += 0.4 * (table["town"] == "b") + 0.1 * (table["year"] - 2018) + 0.3 * (table["grade"] > "mid")
        self.finds_pairs = seed % 3 == 1 and kind not in (*SHARED_NORM, "multinomial")
        if self.finds_pairs:  # So few rows show only a strong interaction.
            eta += np.sign(table["dose"]) * np.where(table["sex"] == "m", 1.2, -1.2)
        if self.options["missing"] != "error":
            for name in rng.choice([*NUMBERS, *FACTORS], 3, replace=False):
                table[name] = table[name].mask(rng.random(n) < 0.08)
        y = response(kind, eta.to_numpy(), seed)
        self.y = ("y", "y2") if y.ndim == 2 else "y"
        table[list(self.y) if y.ndim == 2 else "y"] = y
        self.table, self.folds = table, rng.permutation(n) % 3
        self._add_roles()
        self._add_terms()
        self.options["l1_ratio"] = self.one_of(1.0, 1.0, 0.5, 0.0)
        self.options["standardize"] = self.one_of(True, True, "numbers")
        # Unpenalized, a level or a year that lacks one of three classes would have no optimum.
        forced = {"sex": 0} if kind in ("multinomial", "grouped") else {"town": 0, "year": 0}
        self.options |= self.one_of({}, {}, {"groups": "factors"}, {"penalty_factor": forced})
        if seed % 3 == 1 and "groups" in self.options:
            self.options |= {"penalty": lp.SparseGroup(), "l1_ratio": self.options["l1_ratio"] or 1.0}
        elif seed % 4 == 1:  # The ridge term keeps a rare level finite.
            self.options |= {"penalty": self.one_of(lp.MCP(), lp.SCAD()), "l1_ratio": 0.8}
        self.grid = self.fit(n_lambdas=4, lambda_min_ratio=0.02).lambdas[1:]
        self.cv = self.search()
        self.at = self.grid[-1]
        self.rows = table.dropna() if self.options["missing"] == "drop" else table

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def _add_roles(self):
        n = len(self.table)
        roles = {"weights": self.rng.uniform(0.5, 2, n)}
        if self.kind not in (*SHARED_NORM, "multinomial"):
            roles["offset"] = self.rng.normal(0, 0.2, n)
        if self.kind in LOG_LINKS:
            roles["exposure"] = self.rng.uniform(0.5, 2, n)
        for role, values in roles.items():
            if self.rng.random() < 0.4:
                self.table[role], self.options[role] = values, role

    def _add_terms(self):
        named = {"age": lp.Steps(12), "amount": self.one_of(lp.Steps(4), lp.Smooth(3)), "dose": lp.Smooth(4)}
        named["grade"] = lp.Steps()
        pairs = [("age", "sex"), ("dose", "town"), ("year", "grade"), ("dose", "year"), ("town", "sex")]
        self.options["terms"] = self.one_of(None, named, named, "smooth")
        if self.rng.random() < 0.7:
            self.options["interactions"] = [pairs[k] for k in self.rng.choice(len(pairs), 2, replace=False)]
        if self.finds_pairs:
            self.options["interactions"] = "auto"
        if self.options["terms"] is named and self.kind not in (*SHARED_NORM, "multinomial"):
            named["amount"] = type(named["amount"])(3, self.one_of(None, "increasing"))

    def fit(self, table=None, **changes):
        return lp.fit_path(self.table if table is None else table, self.y, **self.options | changes)

    def search(self, table=None, **changes):
        options = self.options | {"lambdas": self.grid, "folds": self.folds} | changes
        return lp.cv_path(self.table if table is None else table, self.y, **options)

    def assert_same_search(self, other, rows):
        close(other.mean, self.cv.mean, REFIT_TOL)
        close(other.predict(rows, self.at), self.cv.predict(self.rows, self.at), REFIT_TOL)


case_of = cache(Case)


@pytest.fixture
def case(seed):
    return case_of(seed)


def test_a_fold_is_a_certified_fit_on_its_training_rows(case):
    held_out = case.folds == 0
    fold, alone = case.cv.fold_paths[0], case.fit(case.table[~held_out], lambdas=case.grid)
    for path in (case.cv.path, fold):
        assert (path.kkt <= 1e-9).all()
    close(fold.predict(case.rows, case.at), alone.predict(case.rows, case.at), REFIT_TOL)
    scrambled = case.table.copy()
    scrambled.loc[held_out, NUMBERS] = scrambled.loc[held_out, NUMBERS] + [3, 1, 2, -1]
    close(case.search(scrambled).fold_paths[0].predict(case.rows, case.at), fold.predict(case.rows, case.at), 1e-7)


def test_storage_and_the_order_of_rows_do_not_matter(case, seed):
    stored = pa.table(case.table)
    if seed % 2:
        stored = pl.from_arrow(stored).with_columns(pl.col("grade").cast(pl.String).cast(pl.Enum(GRADES)))
    case.assert_same_search(case.search(stored), case.rows)
    order = np.random.default_rng(seed).permutation(len(case.table))
    case.assert_same_search(case.search(case.table.iloc[order, ::-1], folds=case.folds[order]), case.rows)


def test_covariates_beside_x_are_the_same_columns(case, seed):
    of_x = ["amount", "year", "dose"]
    store = [lambda table: table, np.asarray, sp.csc_array][seed % 3]
    X, known = store(case.table[of_x]), case.table.drop(columns=of_x)
    # Naming a covariate penalizes it, as in the one table.
    penalized = ["age", *FACTORS, *map(":".join, () if case.finds_pairs else case.options.get("interactions", ()))]
    factors = dict.fromkeys(penalized, 1) | case.options.get("penalty_factor", {})
    cv = case.search(X, covariates=known, penalty_factor=factors, feature_names=of_x if seed % 3 else None)
    close(cv.mean, case.cv.mean, REFIT_TOL)
    rows = store(case.rows[of_x])
    close(cv.predict(rows, case.at, covariates=case.rows), case.cv.predict(case.rows, case.at), REFIT_TOL)


def test_names_of_levels_and_units_of_columns_do_not_matter(case):
    def changed(table):
        table = table.replace({"town": {"a": "z", "b": "y"}, "sex": {"f": "woman", "m": "man"}})
        return table.assign(**{name: table[name] * 0.45359237 - 273.15 for name in NUMBERS})

    case.assert_same_search(case.search(changed(case.table)), changed(case.rows))


def test_the_units_of_y_do_not_matter(case):
    if case.kind not in ("gaussian", "responses", *ROBUST):
        return pytest.skip("Only an identity link is free of the units of y.")

    def automatic(table):
        return lp.cv_path(table, case.y, folds=case.folds, n_lambdas=6, lambda_min_ratio=0.05, **case.options)

    scaled = case.table.assign(y=1000 * case.table["y"] + 7)
    if "offset" in scaled:
        scaled["offset"] *= 1000
    found = automatic(scaled).predict(scaled).reshape(len(scaled), -1)
    found[:, 0] = (found[:, 0] - 7) / 1000
    return close(found, automatic(case.table).predict(case.table).reshape(found.shape), REFIT_TOL)


def test_a_lambda_off_the_grid_is_solved(case):
    between = np.sqrt(case.grid[-1] * case.grid[-2])
    close(case.cv.predict(case.rows, between), case.fit(lambdas=[between]).predict(case.rows), REFIT_TOL)


def by_the_equation(text, row):
    """Compute η for one row and output from the printed equation, as its closing remarks tell a reader to."""
    formula, *curves = text.split("\nwhere ")
    absent = [name for name, value in row.items() if pd.isna(value)]

    def holds(match):
        name, test, value = match.groups()
        if name in absent or test == "is":
            return str(int(name in absent and "missing" in value))
        if test == "=":
            return str(int(row[name] == value))
        return str(
            int(GRADES.index(row[name]) >= GRADES.index(value) if name == "grade" else row[name] >= float(value))
        )

    def value_of(expression, **more):
        python = expression.translate({ord("×"): "*", ord("²"): "**2", ord("³"): "**3"})
        return eval(python, {"log": np.log} | row | more)

    for curve in curves:
        heading, *pieces = curve.splitlines()
        name, x = heading[2 : heading.index(")")], value_of(heading.partition("x = ")[2].removesuffix(", is"))
        parts = [re.split(r"from x = |, with d = |:  ", piece)[1:] for piece in pieces]
        _, distance, cubic = next((part for part in reversed(parts) if float(part[0]) <= x), parts[0])
        formula = formula.replace(
            f"f({name})", f"({0 if name in absent else value_of(cubic, d=value_of(distance, x=x))})"
        )
    terms = re.sub(r"\[(\w+) (=|≥|is) (.*?)\]", holds, formula.partition(" = ")[2]).splitlines()
    return np.nansum([value_of(term.strip()) for term in terms])


def test_every_export_reproduces_predict(case, seed, tmp_path):
    cv, at, rows = case.cv, case.at, case.rows.reset_index(drop=True)
    mean, link = cv.predict(rows, at), cv.predict(rows, at, "link").reshape(len(rows), -1)
    parts = cv.predict(rows, at, "terms").to_numpy().reshape(*link.shape, -1)
    close(parts.sum(axis=2), link, 1e-9)
    offset = parts[:, :, -1] * bool({"offset", "exposure"} & case.options.keys())

    effects = cv.effects(at)
    tables = [part for _, part in effects.groupby("output", sort=False)] if "output" in effects else [effects]
    for k, table in enumerate(tables):
        read, counts = predict_from_table(table, rows)
        assert np.abs(read.sum(axis=1) + offset[:, k] - link[:, k]).max() <= 1e-3 * np.ptp(read, axis=0).sum() + 1e-7
        assert table["rows"].tolist() == counts

    blocks = cv.equation(at, digits=17).split("\n\n")
    imputed_values = re.findall(r"[:;] (\w+), (-?[\d.e-]*\d)", " ".join(blocks[-1].split()))
    for i in [0, 1, *np.flatnonzero(rows.isna().any(axis=1))[:4]]:
        row = rows.iloc[i].to_dict()
        close(np.ravel(cv.predict(row, at, "link")), link[i], 1e-9)
        for k, block in enumerate(blocks[:-1]):
            filled = {name: float(fill) for name, fill in imputed_values if f"[{name} is missing]" not in block}
            filled = row | {name: fill for name, fill in filled.items() if pd.isna(row[name])}
            assert by_the_equation(block, filled) == pytest.approx(link[i, k], abs=1e-7)

    scored = (in_sqlite if seed % 2 else in_duckdb)(
        cv.to_sql(at, dialect=[None, "sqlite", "duckdb", None][seed % 4]), rows
    )
    close(scored.iloc[:, -mean[0].size :].to_numpy(float).reshape(mean.shape), mean, 1e-9)
    cv.to_workbook(tmp_path / "model.xlsx", at)
    read, allowed = apply_workbook(tmp_path / "model.xlsx", rows)
    errors = read + offset - link
    if "Base value" not in str(read_sheets(tmp_path / "model.xlsx")["Summary"]) or read.shape != link.shape:
        errors -= (errors.max(axis=0) + errors.min(axis=0)) / 2  # The constant is in a baseline or in the thresholds.
    assert (np.abs(errors) <= allowed).all()
    cv.save(tmp_path / "model.json")
    for copy in (lp.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(cv))):
        np.testing.assert_array_equal(copy.predict(rows, at), mean)
        assert (copy.explain(), copy.to_sql(), copy.equation()) == (cv.explain(), cv.to_sql(), cv.equation())


def test_every_public_member_answers_or_refuses_by_name(case, seed, tmp_path):
    cv, rows, kind = case.cv, case.rows, case.kind
    file = (tmp_path / "file",)
    arguments = dict.fromkeys(["report", "save", "to_score_file"], file) | {"to_workbook": (tmp_path / "model.xlsx",)}
    arguments |= dict.fromkeys(["predict", "score", "evaluate", "predict_interval", "survival", "incidence"], (rows,))
    refused = dict.fromkeys(["relativities", "plot_relativities"], kind not in LOG_LINKS)
    refused |= {"survival": kind != "efron", "predict_interval": kind not in ("gaussian", "responses", "huber")}
    refused |= {"criteria": kind in ("tweedie", *ROBUST), "to_score_file": True, "plot_genome": True}
    refused |= {"incidence": kind != "fine-gray", "thresholds": kind != "ordinal"}
    slow = ["events", "plot", "plot_effects", "plot_events", "plot_relativities", "plot_search", "report", "table"]
    for name in {*dir(cv), *dir(cv.path)}:
        # Each seed tries only one slow method, and pairs it with a different family each time.
        if name.startswith("_") or (name in slow and slow.index(name) != (seed + seed // len(KINDS)) % len(slow)):
            continue
        member = getattr(cv if hasattr(type(cv), name) else cv.path, name)
        keywords = {"times": [0.5]} if name in ("survival", "incidence") else {}
        if refused.get(name):
            with pytest.raises(ValueError, match=r"famil|genotypes"):
                member(*arguments.get(name, ()), **keywords)
        elif callable(member):
            answer = member(*arguments.get(name, ()), **keywords)
            assert not (isinstance(answer, str) and re.search(r"\bnan\b(?!')", answer))
    scores = cv.evaluate(rows).scores
    assert scores["score"].iloc[0] == pytest.approx(cv.score(rows))


def test_the_estimators_are_the_same_search(case):
    estimator = lp.PathSurvival if case.kind in SURVIVAL else lp.PathRegressor
    estimator = lp.PathClassifier if case.cv.classes is not None else estimator
    options = {name: value for name, value in case.options.items() if name != "weights"}
    y = case.table[list(case.y) if isinstance(case.y, tuple) else case.y]
    X = case.table.drop(columns=["y", "y2", "weights"], errors="ignore")
    fitted = estimator(lambdas=case.grid, folds=case.folds, **options).fit(X, y, case.table.get("weights"))
    assert fitted.lambda_ == case.cv.lambda_min
    close(fitted.model_.predict(case.rows, case.at), case.cv.predict(case.rows, case.at), REFIT_TOL)


def test_a_hold_out_is_a_fold_and_a_search_that_may_stop_is_the_same_search(case):
    held = case.search(folds=10, holdout=case.folds == 0, stop_early=True)
    close(held.mean, case.cv.fold_scores[0], REFIT_TOL)
    close(held.predict(case.rows, case.at), case.cv.predict(case.rows, case.at), REFIT_TOL)
    assert (held.se > 0).all()
    assert not re.search(r"\bnan\b(?!')|folds", repr(held) + held.explain("1se"))


def test_a_forward_fold_is_a_fit_on_the_past_and_levels_add_up(case):
    days = np.datetime64("2024-01-01") + case.folds
    cv = case.search(case.table.assign(day=days), folds=10, holdout=1 / 3, forward="day")
    past = case.fit(case.table[case.folds < 2], lambdas=case.grid)
    close(cv.fold_paths[0].predict(case.rows, case.at), past.predict(case.rows, case.at), REFIT_TOL)
    times = {"times": [0.5]} if case.cv.path.family._predicts_survival else {}
    found = cv.evaluate(case.rows, at=case.at, by=["town", "dose"], **times)
    totals = (found.by["weight"] * found.by["predicted"]).groupby(found.by["variable"]).sum()
    close(totals, [found.calibration["weight"] @ found.calibration["predicted"]] * 2, 1e-9)
    assert not re.search(r"\bnan\b", repr(found))


def test_each_of_several_responses_gets_the_same_search(case):
    names = list(case.y) if isinstance(case.y, tuple) else [case.y]
    others = [f"other {name}" for name in names]
    table = case.table.assign(**dict(zip(others, case.table[names].to_numpy()[::-1].T, strict=True)))
    each = lp.cv_each(table, {"other": tuple(others), "y": case.y}, lambdas=case.grid, folds=case.folds, **case.options)
    case.assert_same_search(each["y"], case.rows)
    assert repr(each["y"]).splitlines()[:3] == repr(case.cv).splitlines()[:3]


def test_inference_stability_and_assessment_do_not_depend_on_names_or_units(case, seed):
    moved = case.table.replace({"town": {"a": "z"}}).assign(age=12 * case.table["age"] + 6)
    options = {name: value for name, value in case.options.items() if name != "tol"}
    if case.kind in ("gaussian", "poisson", "logit"):
        options = {name: options[name] for name in options.keys() & {"family", "missing", "weights", "offset"}}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*missing")
            first, second = (lp.infer(table, case.y, on="sex", **options) for table in (case.table, moved))
        close(first, second, 1e-3)
    elif seed % 2 and options["l1_ratio"] > 0 and not case.finds_pairs and "penalty" not in options:
        first, second = (lp.stability(table, case.y, pairs=2, **options) for table in (case.table, moved))
        pd.testing.assert_frame_equal(first.table, second.table)
    else:
        options |= {"outer": case.folds, "lambdas": case.grid, "at": case.at, "tol": 1e-9}
        first, second = (lp.assess(table, case.y, **options) for table in (case.table, moved))
        close(first.predictions, second.predictions, REFIT_TOL)
        close(first.predictions, case.cv.out_of_fold(case.at), REFIT_TOL)
