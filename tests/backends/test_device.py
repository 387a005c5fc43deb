"""The device route gives the host's answers, and each is checked against the optimality conditions."""

import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, PROFILED, ROBUST, assert_optimal, close, make
from scipy import special
from sklearn.model_selection import ShuffleSplit

import lambdapath as lp
from lambdapath.backends.device import matrix
from lambdapath.backends.device.libraries import Device, device_named
from lambdapath.cli.app import main
from lambdapath.errors import InputError
from lambdapath.families.elementwise import normal_tail

KINDS = [kind for kind in FAMILIES if kind not in ROBUST and kind not in PROFILED]
SHORT = {"n_lambdas": 5, "lambda_min_ratio": 0.05}
TIGHT = SHORT | {"tol": 1e-8}
PENALTIES = {
    "lasso": {},
    "ridge": {"l1_ratio": 0.0, "intercept": False},
    "groups": {"l1_ratio": 0.6, "groups": [0, 1, 1, 0, 2, 3], "standardize": False},
    "rules": {"penalty_factor": [0, 1, 2, np.inf, 1, 0.5], "weights": True, "offset": True},
}


def make_problem(kind, penalty):
    X, y = make(kind)
    options, rng = dict(PENALTIES[penalty]), np.random.default_rng(1)
    if penalty == "rules":
        outputs = 3 if kind in ("responses", "multinomial", "grouped") else 1
        options["weights"] = rng.uniform(0.5, 2, len(y)) * (np.arange(len(y)) % 9 != 8)
        options["offset"] = rng.normal(0, 0.2, (len(y), outputs))
        if kind not in ("responses", "grouped"):
            options |= {"lower": -0.1, "upper": np.array([np.inf, 0.05, 0, 1, 1, 1])}
    return X, y, options


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_family_and_penalty(target, kind, penalty):
    X, y, options = make_problem(kind, penalty)
    path = lp.fit_path(target.put(X), target.put(y), family=FAMILIES[kind], tol=1e-6, **SHORT, **options)
    host = lp.fit_path(X, y, family=FAMILIES[kind], tol=1e-6, **SHORT, **options)
    assert_optimal(path, kind, X, y, tol=1e-6, **options)
    close(path.lambdas, host.lambdas, 1e-9)
    close(path.coefs, host.coefs, 1e-4)
    close(path.deviance_explained, host.deviance_explained)


def test_the_normal_tail_has_all_its_digits(target):
    x = np.concatenate([np.linspace(-40, 30, 701), [-1e8, -1e3, -1e-9, 1e-9]])
    with target.device.working(), np.errstate(all="ignore"):
        log_chance, hazard = map(target.get, normal_tail(target.put(x)))
    np.testing.assert_allclose(log_chance, special.log_ndtr(x), rtol=1e-12)
    np.testing.assert_allclose(hazard, np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2)), rtol=1e-12)


def test_binomial_shares(target):
    X, _ = make("logit")
    y = np.random.default_rng(0).binomial(4, special.expit(X[:, 0] / 3)) / 4
    path, host = (lp.fit_path(data, y, family="binomial", **TIGHT) for data in (target.put(X), X))
    close(path.coefs, host.coefs)
    close(path.deviance_explained, host.deviance_explained)


@pytest.mark.parametrize(("kind", "p"), [("gaussian", 6), ("responses", 120), ("logit", 6), ("multinomial", 6)])
@pytest.mark.parametrize("storage", ["float32", "by column", "far from zero", "int16"])
def test_any_storage_in_many_tiles(target, monkeypatch, kind, p, storage):
    monkeypatch.setattr(matrix, "MIN_SCRATCH_BYTES", 1500 * p + 20_000 * (kind != "gaussian"))
    monkeypatch.setattr(matrix, "ENTRIES_PER_TRANSFER", 40 * p)
    X, y = make(kind, p=p)
    X = {"by column": np.asfortranarray(X), "far from zero": X + 1e9, "int16": (9 * X).astype(np.int16)}.get(
        storage, X.astype(np.float32)
    )
    options = {"family": FAMILIES[kind], "lambdas": [0.2, 0.1], "tol": 1e-8}
    host, given = lp.fit_path(X, y, **options), target.put(X.T).T if storage == "by column" else target.put(X)
    close(lp.fit_path(given, y, **options).coefs, host.coefs, 1e-6)
    close(lp.fit_path(X, y, device=target.name, **options).coefs, host.coefs, 1e-6)
    np.testing.assert_array_equal(target.get(given), X)


@pytest.mark.parametrize(
    ("kind", "p", "options"),
    [
        ("gaussian", 6, {"l1_ratio": [0.5, 1], "relax": True}),
        ("gaussian", 120, {"folds": 18}),
        ("logit", 6, {"metric": "auc", "repeats": 2}),
        ("poisson", 6, {"folds": ShuffleSplit(2, test_size=0.3, train_size=0.5, random_state=0)}),
        ("grouped", 6, {"penalty_factor": lp.AdaptiveLasso()}),
    ],
)
def test_cross_validation(target, kind, p, options):
    X, y = make(kind, p=p)
    options = {"family": FAMILIES[kind], "folds": 3, "lambdas": [0.3, 0.2, 0.1], "tol": 1e-8} | options
    cv, host = lp.cv_path(target.put(X), y, **options), lp.cv_path(X, y, **options)
    close(cv.fold_scores, host.fold_scores)
    close(cv.out_of_fold("min"), host.out_of_fold("min"))
    close(cv.fold_paths[1].coef(0.15), host.fold_paths[1].coef(0.15))


@pytest.mark.parametrize("kind", ["gaussian", "logit"])
@pytest.mark.parametrize("split", [{"folds": 4}, {"holdout": 0.6}], ids=str)
def test_separate_searches_that_stop_early(target, kind, split):
    X, y = make(kind, p=100)
    Y = np.column_stack([y, y[::-1]])
    options = {"family": FAMILIES[kind], "n_lambdas": 16, "tol": 1e-7, "stop_early": True} | split
    each = lp.cv_each(target.put(X), target.put(Y), **options)
    for j, search in each.items():
        host = lp.cv_path(X, Y[:, j], **options)
        close(search.fold_scores, host.fold_scores, 1e-5)
        close(search.se, host.se, 1e-5)
        close(target.get(each.predict(target.put(X)))[:, j], host.predict(X), 1e-5)
    assert len(each[1].lambdas) < 16


@pytest.mark.parametrize(("kind", "p"), [("gaussian", 6), ("gaussian", 120), ("tweedie", 6)])
@pytest.mark.parametrize("origin", [0, 1e4])
def test_held_out_rows_cannot_reach_their_fold(target, kind, p, origin):
    """Held-out outliers overflow exp(η), and drag away the pivot that is subtracted from columns far from zero."""
    X, y = make(kind, p=p)
    X[:, 3] += origin
    labels = np.arange(len(y)) % 3
    options = {"family": FAMILIES[kind], "lambdas": [0.3, 0.1], "tol": 1e-8}
    alone = lp.fit_path(X[labels > 0], y[labels > 0], **options)
    X[labels == 0, :2] = 1e100 * np.sign(X[labels == 0, :2])
    y[labels == 0] *= 3
    cv = lp.cv_path(target.put(X), y, folds=target.put(labels), metric=lambda *rows: 0.0, **options)
    close(cv.fold_paths[0].coefs, alone.coefs, 1e-7)


def test_the_same_call_gives_the_same_bits(target):
    X, y = make("logit")
    first, second = (lp.cv_path(target.put(X), y, family="binomial", folds=4, **SHORT) for _ in range(2))
    np.testing.assert_array_equal(first.fold_scores, second.fold_scores)


@pytest.mark.parametrize(
    "options",
    [
        {"groups": "factors", "missing": "drop"},
        {"missing": "indicate", "terms": {"power": lp.Steps(4, "increasing")}, "interactions": [("area", "fuel")]},
        {"missing": "impute", "terms": "smooth"},
    ],
)
def test_tables_are_encoded_and_then_moved(target, policies, options):
    policies.loc[::50, "power"] = np.nan
    policies.loc[3, "area"] = "rare"
    options = options | {"family": "poisson", "exposure": "years", "folds": 3, "lambdas": [0.03, 0.01], "tol": 1e-8}
    cv, host = lp.cv_path(policies, "claims", device=target.name, **options), lp.cv_path(policies, "claims", **options)
    close(cv.fold_scores, host.fold_scores)
    close(cv.predict(policies, 0.02), host.predict(policies, 0.02))
    close(cv.relativities("min")["fitted"], host.relativities("min")["fitted"])


def test_missing_values(target):
    X, y = make("logit")
    X[[5, 17], [2, 4]] = np.nan
    with pytest.raises(InputError, match="column 2"):
        lp.fit_path(target.put(X), y, family="binomial")
    options = {"family": "binomial", "missing": "drop", "folds": 3, "lambdas": [0.05, 0.01], "tol": 1e-8}
    cv, host = lp.cv_path(target.put(X), y, **options), lp.cv_path(X, y, **options)
    close(cv.fold_scores, host.fold_scores)
    close(target.get(cv.predict(target.put(X), 0.01)), host.predict(X, 0.01))
    filling = lp.fit_path(X, y, family="binomial", missing="impute", lambdas=[0.01])
    close(target.get(filling.predict(target.put(X), 0.01)), filling.predict(X, 0.01))
    X[7, 1] = np.inf
    with pytest.raises(InputError, match="inf in column 1, row 7"):
        lp.fit_path(target.put(X), y, family="binomial", missing="drop")


def test_the_result_is_an_ordinary_path(target, tmp_path):
    X, y = make("logit")
    given, options = target.put(X), {"family": "binomial", "relax": True, "l1_ratio": 0.7} | TIGHT
    path, host = lp.fit_path(given, y, **options), lp.fit_path(X, y, **options)
    lam = path.lambdas[3]
    close(path.coef(0.9 * lam, gamma=0.5), host.coef(0.9 * lam, gamma=0.5))
    close(path.events()["lambda"], host.events()["lambda"])
    close(path.df, host.df)
    on_device, on_host = (str(fit.explain(lam)).rpartition("violation")[0] for fit in (path, host))
    assert on_device == on_host != ""
    assert path._fit.histograms.by_position == host._fit.histograms.by_position
    path.save(tmp_path / "model.json")
    for model in (path, lp.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(path))):
        close(target.get(model.predict(given, lam)), host.predict(X, lam))
    np.testing.assert_array_equal(target.get(path.predict(given, lam, "class")), host.predict(X, lam, "class"))
    close(path.score(given, target.put(y), lam, "auc"), host.score(X, y, lam, "auc"))
    close(path.evaluate(given, target.put(y), lam).scores, host.evaluate(X, y, lam).scores)
    with target.device.working():
        given[3, 2] = 0.5
    with pytest.raises(lp.DataChangedError):
        path.coef(0.9 * lam)


def test_separation_is_detected_and_the_column_named(target):
    X, y = make("logit")
    X[:, 4] = (y == 1) & (X[:, 0] > 0)
    with pytest.raises(lp.NoOptimumError, match="column 4"):
        lp.fit_path(target.put(X), y, family="binomial", penalty_factor=[1, 1, 1, 1, 0, 1])


def test_the_estimators(target):
    X, y = make("multinomial")
    given, labels, weights = target.put(X), target.put(y), np.linspace(1, 2, len(y))
    model = lp.PathClassifier(lam=0.02, tol=1e-8).fit(given, labels, target.put(weights))
    host = lp.PathClassifier(lam=0.02, tol=1e-8).fit(X, y, weights)
    for method in ("predict", "predict_proba", "decision_function"):
        close(target.get(getattr(model, method)(given)), getattr(host, method)(X))
    assert model.score(given, labels) == host.score(X, y)
    named = lp.PathClassifier(lam=0.02, device=target.name).fit(X, np.array(["a", "b", "c"])[y])
    assert set(named.predict(given)) == {"a", "b", "c"}
    regressor = lp.PathRegressor(folds=3, **SHORT).fit(given, labels)
    close(regressor.score(given, labels), lp.PathRegressor(folds=3, **SHORT).fit(X, y).score(X, y))


def test_from_a_shell(target, policies, tmp_path, monkeypatch, capsys):
    from_host = matrix.DeviceMatrix.from_host
    monkeypatch.setattr(matrix.DeviceMatrix, "from_host", lambda *given: print("X was moved") or from_host(*given))
    policies.to_csv(file := tmp_path / "policies.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["lambdapath", "cv", str(file), "--target", "power", "--device", target.name])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert capsys.readouterr().out.count("X was moved") == 1


class Quartic(lp.Family):
    """A family written with arithmetic operators alone, which every array library has."""

    def deviance(self, y, eta):
        return (y - eta) ** 2 + (y - eta) ** 4 / 2

    def gradient(self, y, eta):
        return (eta - y) + (eta - y) ** 3

    def curvature(self, y, eta):
        return 1 + 3 * (eta - y) ** 2


def test_a_custom_family(target):
    X, y = make()
    close(*(lp.fit_path(data, y, family=Quartic(), **TIGHT).coefs for data in (target.put(X), X)))


def test_a_family_that_needs_numpy_is_refused(strict):
    class InNumPy(Quartic):
        def gradient(self, y, eta):
            return np.asarray(super().gradient(y, eta))

    with pytest.raises(InputError, match="does not support InNumPy"):
        lp.fit_path(*make(), family=InNumPy(), device="cuda")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": "cox"}, "the cox family"),
        ({"solver": "proximal_gradient"}, "solver='proximal_gradient'"),
        ({"terms": "steps"}, "host for terms"),
        ({"interactions": "all"}, "host for interactions"),
        ({"categorical": [0]}, "host for categorical"),
        ({"missing": "impute"}, "host for missing='impute'"),
        ({"penalty_factor": lambda X, y: np.ones(6)}, "a function as penalty_factor"),
        ({"device": "cuda:77"}, "Move X there first"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_refusals_name_what_is_refused(target, options, words):
    X, y = make()
    with pytest.raises(InputError, match=words):
        lp.fit_path(target.put(X), y, **options)


def test_x_is_not_moved_to_the_host_unless_asked(target):
    X, y = make()
    given = target.put(X)
    for function, options in [(lp.assess, {"outer": 2, "folds": 2} | SHORT), (lp.stability, {}), (lp.infer, {"on": 0})]:
        for data, device in [(given, None), (X, target.name)]:
            with pytest.raises(InputError, match=f"does not support {function.__name__}"):
                function(data, y, device=device, **options)
    close(lp.infer(given, y, on=0, device="cpu"), lp.infer(X, y, on=0))
    close(*(lp.fit_path(data, y, terms="steps", device="cpu", **SHORT).coefs for data in (given, X)))
    with pytest.raises(InputError, match="sparse X"):
        lp.fit_path(sp.csr_array(X), y, device=target.name)
    with pytest.raises(InputError, match="host for terms"):
        lp.fit_path(X, y, terms="smooth", **SHORT).predict(given, 0.1)
    with pytest.raises(InputError, match="two dimensions"):
        lp.fit_path(given[:, 0], y)


def test_what_would_not_fit_is_refused(strict, monkeypatch):
    monkeypatch.setattr(Device, "free_memory", lambda device: 10**8)
    huge = np.broadcast_to(np.arange(20_000.0)[:, None], (20_000, 5000))
    with pytest.raises(lp.TooLargeError, match=r"X with 20,000 rows .* 1.1 GB on .*device1"):
        lp.fit_path(huge, huge[:, 0], device="cuda")
    with pytest.raises(lp.TooLargeError, match="curvature of 5,001 coefficients"):
        lp.fit_path(*make(n=20, p=5000), l1_ratio=0, device="cuda")


@pytest.mark.parametrize("name", ["cuda", "cuda:1", "torch:cpu"])
def test_a_missing_library_is_named(monkeypatch, name):
    for library in ("torch", "cupy"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=f"device='{name}' cannot be used: .*torch cannot be imported"):
        lp.fit_path(*make(), device=name)


def test_cpu_tensors_are_fitted_on_the_host(monkeypatch):
    torch = pytest.importorskip("torch")
    with pytest.raises(InputError, match=r"torch finds \d+ CUDA GPU"):
        device_named("cuda:999")
    X, y = make()
    tensor = torch.tensor(X, requires_grad=True)
    host = lp.fit_path(X, y, **TIGHT)
    close(lp.fit_path(tensor, torch.tensor(y), device="torch:cpu", **TIGHT).coefs, host.coefs)
    monkeypatch.setattr(matrix.DeviceMatrix, "tiles", None)
    path = lp.fit_path(tensor, y, terms="smooth", **SHORT)
    close(path.predict(tensor, 0.1).numpy(), path.predict(X, 0.1))


def test_the_manuals_examples(target):
    page = (Path(__file__).parents[2] / "docs" / "guide" / "gpus.md").read_text("utf-8")
    blocks = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert blocks
    names = {"to_gpu": target.put}
    for code in blocks:
        code = code.replace('"cuda"', repr(target.name)).replace("import cupy", "").replace("cupy.asarray", "to_gpu")
        exec(code, names)
    close(target.get(names["probabilities"]), names["cv"].predict(names["X"]))


def test_genotypes_are_refused(target):
    with pytest.raises(ValueError, match="device cannot be used with genotypes"):
        lp.fit_path(lp.Genotypes.from_array([[0], [1], [2]]), [0, 1, 3], device=target.name)
