"""Dask input gives the in-memory answer, in few passes."""

import _thread
import json
import os
import subprocess
import sys
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from oracle import FAMILIES, PROFILED, ROBUST, assert_optimal, close, make

import lambdapath as lp

CUTS = (37, 0, 100, 1, 62)


def cluster():
    if sys.platform == "win32" and "WINEPREFIX" in os.environ:
        pytest.skip("Under Wine, distributed waits for ever for the coarse ticks of the Windows clock.")
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
    )


@pytest.fixture(scope="module")
def workers():
    with cluster() as started:
        yield started


@pytest.fixture
def client(workers):
    with Client(workers) as connected:
        yield connected


def logged(X, log, on_read=None):
    """Return X in two partitions. Each read of the first, in any process, adds a line to the log."""

    def read(block, block_id):
        if block_id[0] == 0:
            with log.open("a") as file:
                file.write(f"{block_id[1]}\n")
        if on_read:
            on_read(len(log.read_text().split()) if log.exists() else 0)
        return block

    return da.from_array(X, chunks=(len(X) // 2, 400)).map_blocks(read, meta=X[:0])


def reads(log):
    """Count the logged reads of each chunk of columns, and clear the log."""
    counts = np.bincount(np.array(log.read_text().split(), int))
    log.unlink()
    return counts


@pytest.mark.parametrize("kind", [kind for kind in FAMILIES if kind not in ROBUST and kind not in PROFILED])
def test_every_family_on_uneven_partitions(kind):
    (X, y), rng = make(kind, 200, density=0.6), np.random.default_rng(0)
    order = np.argsort(y if y.ndim == 1 else y[:, 0])  # With sorted rows, a partition may hold only one class.
    X, y = X[order], y[order]
    options = {
        "family": FAMILIES[kind],
        "weights": rng.integers(0, 4, 200),
        "folds": 3,
        "n_lambdas": 8,
        "l1_ratio": 0.8,
    }
    options |= (
        {"groups": [0, 1, 0, 1, 2, 2]}
        if kind in ("responses", "grouped", "poisson")
        else {"lower": -0.1, "offset": rng.random((200, 3 if kind == "multinomial" else 1))}
    )
    lazy = da.from_array(X, chunks=(CUTS, 4))
    lazy = lazy.map_blocks(sp.csr_array, meta=sp.csr_array((0, 0))) if kind in ("logit", "responses") else lazy
    found, expected = lp.cv_path(lazy, da.from_array(y, chunks=50), **options), lp.cv_path(X, y, **options)
    close(found.path.coefs, expected.path.coefs, 1e-3)
    close(found.mean, expected.mean, 1e-4)


@pytest.mark.parametrize(
    "fold_options", [{"repeats": 2, "folds": 3}, {"fold_groups": "household", "folds": 3}, {"folds": "household"}]
)
def test_frames_with_factors_and_unknown_sizes(policies, fold_options):
    policies = policies.sort_values("area").reset_index(drop=True).assign(household=np.arange(600) % 5)
    policies.loc[::50, "power"] = np.nan
    lazy = dd.from_pandas(policies, npartitions=5)
    options = {
        "family": "poisson",
        "exposure": "years",
        "missing": "drop",
        "groups": "factors",
        "n_lambdas": 8,
        **fold_options,
    }
    found = lp.cv_path(lazy[lazy["area"] != "B"], "claims", **options)
    kept = policies[policies["area"] != "B"]
    expected = lp.cv_path(kept, "claims", **options)
    close(found.mean, expected.mean, 1e-4)
    close(found.relativities("min")["fitted"], expected.relativities("min")["fitted"], 1e-4)
    close(found.coef(0.0123), expected.coef(0.0123), 1e-3)
    predicted = found.predict(lazy[lazy["area"] != "B"], "min")
    assert isinstance(predicted, da.Array)
    close(predicted.compute(), found.predict(kept, "min"), 1e-12)
    assert found.score(lazy[lazy["area"] != "B"]) == pytest.approx(found.score(kept))


def test_values_in_memory_beside_partitions_of_unknown_size(staff):
    lazy = dd.from_pandas(staff, npartitions=4)
    expected = lp.cv_path(staff, "salary").mean
    for y in (staff["salary"].to_numpy(), lazy["salary"], lazy["salary"].to_dask_array()):
        close(lp.cv_path(lazy.drop(columns="salary"), y).mean, expected, 1e-9)


def test_passes_on_a_cluster(client, tmp_path):
    log = tmp_path / "reads"
    X, y = make(n=2000, p=20)
    close(lp.cv_path(logged(X, log), y).mean, lp.cv_path(X, y).mean, 1e-9)
    assert reads(log) == 1
    X, y = make("logit", n=2000, p=20)
    close(lp.cv_path(logged(X, log), y, family="binomial").mean, lp.cv_path(X, y, family="binomial").mean, 1e-5)
    assert reads(log) <= 100
    lp.fit_path(X, y).predict(logged(X, log), 0.1)
    assert not log.exists()


def test_wide_data_are_read_whole_only_for_checks(tmp_path):
    X, y = make("logit", n=60, p=1200)
    X[:, 400:] *= 1e-3  # These columns never come near entering the model.
    path = lp.fit_path(logged(X, tmp_path / "reads"), y, family="binomial", standardize=False)
    assert_optimal(path, "logit", X, y, standardize=False)
    counts = reads(tmp_path / "reads")
    assert counts[-1] <= 13 < counts[0] <= 100


def test_a_lost_worker_changes_nothing(tmp_path):
    def die_once(count):
        if count >= 5 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)

    X, y = make("logit", n=400)
    expected = lp.fit_path(da.from_array(X, chunks=(200, -1)), y, family="binomial", n_lambdas=20)
    with cluster() as separate_cluster, Client(separate_cluster):
        found = lp.fit_path(logged(X, tmp_path / "reads", die_once), y, family="binomial", n_lambdas=20)
    assert (tmp_path / "died").exists()
    np.testing.assert_array_equal(found.coefs, expected.coefs)


def test_ctrl_c_cancels_the_outstanding_work(client, tmp_path):
    def slow(k):
        (tmp_path / str(k)).touch()
        time.sleep(0.2)
        return np.ones((5, 2))

    def interrupt_once_started():
        while not any(tmp_path.iterdir()):
            time.sleep(0.01)
        _thread.interrupt_main()

    X = da.concatenate([da.from_delayed(dask.delayed(slow)(k), (5, 2), float) for k in range(200)])
    _thread.start_new_thread(interrupt_once_started, ())
    with pytest.raises(KeyboardInterrupt) as kept:  # The traceback keeps the futures alive, as in a notebook.
        lp.fit_path(X, np.arange(1000))
    while any(client.processing().values()):
        time.sleep(0.05)
    assert kept.traceback
    assert len(list(tmp_path.iterdir())) < 100


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_bad_value_is_located(client, family):
    X, y = make("gamma", n=200)
    X[150, 3] = np.nan
    with pytest.raises(ValueError, match=r"partition 4.*column 3.*row 150"):
        lp.cv_path(da.from_array(X, chunks=(CUTS, -1)), y, family=family)
    frame = dd.from_pandas(
        pd.DataFrame({"x": [str(k % 25) for k in range(150)] + ["oops"] * 50, "y": y}), npartitions=4
    )
    with pytest.raises(ValueError, match=r"'x'.*row 150 has 'oops'"):
        lp.fit_path(frame, "y", family=family)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"family": "cox"}, "cox"),
        ({"missing": "impute"}, "impute"),
        ({"family": "binomial", "metric": "auc"}, "auc"),
        ({"penalty_factor": min}, "penalty_factor"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(options, name):
    with pytest.raises(ValueError, match=f"Dask input does not support.*{name}"):
        lp.cv_path(da.ones((20, 2)), np.arange(20) % 2, **options)


def test_parquet_files_from_the_command_line(workers, staff, tmp_path):
    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "lambdapath", *arguments], cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout

    (tmp_path / "data").mkdir()
    for k in range(3):
        staff[50 * k : 50 * k + 50].set_index("age").to_parquet(tmp_path / "data" / f"{k}.parquet")
    found = json.loads(
        run(
            "cv",
            "data/*.parquet",
            "--target",
            "salary",
            "--json",
            "--model",
            "m.json",
            "--scheduler",
            workers.scheduler_address,
        )
    )
    expected = lp.cv_path(staff, "salary")
    close([found["coefficients"][name] for name in expected.feature_names], expected.coef(), 1e-9)
    close(np.array(run("predict", "m.json", "data").split()[1:], float), expected.predict(staff), 1e-9)


def test_one_error_lists_both_bad_columns_and_missing_values(staff):
    staff = staff.assign(name=[f"n{k}x" for k in range(150)], age=staff["age"].mask(staff.index == 100))
    with pytest.raises(ValueError, match="identifier") as raised:
        lp.fit_path(dd.from_pandas(staff, 2), "salary")
    assert raised.value.remedy == {"drop": ["name"], "missing": "drop"}
    assert str(raised.value.errors[1]).startswith("In partition 1: 1 of 75 rows")
