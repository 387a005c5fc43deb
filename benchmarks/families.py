"""Each family's path beside our logistic or Cox path on the same X, and quantile paths beside conquer's.

Times are CPU seconds on one thread, and include learning the family's settings. Run by `make benchmark`.
"""

import argparse
import os
import resource
import signal
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from measure import best_time, markdown, peak_memory
from scipy.special import expit

import lambdapath as lp

SHAPES = [(20_000, 100), (5_000, 500), (1_000, 3_000), (500, 5_000), (200, 20_000)]
CONQUER_CASES = [(*shape, f"quantile {level}") for shape in [(2_000, 50), (100, 1_000)] for level in (0.5, 0.9)]
CONQUER_CASES += [(20_000, 100, "quantile 0.9"), (500, 5_000, "quantile 0.5")]
CONQUER_LIMIT, R_START = 25, 2  # R is stopped after this many CPU seconds, of which starting takes at most so many.
CORRELATION, N_EFFECTS = 0.3, 20
BUDGET = 0.5  # seconds for each timing


def heavy_tailed(rng, eta):
    return eta + rng.standard_t(3, len(eta))


def counts(rng, eta):
    return rng.poisson(rng.gamma(2, np.exp(0.5 + 0.5 * eta) / 2))


def amounts(rng, eta):
    mean = np.exp(0.5 + 0.5 * eta)
    return rng.gamma(1.5 * rng.poisson(mean**0.6), mean**0.4 / 1.5)


def event_times(rng, eta, statuses):
    return np.column_stack([rng.exponential(np.exp(-eta)), rng.choice(statuses, len(eta))])


# Each case has its family, a function that draws y from the linear predictor, and the case to compare with.
CASES = {
    "logistic": ("binomial", lambda rng, eta: rng.logistic(eta) > 0, None),
    "Cox": ("cox", lambda rng, eta: event_times(rng, eta, [0, 1, 1]), None),
    "Huber": ("huber", heavy_tailed, "logistic"),
    "quantile 0.5": (lp.Quantile(0.5), heavy_tailed, "logistic"),
    "quantile 0.9": (lp.Quantile(0.9), heavy_tailed, "logistic"),
    "negative binomial": ("negative_binomial", counts, "logistic"),
    "Tweedie": ("tweedie", amounts, "logistic"),
    "ordinal": ("ordinal", lambda rng, eta: np.digitize(rng.logistic(eta), [-1.5, -0.5, 0.5, 1.5]), "logistic"),
    "Fine-Gray": (lp.FineGray(), lambda rng, eta: event_times(rng, eta, [0, 1, 1, 2]), "Cox"),
}


def simulate(n: int, p: int, case: str):
    """Return equally correlated columns, and a y whose linear predictor has a standard deviation of 1."""
    rng = np.random.default_rng(0)
    X = np.sqrt(1 - CORRELATION) * rng.normal(size=(n, p)) + np.sqrt(CORRELATION) * rng.normal(size=(n, 1))
    eta = X[:, :N_EFFECTS] @ (-0.9) ** np.arange(N_EFFECTS)
    return np.asfortranarray(X), CASES[case][1](rng, eta / eta.std())


def timed_path(X, y, case: str) -> tuple[float, lp.Path]:
    def fit():
        return lp.fit_path(X, y, family=CASES[case][0], n_threads=1, progress=False)

    path = fit()
    assert path.converged.all()
    return best_time(fit, BUDGET, time.process_time), path


def beside_our_own() -> list[list[str]]:
    seconds = {case: [timed_path(*simulate(*shape, case), case)[0] for shape in SHAPES] for case in CASES}
    return [
        [
            case,
            *(f"{ours:.3f}" + (f" ({ours / seconds[base][k]:.1f}×)" if base else "") for k, ours in enumerate(found)),
        ]
        for (case, found), (_, _, base) in zip(seconds.items(), CASES.values(), strict=True)
    ]


def fine_gray_on(n: int) -> list[str]:
    """Return the time and the added memory of a path on 20 columns, in which every event has a time of its own."""
    X, y = simulate(n, N_EFFECTS, "Fine-Gray")
    fit = partial(lp.fit_path, X, y, family=lp.FineGray(), n_threads=1, progress=False)
    converged, peak = peak_memory(lambda: fit().converged.all())
    assert converged
    seconds = best_time(fit, BUDGET, time.process_time)
    return [f"{n:,}", f"{seconds:.2f}", f"{1e6 * seconds / n:.1f}", f"{peak / 1e6:,.0f}"]


def quantile_violation(X, y, family: lp.Quantile, lambdas, intercepts, coefs) -> float:
    """Return the worst violation of the smoothed loss's optimality conditions, as a share of λ."""
    slopes = (family.level - expit((X @ coefs.T + intercepts - y[:, None]) / family.width)) / len(y)
    pull = ((X - X.mean(axis=0)) / X.std(axis=0)).T @ slopes
    off = np.where(coefs.T == 0, np.abs(pull) - lambdas, np.abs(pull - lambdas * np.sign(coefs.T)))
    return (np.maximum(off.max(axis=0), np.abs(slopes.sum(axis=0))) / lambdas).max()


def beside_conquer(n: int, p: int, case: str, rscript: Path, folder: Path) -> list[str]:
    """Give conquer our λ, kernel and width, so that it has the same objective and nothing to learn."""
    X, y = simulate(n, p, case)
    ours, path = timed_path(X, y, case)
    family = path.family
    for name, values in {"X": X.T, "y": y, "lambdas": path.lambdas}.items():
        values.tofile(folder / f"{name}.bin")
    command = [rscript, Path(__file__).with_suffix(".R"), folder, str(n), str(family.level), str(family.width)]
    our_worst = quantile_violation(X, y, family, path.lambdas, path.intercepts, path.coefs)
    row = [f"{family.level}", f"{n:,} × {p:,}", f"{ours:.3f} ({our_worst:.0e})"]
    run = subprocess.run(
        command,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (CONQUER_LIMIT, CONQUER_LIMIT)),
        check=False,
    )
    if run.returncode in (-signal.SIGKILL, -signal.SIGXCPU):
        return [*row, f"stopped at {CONQUER_LIMIT}", f"**over {(CONQUER_LIMIT - R_START) / ours:.0f}**"]
    run.check_returncode()
    found = np.fromfile(folder / "fit.bin")
    (theirs, width), fits = found[:2], found[2:].reshape(-1, p + 1)[::-1]
    assert np.isclose(width, family.width)
    their_worst = quantile_violation(X, y, family, path.lambdas, fits[:, 0], fits[:, 1:])
    return [*row, f"{theirs:.2f} ({their_worst:.0e})", f"**{theirs / ours:.1f}**"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=["ours", "rows", "conquer"])
    arguments = parser.parse_args()
    if "ours" in arguments.parts:
        print(markdown(["family", *(f"{n:,} × {p:,}" for n, p in SHAPES)], beside_our_own()), flush=True)
    if "rows" in arguments.parts:
        rows = [fine_gray_on(n) for n in (10_000, 100_000, 1_000_000)]
        print(markdown(["rows", "seconds", "microseconds per row", "peak MB"], rows), flush=True)
    if "conquer" in arguments.parts:
        rscript = arguments.peers.resolve() / "r" / "bin" / "Rscript"
        with tempfile.TemporaryDirectory() as scratch:
            rows = [beside_conquer(*case, rscript, Path(scratch)) for case in CONQUER_CASES]
        print(markdown(["level", "size", "lambdapath", "conquer", "× conquer"], rows))


if __name__ == "__main__":
    main()
