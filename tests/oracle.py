"""Test data, and the optimality conditions written straight from the objective. Nothing here uses the solver's code."""

from types import SimpleNamespace

import numpy as np
from scipy import optimize, special, stats

import lambdapath as lp

FAMILIES = {
    "gaussian": "gaussian",
    "responses": "gaussian",
    "huber": lp.Huber(1.5, scale=0.8),
    "quantile": lp.Quantile(0.7, width=0.3),
    "logit": "binomial",
    "probit": lp.Binomial("probit"),
    "cloglog": lp.Binomial("cloglog"),
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": lp.Tweedie(1.4),
    "negbin": lp.NegativeBinomial(2.0),
    "multinomial": "multinomial",
    "grouped": lp.Multinomial(grouped=True),
    "efron": "cox",
    "breslow": lp.Cox("breslow"),
    "start-stop": "cox",
    "fine-gray": lp.FineGray(),
    "ordinal": "ordinal",
}
SURVIVAL = ("efron", "breslow", "start-stop", "fine-gray")
PROFILED = (*SURVIVAL, "ordinal")  # These have no intercept, and need all the rows at once.
ROBUST = ("huber", "quantile")
SHARED_NORM = ("responses", "grouped")


def make(kind="gaussian", n=80, p=6, seed=0, density=1.0):
    """Returns correlated columns X, and a y that depends on the first three. `kind` is a key of FAMILIES."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + 0.7 * rng.normal(size=(n, 1))) * rng.uniform(0.5, 3, p) + rng.normal(size=p)
    X *= rng.random((n, p)) < density
    signals = (X - X.mean(axis=0))[:, :3] @ rng.normal(size=(min(p, 3), 3))
    signals /= signals.std(axis=0) + 1e-9
    eta, first = signals[:, 0], np.arange(n)
    if kind in ("gaussian", "responses"):
        y = signals + rng.normal(size=(n, 3)) + 2
        return X, y[:, 0] if kind == "gaussian" else y
    if kind in ROBUST:
        return X, eta + rng.standard_t(3, n) + 2
    if kind in ("logit", "probit", "cloglog"):
        return X, np.where(first < 2, first, rng.logistic(eta) > 0) * 1.0
    if kind in ("multinomial", "grouped"):
        return X, np.where(first < 3, first, rng.gumbel(signals).argmax(axis=1))
    if kind == "ordinal":
        return X, np.where(first < 4, first, np.digitize(rng.logistic(eta), [-1, 0, 1.5]))
    if kind in SURVIVAL:
        stop, event = np.ceil(8 * rng.exponential(np.exp(-eta))), (rng.random(n) < 0.7) | (first == 0)
        start = np.floor(stop * rng.random(n) * (rng.random(n) < 0.6))
        if kind == "fine-gray":
            event = np.where(first < 3, (first + 1) % 3, event * (1 + (rng.logistic(eta) < -1)))
        return X, np.column_stack([start, stop, event] if kind == "start-stop" else [stop, event])
    counts = rng.poisson(np.exp(0.6 * eta)) + (first == 0)
    return X, {"gamma": rng.gamma(2, np.exp(0.6 * eta)), "tweedie": rng.gamma(counts)}.get(kind, counts * 1.0)


def cox(y, eta, w, efron, strata=None):
    """Returns the log partial likelihood and its derivative, computed one event time after another."""
    start, stop, event = (y if y.shape[1] == 3 else np.column_stack([-np.ones(len(y)), y])).T
    strata = np.zeros(len(y)) if strata is None else strata
    value, slope = w * event @ eta, w * event
    for stratum, time in set(zip(strata[event * w > 0], stop[event * w > 0], strict=True)):
        at_risk = (strata == stratum) & (start < time) & (time <= stop) & (w > 0)
        events = at_risk & (stop == time) & (event == 1)
        for k in range(events.sum()):
            size = (w * (1 - efron * events * k / events.sum()))[at_risk]
            log_total = special.logsumexp(eta[at_risk], b=size)
            value -= w[events].mean() * log_total
            slope[at_risk] -= w[events].mean() * size * np.exp(eta[at_risk] - log_total)
    return value, slope


def fine_gray(y, eta, w, strata=None):
    """Returns the derivative of the weighted log partial likelihood, with each risk set's weights written out."""
    time, status = y.T
    strata = np.zeros(len(y)) if strata is None else strata
    slope = w * (status == 1)
    for stratum in set(strata[w > 0]):
        inside = (strata == stratum) & (w > 0)
        uncensored = np.ones(len(y))  # just before each row's time
        for at in set(time[inside & (status == 0)]):
            uncensored[time > at] *= 1 - w[inside & (time == at) & (status == 0)].sum() / w[inside & (time >= at)].sum()
        for row in np.flatnonzero(inside & (status == 1)):
            at_risk = inside & ((time >= time[row]) | (status > 1))
            size = w[at_risk] * np.minimum(uncensored[row] / uncensored[at_risk], 1)
            slope[at_risk] -= w[row] * special.softmax(eta[at_risk] + np.log(size))
    return slope


def cumulative_logit(y, eta, w):
    """Returns the derivative of the log likelihood at the thresholds that maximize it."""
    slope, kept = np.zeros(len(y)), w > 0
    y, eta, w = np.unique(y[kept], return_inverse=True)[1], eta[kept], w[kept] / w.sum()

    def minus_log_likelihood(free):
        """`free` holds the first threshold, and the logarithms of the distances to the others."""
        thresholds = np.cumsum([free[0], *np.exp(free[1:])])
        upper, lower = np.append(thresholds, np.inf)[y] - eta, np.append(-np.inf, thresholds)[y] - eta
        log_chance = special.log_expit(upper) + special.log_expit(-lower) + np.log(-np.expm1(lower - upper))
        by_upper, by_lower = (w * np.exp(stats.logistic.logpdf(end) - log_chance) for end in (upper, lower))
        later = (np.bincount(y, by_upper)[:-1] - np.bincount(y, by_lower)[1:])[::-1].cumsum()[::-1]
        return -w @ log_chance, -later * np.append(1, np.exp(free[1:])), by_lower - by_upper

    start = special.logit(np.bincount(y, w).cumsum()[:-1]) * (1 + eta.std()) + eta.mean()
    with np.errstate(all="ignore"):
        free = np.append(start[0], np.log(np.diff(start)))
        free = optimize.minimize(lambda x: minus_log_likelihood(x)[:2], free, jac=True, tol=1e-9).x
        free = optimize.root(lambda x: minus_log_likelihood(x)[1], free, tol=1e-15).x
        slope[kept] = minus_log_likelihood(free)[2]
    return slope


def residuals(kind, y, eta, w, strata=None):
    """Returns minus each row's weighted derivative of the loss. eta is (rows, outputs)."""
    if kind == "ordinal":
        return w.sum() * cumulative_logit(y, eta[:, 0], w)[:, None]
    if kind == "fine-gray":
        return fine_gray(y, eta[:, 0], w, strata)[:, None]
    if kind in SURVIVAL:
        return cox(y, eta[:, 0], w, kind != "breslow", strata)[1][:, None]
    if kind in ("multinomial", "grouped"):
        return w[:, None] * ((y[:, None] == np.unique(y)) - special.softmax(eta, axis=1))
    y, mu = y.reshape(len(y), -1), np.exp(np.minimum(eta, 700))
    normal = stats.norm
    formulas = {
        "huber": lambda: np.clip(y - eta, -1.2, 1.2),
        "quantile": lambda: 0.7 - special.expit((eta - y) / 0.3),
        "logit": lambda: y - special.expit(eta),
        "probit": lambda: (
            y * np.exp(normal.logpdf(eta) - normal.logcdf(eta))
            - (1 - y) * np.exp(normal.logpdf(eta) - normal.logsf(eta))
        ),
        "cloglog": lambda: y / special.exprel(np.minimum(mu, 700)) - (1 - y) * mu,
        "poisson": lambda: y - mu,
        "gamma": lambda: y / mu - 1,
        "tweedie": lambda: (y - mu) / mu**0.4,
        "negbin": lambda: (y - mu) / (1 + mu / 2),
    }
    return w[:, None] * formulas.get(kind, lambda: y - eta)()


def response_scales(y, w, intercept=True):
    """Returns the divisors that bring each response to the geometric mean of their standard deviations."""
    w = w / w.sum()
    sd = np.sqrt(w @ (y - intercept * (w @ y)) ** 2)
    return sd / np.prod(sd) ** (1 / len(sd))


def robust_moments(kind, y, w):
    """Returns the quantile of y that the family predicts, and a robust variance."""

    def quantile(values, shares, level):
        ends = [np.quantile(values, level + move, weights=shares, method="inverted_cdf") for move in (-1e-12, 1e-12)]
        return np.mean(ends)

    deviations = np.abs(y - quantile(y, w, 0.5))
    common = np.array([w[y == value].sum() for value in y])
    sd = quantile(deviations, w * (deviations > 0) * (common < max(common.max(), 0.3)), 0.5) / stats.norm.ppf(0.75)
    return quantile(y, w, 0.7 if kind == "quantile" else 0.5), sd**2


def relative(violation, slope):
    return violation / slope if violation > 1e-13 else 0.0


def norm_slope(penalty, lam, norm):
    """Returns the penalty's slope in a group's norm, where the lasso's is lam."""
    if isinstance(penalty, lp.MCP):
        return max(lam - norm / penalty.gamma, 0)
    if isinstance(penalty, lp.SCAD):
        return lam if norm <= lam else max(penalty.gamma * lam - norm, 0) / (penalty.gamma - 1)
    return lam * (1 - penalty.share) if isinstance(penalty, lp.SparseGroup) else lam


def violations(
    path, kind, X, y, l1_ratio=1.0, weights=None, offset=None, strata=None, penalty_factor=None,
    lower=-np.inf, upper=np.inf, groups=None, standardize=True, intercept=True, scale_y=None, floor=0.0,
    penalty=None,
):  # fmt: skip
    """Returns each point's worst violation of the optimality conditions, as a share of the penalty's slope.

    `floor` is the minimum slope, for a standardized column.
    """
    n, p = X.shape
    w = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    v = np.ones(p) if penalty_factor is None else np.asarray(penalty_factor, float)
    groups = np.arange(p) if groups is None or l1_ratio == 0 else np.asarray(groups)
    mean, constant = w @ X, np.ptp(X[w > 0], axis=0) == 0
    centred = intercept or kind in PROFILED
    sd = np.where(constant, 0 if centred else np.abs(mean), np.sqrt(w @ (X - mean) ** 2))
    fitted, s = (sd > 0) & (v < np.inf), np.where(standardize & (sd > 0), sd, 1)
    min_factor = v[fitted & (v > 0)].min(initial=np.inf)
    factors = np.append(np.where(fitted & (v > 0), v, min_factor), min_factor)  # The last is the intercept's.
    rms = np.sqrt(w @ (X - mean * centred) ** 2) / s
    ridge, unit = 1 - l1_ratio, 1.0
    if kind == "responses":
        unit = response_scales(y if offset is None else y - offset, w, intercept)
        y, offset = y / unit, None if offset is None else offset / unit
    if scale_y or (scale_y is None and kind in ("gaussian", "responses", *ROBUST) and 0 < l1_ratio < 1 and standardize):
        response = y.reshape(n, -1) - (0 if offset is None else offset.reshape(n, -1))
        centre, variance = w @ response, w @ (response - w @ response) ** 2
        if kind in ROBUST:
            centre, variance = robust_moments(kind, response[:, 0], w)
        ridge /= np.sqrt(np.mean(variance + (not intercept) * centre**2))
    lower, upper, found = np.broadcast_to(lower, p), np.broadcast_to(upper, p), []
    for lam, coef, constant_term in zip(path.lambdas, path.coefs, path.intercepts, strict=True):
        coef = np.atleast_2d(coef).T
        assert not coef[~fitted].any()
        assert ((lower[:, None] <= coef) & (coef <= upper[:, None])).all()
        original, coef, constant_term = coef, coef / unit, constant_term / unit
        r = residuals(kind, y, X @ coef + constant_term + (0 if offset is None else offset.reshape(n, -1)), w, strata)
        beta, descent = coef * s[:, None], (X - mean * centred).T @ r / s[:, None]
        sizes = np.abs(beta).max(axis=1)[fitted & (v > 0)]
        largest, weighted = sizes.max(initial=0), (v[fitted & (v > 0)] * sizes).max(initial=0)
        slopes = lam * (l1_ratio * factors + ridge * np.minimum(factors * largest, weighted))
        slopes = np.maximum(slopes, floor * np.append(rms, 1))
        worst = relative(np.abs(r.sum(axis=0)).max(), slopes[-1]) if intercept else 0
        for label in set(groups[fitted]):
            members = np.flatnonzero((groups == label) & fitted)
            factor = v[members[0]]
            lasso_slope = lam * factor * l1_ratio * np.sqrt((groups == label).sum())
            for outputs in [slice(None)] if kind in SHARED_NORM and l1_ratio > 0 else range(coef.shape[1]):
                b = beta[members][:, outputs].ravel()
                excess = descent[members][:, outputs].ravel() - lam * factor * ridge * b
                if isinstance(penalty, lp.SparseGroup):
                    each = penalty.share * lam * factor * l1_ratio
                    excess = np.where(b != 0, excess - each * np.sign(b), excess - np.clip(excess, -each, each))
                threshold = norm_slope(penalty, lasso_slope, np.linalg.norm(b))
                excess = (
                    excess - threshold * b / np.linalg.norm(b)
                    if b.any()
                    else excess * max(1 - threshold / (np.linalg.norm(excess) + 1e-300), 0)
                )
                values = original[members][:, outputs].ravel()
                edge_low, edge_high = (
                    np.repeat(limit[members], len(values) // len(members)) for limit in (lower, upper)
                )
                excess[((values == edge_low) & (excess < 0)) | ((values == edge_high) & (excess > 0))] = 0
                worst = max(worst, relative(np.linalg.norm(excess), slopes[members].min()))
        found.append(worst)
    return np.array(found)


def assert_optimal(path, kind, X, y, tol=1e-4, **options):
    assert path.converged.all()
    assert violations(path, kind, X, y, **options).max() <= 1.02 * tol


def close(actual, expected, share=1e-5):
    """Asserts agreement to within a share of the largest expected value."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * np.nanmax(np.abs(expected)))


def orthogonal(*slopes):
    """Returns centred, orthogonal columns of unit variance, and a y with these least-squares slopes and mean 5."""
    signs = 1.0 - 2 * (np.bitwise_count(np.arange(16)[:, None] & np.arange(1, 16)) % 2)
    X = signs[:, : len(slopes)]
    return X, 5 + X @ np.array(slopes, float) + 0.3 * signs[:, -1]


def last_points(path, count=2):
    """Returns every sixth point from the end of a converged path, because the oracle is slow."""
    assert path.converged.all()
    some = np.arange(len(path.lambdas))[::-6][:count][::-1]
    return SimpleNamespace(
        **{name: getattr(path, name)[some] for name in ("lambdas", "coefs", "intercepts", "converged")}
    )
