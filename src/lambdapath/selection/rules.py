"""The rules that choose λ: from a cross-validation curve, or by an information criterion.

To add a rule, write a function that returns a `GridIndex`, and add it to `RULES` and `RuleName`. It then works
wherever `at` is taken, on the command line too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath._support.vectors import as_numbers
from lambdapath.errors import Argument, InputError, MessagePart, PathWarning, warn
from lambdapath.families import Dispersion, Family
from lambdapath.inputs.arguments import choice
from lambdapath.results.records import CvCurve, Fit, GridIndex, Validation
from lambdapath.results.resolver import Resolver
from lambdapath.selection.metrics import Metric

# With this many columns per observation a path can nearly interpolate, which every criterion would favour. A rule
# then considers only models with few enough degrees of freedom per observation.
WIDE_RATIO = 0.9
MAX_DF_RATIO_IF_WIDE = 0.5
MIN_UNEXPLAINED = 1e-13  # a smaller share of the null deviance is rounding error


@dataclass(frozen=True)
class Rule:
    """A way to choose λ. Its `title` and `reason` fill in the sentence "The <title> chose it: <reason>".

    In the reason, {scored} stands for "cross-validated" or "held-out".
    """

    title: str
    reason: str
    choose: Callable[[Resolver, Validation | None], GridIndex]
    needs_folds: bool = True


def best_index(losses: Floats) -> GridIndex:
    """Find the smallest loss in an array of shape (gammas, lambdas), in which γ increases and λ decreases."""
    if not np.isfinite(losses).any():
        raise InputError("No λ can be selected: none has both converged and a finite score.")
    first = losses[-1, 0]
    return _first_within(losses, losses.min() + (TIE_SHARE * abs(first) if np.isfinite(first) else 0.0))


def _index_within_one_se(losses: Floats, se: Floats) -> GridIndex:
    """Apply the one-standard-error rule (Breiman, Friedman, Olshen and Stone, 1984)."""
    best = best_index(losses)
    return _first_within(losses, losses[best] + se[best])


def _first_within(losses: Floats, limit: float) -> GridIndex:
    """Find the largest λ, and then the largest γ, whose loss is within the limit."""
    within = losses <= limit
    k = int(within.any(axis=0).argmax())
    return GridIndex(int(np.flatnonzero(within[:, k])[-1]), k)


def _losses(validation: Validation | None) -> tuple[Floats, CvCurve]:
    assert validation
    curve = validation.best
    return curve.losses(Metric(validation.metric).higher_is_better), curve


def _minimum(resolver: Resolver, validation: Validation | None) -> GridIndex:
    return best_index(_losses(validation)[0])


def _one_standard_error(resolver: Resolver, validation: Validation | None) -> GridIndex:
    losses, curve = _losses(validation)
    return _index_within_one_se(losses, curve.se)


def _by_criterion(name: str, title: str) -> Rule:
    def choose(resolver: Resolver, validation: Validation | None) -> GridIndex:
        # A refit's degrees of freedom are not known, so a relaxed fit is judged and used at γ = 1.
        fit = resolver.fit
        df = resolver.df()
        return GridIndex(len(fit.gammas) - 1, _minimize_criterion(criteria(fit, df)[name], fit, df, title))

    return Rule(f"{title} rule", f"no other eligible λ on the grid has a lower {title}", choose, needs_folds=False)


RULES: dict[str, Rule] = {
    "min": Rule("minimum rule", "its {scored} score is the best on the grid", _minimum),
    "1se": Rule(
        "one-standard-error rule",
        "it is the strongest penalty that scores within one standard error of the best",
        _one_standard_error,
    ),
    "aicc": _by_criterion("aicc", "AICc"),
    "bic": _by_criterion("bic", "BIC"),
    "ebic": _by_criterion("ebic", "EBIC"),
}
TIE_SHARE = 1e-13  # Scores that differ by this share of the first λ's are equal but for rounding.
DEFAULT_RULE = "min"
RuleName: TypeAlias = Literal["min", "1se", "aicc", "bic", "ebic", "lambda_min", "lambda_1se"]


def rule_name(at: str) -> str:
    """Return a rule's key in `RULES`. "lambda_min" and "lambda_1se" are other names for "min" and "1se"."""
    return at.removeprefix("lambda_") if at in ("lambda_min", "lambda_1se") else at


def read_rule(value: Any, argument: str) -> RuleName:
    """Check an argument that names a rule, and return the rule's key in `RULES`."""
    return cast(RuleName, choice(rule_name(value) if isinstance(value, str) else value, argument, RULES))


def pool_folds(scores: Floats, weights: Floats, repeat: Ints) -> tuple[Floats, Floats]:
    """Return the weighted mean of the folds' scores and its standard error, each averaged over the repeats.

    `scores` has the shape (folds, gammas, lambdas), and `weights` has the total weight that each fold held out.
    """
    means, errors = [], []
    for in_repeat in (repeat == r for r in range(repeat.max() + 1)):
        share = (weights[in_repeat] / weights[in_repeat].sum())[:, None, None]
        means.append((share * scores[in_repeat]).sum(axis=0))
        errors.append(np.sqrt((share * (scores[in_repeat] - means[-1]) ** 2).sum(axis=0) / (in_repeat.sum() - 1)))
    return np.mean(means, axis=0), np.mean(errors, axis=0)


def select_lambda(
    lambdas: ArrayLike, mean: ArrayLike, se: ArrayLike, *, higher_is_better: bool = False
) -> tuple[float, float]:
    """Apply the minimum rule and the one-standard-error rule to any cross-validation curve.

    Parameters
    ----------
    lambdas : array_like of shape (n_lambdas,)
        The values of λ, in any order.
    mean : array_like of shape (n_lambdas,)
        The mean score at each λ. Points without a finite score are skipped.
    se : array_like of shape (n_lambdas,)
        The standard error of each mean.
    higher_is_better : bool, default False
        Whether the best score is the highest, as for AUC.

    Returns
    -------
    lambda_min : float
        The λ with the best mean. A tie goes to the largest.
    lambda_1se : float
        The largest λ whose mean is within one standard error of the best, using the standard error at the best point.

    References
    ----------
    Breiman, L., Friedman, J., Olshen, R. and Stone, C. (1984). *Classification and Regression Trees*. Wadsworth.

    Examples
    --------
    >>> import lambdapath as lp
    >>> lp.select_lambda([1.0, 0.1, 0.01], mean=[5.0, 3.2, 3.0], se=[0.4, 0.3, 0.3])
    (0.01, 0.1)
    """
    lambdas, mean, se = as_numbers(lambdas, "lambdas"), as_numbers(mean, "mean"), as_numbers(se, "se")
    if lambdas.ndim != 1 or not lambdas.shape == mean.shape == se.shape:
        raise InputError(
            f"lambdas, mean and se must be flat and equally long, not {lambdas.shape}, {mean.shape} and {se.shape}."
        )
    if not (lambdas >= 0).all() or (se < 0).any():
        raise InputError("lambdas and se cannot be negative, and lambdas cannot be NaN.")
    order = np.argsort(-lambdas)
    losses = np.where(np.isfinite(mean) & np.isfinite(se), -mean if higher_is_better else mean, np.inf)[None, order]
    best = best_index(losses)
    within = _index_within_one_se(losses, se[None, order])
    return float(lambdas[order[best.lam]]), float(lambdas[order[within.lam]])


def criteria(fit: Fit, df: Floats) -> dict[str, Floats]:
    """Compute the information criteria at each λ.

    They are AIC (Akaike, 1974), AICc (Hurvich and Tsai, 1989), BIC (Schwarz, 1978), and EBIC (Chen and Chen, 2008) with
    its γ at 1. EBIC adds to BIC twice the log of the number of models of the same size.
    """
    from scipy.special import gammaln

    n = fit.null.n_observations
    size = _n_values(fit)
    misfit = _minus_twice_log_likelihood(fit)
    aic = misfit + 2 * df
    bic = misfit + df * np.log(max(n, 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        aicc = np.where(df + 1 < size, aic + 2 * df * (df + 1) / (size - df - 1), np.inf)
    candidates = fit.selectable & _varying_columns(fit)
    p = np.count_nonzero(candidates)
    k = (fit.solution.coefs.any(axis=1) & candidates[fit.solution.columns]).sum(axis=1)
    log_n_models = gammaln(p + 1) - gammaln(k + 1) - gammaln(p - k + 1)
    return {"aic": aic, "aicc": aicc, "bic": bic, "ebic": bic + 2 * log_n_models}


def warn_about_count_weights(family: Family, what: str) -> None:
    """Warn that whole-number weights are not read as counts of rows. Only the user knows whether they should be."""
    remedy: list[MessagePart] = ["repeat each row that many times"]
    if family.name == "binomial":
        remedy.append(", or give each kind of row once, with its share of successes as y and its trials as the weight")
    warn(
        PathWarning(
            Argument("weights"), f" are whole numbers, but {what} take each row as one observation, whatever its "
            "weight. If a weight is a count of rows, ", *remedy, ". If it is not, divide the weights by their mean, "
            "which changes nothing but this warning.",
        )
    )  # fmt: skip


def _eligible(fit: Fit, df: Floats) -> Mask:
    """Mark the λ that a criterion may choose: those that converged and, on wide data, are far from interpolating."""
    if np.count_nonzero(_varying_columns(fit)) + 1 < WIDE_RATIO * fit.null.n_observations:
        return fit.solution.converged
    small = df < MAX_DF_RATIO_IF_WIDE * _n_values(fit)
    return fit.solution.converged & (small | (fit.lambdas >= fit.lambda_max))


def _minimize_criterion(values: Floats, fit: Fit, df: Floats, title: str) -> int:
    """Return the index of the eligible λ with the lowest value. A tie goes to the larger λ."""
    values = np.where(_eligible(fit, df), values, np.inf)
    if not (values < np.inf).any():
        raise InputError(
            f"{title} can choose no λ: each has failed to converge, or has too many degrees of freedom for "
            f"{fit.null.n_observations:,.0f} observations. Give larger ", Argument("lambdas"), ", or cross-validate.",
        )  # fmt: skip
    return int(values.argmin())


def _minus_twice_log_likelihood(fit: Fit) -> Floats:
    """Compute −2 log likelihood at each λ, up to a constant. An unknown dispersion is estimated at each λ."""
    family = fit.family
    unexplained = 1 - fit.solution.deviance_explained
    if family._dispersion is Dispersion.UNKNOWN:
        raise InputError(
            f"The {family.name} family has no information criteria, which need a dispersion that is 1 or that the "
            "deviance estimates. Choose λ by cross-validation."
        )
    if family._dispersion is Dispersion.FIXED:
        return fit.null.deviance * unexplained
    size = _n_values(fit)
    null_dispersion = max(fit.null.deviance / size, np.finfo(float).tiny)
    return size * (np.log(null_dispersion) + np.log(unexplained.clip(MIN_UNEXPLAINED)))


def _n_values(fit: Fit) -> float:
    """Count the observed values. Each row has one for each response, or for each class but one."""
    return fit.null.n_observations * (fit.n_outputs - fit.family._redundant_outputs)


def _varying_columns(fit: Fit) -> Mask:
    return (fit.deviations > 0) & fit.encoder.present
