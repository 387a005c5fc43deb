"""The seeded problems that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

Generator = np.random.Generator
TWEEDIE_POWER = 1.5


@dataclass(frozen=True)
class Workload:
    X: Any
    y: np.ndarray
    family: str
    l1_ratio: float = 1.0
    depth: float | None = None  # the grid's end as a share of its start; None lets each solver choose its own grid
    nonnegative: bool = False
    group_size: int = 1


def measurements(rng: Generator, n: int, p: int, correlation: float) -> np.ndarray:
    """Column-major. Each run of 50 columns is equicorrelated, and every column has its own units."""
    X = np.empty((n, p), order="F")
    for j in range(p):
        if j % 50 == 0:
            common = correlation**0.5 * rng.normal(size=n)
        X[:, j] = rng.normal() + rng.uniform(0.5, 2) * (common + (1 - correlation) ** 0.5 * rng.normal(size=n))
    return X


def outcome(rng: Generator, X: Any, family: str, causes: int, classes: int = 5, among: int | None = None) -> np.ndarray:
    n = X.shape[0]

    def effect() -> np.ndarray:
        total = X[:, rng.permutation(among or X.shape[1])[:causes]] @ rng.normal(size=causes)
        return (total - total.mean()) / total.std()

    if family == "gaussian":
        y = rng.normal(effect(), 0.7)
        return (y - y.mean()) / y.std()  # at this scale glmnet's mix means the same as everyone else's
    if family == "binomial":
        return 1.0 * (rng.logistic(2 * effect()) > 0)
    if family == "multinomial":
        return 1.0 * rng.gumbel([1.5 * effect() for _ in range(classes)]).argmax(axis=0)
    if family == "cox":
        death, dropout = rng.exponential(size=n) / np.exp(effect()), 2 * rng.exponential(size=n)
        return np.stack([1 + (1000 * np.fmin(death, dropout)) // 1, death < dropout], axis=1)
    if family == "gamma":
        return rng.gamma(2, np.exp(0.5 * effect()) / 2)
    claims = rng.poisson(np.exp(effect() / 2 - 1.5))
    return 1.0 * claims if family == "poisson" else rng.gamma(2 * claims, 0.5)


def dense(
    rng: Generator,
    n: int,
    p: int,
    family: str,
    causes: int,
    l1_ratio: float = 1.0,
    correlation: float = 0.5,
    classes: int = 5,
) -> Workload:
    X = measurements(rng, n, p, correlation)
    return Workload(X, outcome(rng, X, family, causes, classes), family, l1_ratio, 1e-2 if n < p else 1e-4)


def counted(columns: np.ndarray, p: int) -> Any:
    """Each row's count of the columns that it lists."""
    n, each = columns.shape
    rows = np.arange(n, dtype=np.int32).repeat(each)
    return sp.csc_array((np.ones(n * each), (rows, columns.ravel().astype(np.int32))), shape=(n, p))


def text(rng: Generator) -> Workload:
    frequency = 1 / np.arange(20.0, 50_020)
    X = counted(rng.choice(50_000, (20_000, 80), p=frequency / frequency.sum()), 50_000)
    return Workload(X, outcome(rng, X, "binomial", 200, among=3000), "binomial", depth=0.05)


def tariff(rng: Generator, family: str = "poisson", n: int = 200_000) -> Workload:
    columns, first = [], 0
    for levels in (2, 5, 8, 12, 20, 25, 48, 180):
        popularity = rng.gamma(3, size=levels)
        columns.append(first + rng.choice(levels, n, p=popularity / popularity.sum()))
        first += levels
    X = counted(np.stack(columns, axis=1), first)
    return Workload(X, outcome(rng, X, family, 80), family, 0.5, 1e-4)


def deconvolution(rng: Generator, n: int = 10_000) -> Workload:
    """Spikes seen through a Gaussian blur 41 samples wide."""
    lags = np.arange(-20, 21)
    X = sp.csc_array(sp.diags_array(np.exp(-((lags / 5) ** 2) / 2), offsets=lags, shape=(n, n)))
    y = X @ (rng.exponential(size=n) * (rng.random(n) < 0.02)) + 0.05 * rng.normal(size=n)
    return Workload(X, (y - y.mean()) / y.std(), "gaussian", depth=1e-3, nonnegative=True)


Maker = Callable[[Generator], Workload]


def changed(maker: Maker, **changes: Any) -> Maker:
    return lambda rng: replace(maker(rng), **changes)


MAIN: dict[str, Maker] = {
    "small": partial(dense, n=300, p=20, family="gaussian", causes=6),
    "tall": partial(dense, n=100_000, p=200, family="gaussian", causes=30, l1_ratio=0.5),
    "collinear": partial(dense, n=3000, p=800, family="gaussian", causes=40, correlation=0.95),
    "wide": partial(dense, n=500, p=20_000, family="gaussian", causes=30),
    "wide-enet": partial(dense, n=500, p=20_000, family="gaussian", causes=30, l1_ratio=0.5),
    "logit-small": partial(dense, n=500, p=30, family="binomial", causes=6),
    "logit-tall": partial(dense, n=50_000, p=100, family="binomial", causes=20, l1_ratio=0.5),
    "logit-wide": partial(dense, n=500, p=20_000, family="binomial", causes=30),
    "text": text,
    "tariff": tariff,
    "multinomial": partial(dense, n=5000, p=100, family="multinomial", causes=10),
    "cox": partial(dense, n=5000, p=200, family="cox", causes=20),
}

OTHER: dict[str, Maker] = {
    "wide-ridge": changed(MAIN["wide"], l1_ratio=0.0, depth=1e-4),
    "wide-0.05": changed(MAIN["wide"], l1_ratio=0.05),
    "logit-ridge": changed(MAIN["logit-wide"], l1_ratio=0.0, depth=1e-4),
    "square": partial(dense, n=3000, p=3000, family="gaussian", causes=50),
    "logit-large": partial(dense, n=5000, p=2000, family="binomial", causes=50),
    "20-classes": partial(dense, n=5000, p=500, family="multinomial", causes=10, classes=20),
    "cox-wide": partial(dense, n=300, p=20_000, family="cox", causes=20),
    "deconvolution": deconvolution,
    **{f"auto-{name}": changed(MAIN[name], depth=None) for name in ("tall", "wide", "logit-tall", "logit-wide", "cox")},
    "group-wide": changed(MAIN["wide"], group_size=5),
    "gamma": partial(tariff, family="gamma", n=100_000),
    "tweedie": partial(tariff, family="tweedie", n=100_000),
}
