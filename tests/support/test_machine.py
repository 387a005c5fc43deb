"""A fit leaves the process as it found it, and keeps within the limits that others have set."""

import threading

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from oracle import make
from threadpoolctl import threadpool_info, threadpool_limits

import lambdapath as lp
from lambdapath._support import machine


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def on_another_thread(function):
    found = []
    thread = threading.Thread(target=lambda: found.append(function()))
    thread.start()
    thread.join()
    return found[0]


def test_another_thread_can_still_limit_blas_after_a_fit():
    def limited():
        with threadpool_limits(3, "blas"):
            return blas_threads()

    lp.fit_path(*make())
    assert 3 in on_another_thread(limited)  # a solver that the oracles load may bring a BLAS without threads


@pytest.mark.parametrize("first_ends_first", [True, False])
def test_overlapping_fits_restore_blas(first_ends_first):
    inside, may_end, seen = ([threading.Event(), threading.Event()] for _ in range(3))

    def fit(k):
        def wait_inside(X, y):
            seen[k] = blas_threads()
            inside[k].set()
            may_end[k].wait(30)
            return 1.0

        lp.fit_path(*make(), penalty_factor=wait_inside)

    before, threads = blas_threads(), [threading.Thread(target=fit, args=(k,)) for k in range(2)]
    for k in range(2):
        threads[k].start()
        inside[k].wait(30)
    for k in (0, 1) if first_ends_first else (1, 0):
        may_end[k].set()
        threads[k].join()
    assert seen == [{1}, {1}]
    assert blas_threads() == before


def test_the_cores_are_joblibs_and_a_workers_share(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    for share, expected in (("", 6), ("2", 2), ("4,1", 4), ("64", 6), ("0", 6)):
        monkeypatch.setenv("OMP_NUM_THREADS", share)
        assert machine.usable_cores() == expected


def test_a_share_of_one_core_starts_no_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    seen = set()
    lp.cv_path(*make(p=600), folds=2, lambdas=[1], penalty_factor=lambda X, y: seen.add(threading.get_ident()) or 1)
    assert seen == {threading.get_ident()}


def test_a_containers_memory_limit_is_respected(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr(machine, "MEMORY_LIMIT_FILES", [limit])
    X, y = sp.csr_array((80, 4 * 10**6)), make()[1]
    limit.write_text("300000000\n")
    with pytest.raises(lp.TooLargeError, match=r"and 0\.\d GB is free"):
        lp.fit_path(X, y)
    limit.write_text("max\n")
    assert machine.free_memory() > 3e8


@pytest.mark.parametrize(
    "X", [np.broadcast_to(np.int8(1), (10**10, 2)), sp.coo_array((2 * 10**9, 2))], ids=["dense", "sparse"]
)
def test_too_many_rows_are_refused_before_anything_is_allocated(X):
    with pytest.raises(lp.TooLargeError, match="rows needs about"):
        lp.fit_path(X, np.broadcast_to(1.0, X.shape[0]))
