"""MCP paths beside those of skglm and pycasso, and each penalty's path beside our own lasso's.

Times are CPU seconds on one thread. Run by `make benchmark`.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import best_time, markdown
from scipy.special import expit

import lambdapath as lp

GAMMA, CORRELATION, N_EFFECTS, GROUP_SIZE = 3.0, 0.5, 20, 5
BUDGET = 1.0  # seconds for each timing
TIME_LIMIT = 60  # seconds for a peer, with its compiling
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# Each case has its family, rows, columns and the end of its grid, which for wide data is short of a perfect fit.
CASES = [
    ("gaussian", 300, 50, 1e-3),
    ("gaussian", 20_000, 300, 1e-3),
    ("gaussian", 500, 10_000, 0.05),
    ("gaussian", 2_000, 20_000, 0.05),
    ("binomial", 10_000, 200, 1e-3),
    ("binomial", 1_000, 5_000, 0.17),
]


def simulate(family: str, n: int, p: int, min_ratio: float, seed: int):
    """Return standardized columns, each correlated with the last, a y with a few effects, and 100 values of λ."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(p, n)).T
    for j in range(1, p):
        X[:, j] = CORRELATION * X[:, j - 1] + np.sqrt(1 - CORRELATION**2) * X[:, j]
    X -= X.mean(axis=0)
    X /= X.std(axis=0)
    eta = X[:, rng.choice(p, N_EFFECTS, replace=False)] @ rng.normal(0, 0.5, N_EFFECTS)
    y = rng.normal(eta, 1.5) if family == "gaussian" else (rng.logistic(eta) > 0) * 1.0
    return X, y, np.abs(X.T @ (y - y.mean())).max() / n * np.geomspace(1, min_ratio, 100)


def worst_violation(X, y, family: str, lambdas, intercepts, coefs) -> float:
    """Return the worst violation of MCP's conditions for a stationary point, as a share of λ."""
    beta, lambdas = coefs.T, lambdas[: len(coefs)]
    eta = X @ beta + intercepts
    residuals = (y[:, None] - (eta if family == "gaussian" else expit(eta))) / len(y)
    pull, slopes = X.T @ residuals, np.sign(beta) * np.maximum(lambdas - np.abs(beta) / GAMMA, 0)
    off = np.where(beta == 0, np.abs(pull) - lambdas, np.abs(pull - slopes))
    return (np.maximum(off.max(axis=0), np.abs(residuals.sum(axis=0))) / lambdas).max()


def timed_path(X, y, **options) -> tuple[float, lp.Path]:
    def fit():
        return lp.fit_path(X, y, n_threads=1, progress=False, **options)

    path = fit()
    assert path.converged.all()
    return best_time(fit, BUDGET, time.process_time), path


def race(case: tuple, seed: int, python: Path, folder: Path) -> list[str]:
    family, n, p, _ = case
    X, y, lambdas = simulate(*case, seed)
    options = {"family": family, "penalty": lp.MCP(GAMMA)}
    ours, path = timed_path(X, y, **options, lambdas=lambdas)
    lambdas = path.lambdas  # The peers go no further than our path does.
    cells = [f"{ours:.3f} ({worst_violation(X, y, family, lambdas, path.intercepts, path.coefs):.0e})"]
    np.savez(folder / "task.npz", X=X, y=y, lambdas=lambdas, family=family, gamma=GAMMA)
    lead = np.inf
    for peer in ("pycasso", "skglm"):
        command = [python, Path(__file__).with_name("penalties_peers.py"), peer, folder]
        try:
            subprocess.run(command, check=True, env=os.environ | ONE_THREAD, timeout=TIME_LIMIT)
        except subprocess.TimeoutExpired:
            cells.append(f"stopped after {TIME_LIMIT}")
            continue
        with np.load(folder / "fit.npz") as fit:
            violation = worst_violation(X, y, family, lambdas, fit["intercepts"], fit["coefs"])
            theirs, length = float(fit["seconds"]), len(fit["coefs"])
        # A peer that ends its path early is compared with our time for the same λ.
        is_short = length < len(lambdas)
        same = timed_path(X, y, **options, lambdas=lambdas[:length])[0] if is_short else ours
        cells.append(f"{theirs:.3f} ({violation:.0e}{f', {length} λ' if is_short else ''})")
        lead = min(lead, theirs / same)
    return [family, f"{n:,} × {p:,}", *cells, f"**{lead:.1f}**"]


def beside_our_own(case: tuple, seed: int) -> list[str]:
    family, n, p, _ = case
    X, y, lambdas = simulate(*case, seed)
    groups = np.arange(p) // GROUP_SIZE
    penalties = [("l1", None), ("mcp", None), ("scad", None), ("l1", groups), ("sparse_group", groups), ("mcp", groups)]
    times = [timed_path(X, y, family=family, lambdas=lambdas, penalty=form, groups=of)[0] for form, of in penalties]
    return [family, f"{n:,} × {p:,}", *(f"{seconds:.3f}" for seconds in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("parts", nargs="*", default=["peers", "ours"])
    arguments = parser.parse_args()
    if "peers" in arguments.parts:
        python = arguments.peers.resolve() / "skglm" / "bin" / "python"
        with tempfile.TemporaryDirectory() as scratch:
            rows = [race(case, arguments.seed, python, Path(scratch)) for case in CASES]
        print(markdown(["family", "size", "lambdapath", "pycasso", "skglm", "× the faster"], rows), flush=True)
    if "ours" in arguments.parts:
        header = ["family", "size", "lasso", "MCP", "SCAD", "group lasso", "sparse group", "group MCP"]
        print(markdown(header, [beside_our_own(case, arguments.seed) for case in CASES]))


if __name__ == "__main__":
    main()
