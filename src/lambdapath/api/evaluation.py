"""The public functions that evaluate a way of fitting: `assess`, `stability` and `infer`.

Each checks its options here, and does its work in `evaluation/`. All need the rows in memory.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lambdapath._support import runtime
from lambdapath.api.assessment import Assessment, Stability
from lambdapath.api.fitting import read_cv_options, read_l1_ratios
from lambdapath.api.signatures import (
    ByColumns,
    ColumnValues,
    FamilyLike,
    FoldsLike,
    GroupLabels,
    Interactions,
    MatrixOrTable,
    MetricLike,
    Missing,
    Names,
    Numbers,
    PenaltyFactor,
    PenaltyLike,
    RowValues,
    SolverName,
    Standardize,
    Terms,
    checks_keywords,
    split_arguments,
)
from lambdapath.backends import backend_for
from lambdapath.backends.base import row_values
from lambdapath.backends.in_memory import MemoryTraining
from lambdapath.errors import Argument, InputError, Use
from lambdapath.evaluation import nested
from lambdapath.evaluation.censoring import read_times
from lambdapath.evaluation.inference import Estimate, Panel, estimate_effects
from lambdapath.evaluation.stability import stability_selection
from lambdapath.families import Binomial, Family
from lambdapath.inputs.arguments import number
from lambdapath.inputs.options import (
    AlgorithmOptions,
    AssessOptions,
    GridOptions,
    InferOptions,
    Options,
    StabilityOptions,
    options_of,
    read_group,
)
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import RULES, RuleName, read_rule, warn_about_count_weights
from lambdapath.training import AdaptiveLasso

if TYPE_CHECKING:
    import pandas as pd

# The options of `fit_path` that have no meaning for each function, and why.
_NO_PATH = dict.fromkeys(["init", "trace"], "it keeps no path")
NOT_FOR_STABILITY = _NO_PATH | {
    "max_features": "the bound on false selections settles how many variables a half keeps",
    "penalty": "it counts the variables or whole groups that enter a lasso's path first",
    "relax": "a refit does not change which variables enter",
}
NOT_FOR_INFER = (
    dict.fromkeys(
        [*options_of(GridOptions, AlgorithmOptions), "l1_ratio", "penalty", "scale_y", "standardize", "standardize_y"],
        "it sets its own penalties",
    )
    | dict.fromkeys(["lower", "upper"], "the refit behind an interval has no limits")
    | dict.fromkeys(["relax", "intercept"], "it always refits, with an intercept")
    | {"strata": "it has no cox family"}
)
# The fields of an `Estimate` that go into the `attrs` of infer's table.
ESTIMATE_ATTRS = (
    "controls", "fixed_effects", "left_out", "components", "unchosen", "combined", "base", "rows", "dropped",
    "clusters", "bias",
)  # fmt: skip


def _needs_inner_folds(at: Any, l1_ratios: list[float]) -> bool:
    return len(l1_ratios) > 1 or (isinstance(at, str) and RULES[read_rule(at, "at")].needs_folds)


def _not_for_assess(keywords: dict[str, Any]) -> dict[str, str]:
    """Return the options that `assess` refuses. Without inner folds, `folds` is probably a mistake for `outer`."""
    at = keywords.get("at", AssessOptions.at)
    if _needs_inner_folds(at, read_l1_ratios(keywords.get("l1_ratio", 1.0))):
        return _NO_PATH
    for_search = ["folds", "holdout", "repeats", "metric", "stop_early"]
    return _NO_PATH | dict.fromkeys(for_search, f"{at!r} needs no inner folds, only outer ones")


@checks_keywords(_not_for_assess)
def assess(
    X: MatrixOrTable,
    y: RowValues,
    *,
    outer: FoldsLike | None = None,
    at: float | RuleName = "min",
    gamma: float | None = None,
    times: Numbers | None = None,
    subjects: RowValues | None = None,
    by: ByColumns | None = None,
    folds: FoldsLike = 10,
    holdout: float | RowValues | None = None,
    forward: RowValues | None = None,
    fold_groups: RowValues | None = None,
    repeats: int = 1,
    metric: MetricLike | None = None,
    seed: int | None = 0,
    stop_early: bool | None = None,
    family: FamilyLike = "gaussian",
    l1_ratio: Numbers = 1.0,
    penalty: PenaltyLike = "l1",
    standardize: Standardize = True,
    scale_y: bool | None = None,
    standardize_y: bool = True,
    intercept: bool = True,
    relax: bool = False,
    lambdas: Numbers | None = None,
    n_lambdas: int = 100,
    lambda_min_ratio: float | None = None,
    max_features: int | None = None,
    weights: RowValues | None = None,
    offset: RowValues | None = None,
    exposure: RowValues | None = None,
    strata: RowValues | None = None,
    penalty_factor: PenaltyFactor | None = None,
    lower: ColumnValues | None = None,
    upper: ColumnValues | None = None,
    groups: GroupLabels | None = None,
    covariates: MatrixOrTable | None = None,
    missing: Missing = "error",
    categorical: Names | None = None,
    terms: Terms | None = None,
    interactions: Interactions | None = None,
    feature_names: Iterable[str] | None = None,
    tol: float = 1e-4,
    max_iter: int | None = None,
    solver: SolverName = "auto",
    step: float | None = None,
    warm_start: bool = True,
    n_threads: int | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> Assessment:
    """Estimate how well the model that `cv_path` chooses will predict, by nested cross-validation.

    The best score on a cross-validation curve is optimistic, because λ was chosen to make it so. Here the whole search
    is repeated within each outer fold, and its choice is scored on the rows that the fold held out.

    Parameters
    ----------
    X : array_like, sparse matrix or table of shape (n_rows, n_variables)
        The predictors, as for `fit_path`, in memory.
    y : array_like, str or tuple of str
        The response, as for `fit_path`.
    outer : int, array_like, str, splitter or list of (train, test), optional
        The outer folds, in any form that `folds` takes. By default they keep apart the same rows as `folds` and
        `fold_groups` do: there is one for each label, or for each of the splitter's splits, or else there are five. It
        is required if `folds` is a fixed list of splits, or if `holdout` marks the rows. With `forward`, a number of
        outer folds are periods too.
    at : float or {"min", "1se", "aicc", "bic", "ebic"}, default "min"
        The rule that chooses λ within each outer fold, or a fixed λ. A criterion or a fixed λ needs no inner folds, so
        with one `l1_ratio` it does not go with `folds`, `holdout`, `repeats`, `metric` or `stop_early`.
    gamma : float, optional
        For a relaxed fit, the blend to use in place of the one that the rule chooses.
    times : float or array_like, optional
        For Cox and Fine-Gray, the times at which to compute the Brier score, the AUC and the calibration.
    subjects : array_like or str, optional
        The subject of each (start, stop) row, which `times` requires. Each subject must have only one row.
    by : str, list of str, dict or table, optional
        Columns in whose levels to compare the observed and the held-out predicted values, for `Assessment.by`. A named
        column keeps its use, as a predictor or otherwise. A dict or a table gives values that X does not hold.
    folds, holdout, forward, fold_groups, repeats, metric, seed, stop_early, l1_ratio, relax
        The search within each outer fold, as for `cv_path`.
    family, penalty, standardize, scale_y, standardize_y, intercept
        The objective, as for `fit_path`.
    lambdas, n_lambdas, lambda_min_ratio, max_features
        The grid of λ, as for `fit_path`.
    weights, offset, exposure, strata
        Values for each row, as for `fit_path`.
    penalty_factor, lower, upper, groups
        Values for each column, as for `fit_path`.
    covariates, missing, categorical, terms, interactions, feature_names
        What stands beside X, and how both are encoded, as for `fit_path`.
    tol, max_iter, solver, step, warm_start
        How each λ is solved, as for `fit_path`.
    n_threads, progress
        The number of threads, and whether to show a progress bar, as for `fit_path`.
    device : str, optional
        This function runs on the CPU only. "cpu" copies an X that is on a GPU to the host.

    Returns
    -------
    Assessment
        Every metric of the family with its standard error, the held-out predictions and their calibration, and what
        each outer fold chose.

    Notes
    -----
    The scores describe the procedure, and not one set of coefficients. Each outer model has fewer rows than the final
    one, so they are slightly pessimistic. The folds share training rows, so the standard errors tend to be too small.

    References
    ----------
    Varma, S. and Simon, R. (2006). Bias in error estimation when using cross-validation for model selection.
    *BMC Bioinformatics*, 7, 91.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> assessment = lp.assess(patients, "target")
    >>> assessment.scores.loc["rmse", ["score", "null"]].round().tolist()
    [55.0, 77.0]
    """
    X, y, given = split_arguments(locals())
    backend_for(X, device).require_in_memory("assess")
    assess_options = read_group(AssessOptions, given)
    options, fold_options, l1_ratios = read_cv_options(given)
    brier_times = read_times(assess_options.times, assess_options.subjects, options.family)
    rule_or_lambda = read_rule(at, "at") if isinstance(at, str) else number(at, "at", closed=True)
    if assess_options.gamma is not None and assess_options.gamma < 1 and not options.objective.relax:
        raise InputError(Argument("gamma"), " blends a relaxed fit, so fit with ", Use(relax=True), ".")
    assess_options = nested.with_default_outer_folds(assess_options, fold_options)
    outer_plan, inner_plan = nested.read_fold_plans(assess_options, fold_options, _needs_inner_folds(at, l1_ratios))
    scoring = Metric.for_search(fold_options.metric, options.family)
    procedure = nested.FittingProcedure(
        options, l1_ratios, scoring, inner_plan, fold_options.stop_early, rule_or_lambda, assess_options.gamma
    )
    with runtime.running(options.machine.n_threads, options.machine.progress):
        return Assessment(nested.assess(X, y, procedure, outer_plan, fold_options, assess_options, brier_times))


@checks_keywords(NOT_FOR_STABILITY)
def stability(
    X: MatrixOrTable,
    y: RowValues,
    *,
    false_selections: float = 1.0,
    pairs: int = 50,
    fold_groups: RowValues | None = None,
    seed: int | None = 0,
    family: FamilyLike = "gaussian",
    l1_ratio: float = 1.0,
    standardize: Standardize = True,
    scale_y: bool | None = None,
    standardize_y: bool = True,
    intercept: bool = True,
    lambdas: Numbers | None = None,
    n_lambdas: int = 100,
    lambda_min_ratio: float | None = None,
    weights: RowValues | None = None,
    offset: RowValues | None = None,
    exposure: RowValues | None = None,
    strata: RowValues | None = None,
    penalty_factor: PenaltyFactor | None = None,
    lower: ColumnValues | None = None,
    upper: ColumnValues | None = None,
    groups: GroupLabels | None = None,
    covariates: MatrixOrTable | None = None,
    missing: Missing = "error",
    categorical: Names | None = None,
    terms: Terms | None = None,
    interactions: Interactions | None = None,
    feature_names: Iterable[str] | None = None,
    tol: float = 1e-4,
    max_iter: int | None = None,
    solver: SolverName = "auto",
    step: float | None = None,
    warm_start: bool = True,
    n_threads: int | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> Stability:
    """Find the variables that other data would select too, by stability selection.

    The rows are split into two halves, many times. Each half keeps the first q variables to enter its path, and those
    that at least 75% of the halves keep are selected. Of p variables, the expected number of false selections is then
    at most 2q² / p. A factor, a term, an interaction or a group counts as one variable.

    Parameters
    ----------
    X : array_like, sparse matrix or table of shape (n_rows, n_variables)
        The predictors, as for `fit_path`, in memory.
    y : array_like, str or tuple of str
        The response, as for `fit_path`.
    false_selections : float, default 1.0
        The bound on the expected number of false selections. q is the largest number that keeps within it.
    pairs : int, default 50
        How many times to split the rows. Each split gives two halves, which are stratified as `cv_path`'s folds are.
    fold_groups : array_like or str, optional
        A label for each row, such as its subject. Rows that share a label go to the same half.
    seed : int or None, default 0
        The seed of the splits. None gives new splits on each run.
    family, l1_ratio, standardize, scale_y, standardize_y, intercept
        The objective, as for `fit_path`.
    lambdas, n_lambdas, lambda_min_ratio
        The grid of λ, as for `fit_path`.
    weights, offset, exposure, strata
        Values for each row, as for `fit_path`.
    penalty_factor, lower, upper, groups
        Values for each column, as for `fit_path`.
    covariates, missing, categorical, terms, interactions, feature_names
        What stands beside X, and how both are encoded, as for `fit_path`.
    tol, max_iter, solver, step, warm_start
        How each λ is solved, as for `fit_path`.
    n_threads, progress
        The number of threads, and whether to show a progress bar, as for `fit_path`.
    device : str, optional
        This function runs on the CPU only. "cpu" copies an X that is on a GPU to the host.

    Returns
    -------
    Stability
        Each variable's selection frequency, the selected variables, and the bound.

    Notes
    -----
    The method is cautious, so a variable that it leaves out may still have an effect: correlated variables compete for
    the same q places. Ridge selects nothing, so `l1_ratio` must be above 0.

    References
    ----------
    Meinshausen, N. and Bühlmann, P. (2010). Stability selection. *JRSS B*, 72(4), 417–473.

    Shah, R. D. and Samworth, R. J. (2013). Variable selection with error control: another look at stability selection.
    *JRSS B*, 75(1), 55–80.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> sorted(lp.stability(patients, "target", pairs=10).selected)
    ['bmi', 's5']
    """
    X, y, given = split_arguments(locals())
    backend_for(X, device).require_in_memory("stability")
    options = Options.read(given)
    stability_options = read_group(StabilityOptions, given)
    _refuse_found_pairs(options, "stability", "its bound needs the same candidates in every half")
    if options.objective.l1_ratio == 0:
        raise InputError("stability needs ", Argument("l1_ratio"), " above 0: ridge keeps every column.")
    with runtime.running(options.machine.n_threads, options.machine.progress):
        values = row_values(y, options) | {"fold_groups": stability_options.fold_groups}
        training = MemoryTraining.read(X, values, options)
        training.check_memory(options)
        return Stability(stability_selection(training, options, stability_options))


@checks_keywords(NOT_FOR_INFER)
def infer(
    X: MatrixOrTable,
    y: RowValues,
    *,
    on: Names | None = None,
    cluster: RowValues | None = None,
    absorb: RowValues | None = None,
    level: float = 0.95,
    family: Literal["gaussian", "binomial", "poisson"] | Binomial = "gaussian",
    weights: RowValues | None = None,
    offset: RowValues | None = None,
    exposure: RowValues | None = None,
    penalty_factor: ColumnValues | None = None,
    groups: GroupLabels | None = None,
    covariates: MatrixOrTable | None = None,
    missing: Missing = "error",
    categorical: Names | None = None,
    terms: Terms | None = None,
    interactions: Interactions | None = None,
    feature_names: Iterable[str] | None = None,
    tol: float = 1e-4,
    max_iter: int | None = None,
    n_threads: int | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> "pd.DataFrame":
    """Estimate the effects of variables that you name in advance, with confidence intervals.

    All other variables are possible controls, and double selection chooses among them. One lasso finds those that
    predict y, and another those that predict the target. y is then fitted on the target and both sets, without a
    penalty. Standard errors are robust (HC3, or CR3 with clusters).

    The intervals do not hold for a variable that you name because a fit to the same rows selected it, and they are not
    corrected for how many you name.

    Parameters
    ----------
    X : array_like, sparse matrix or table of shape (n_rows, n_variables)
        The targets and the possible controls, as for `fit_path`, in memory.
    y : array_like or str
        One response, as for `fit_path`.
    on : str, int or list, default None
        The targets, by name or, for an array, by position. It must be given. A factor gives a row for each level
        against its base level, steps give one for each jump, and a smooth gives its overall slope. "a:b" names an
        interaction.
    cluster : str, array_like or list of two, optional
        One or two sets of labels. Rows that share a label may be dependent. A column that is named here is also a
        possible control, as a fixed effect, which `penalty_factor={name: np.inf}` prevents.
    absorb : str, array_like or list, optional
        Factors whose fixed effects are always controls. They are projected out, so thousands of levels cost little.
    level : float, default 0.95
        The confidence level of the intervals.
    family : {"gaussian", "binomial", "poisson"} or Binomial, default "gaussian"
        The distribution of y.
    penalty_factor : array_like or dict, optional
        0 forces a control into the model, and `inf` leaves it out.
    weights, offset, exposure
        Values for each row, as for `fit_path`.
    covariates : table or array_like, optional
        Columns beside X, as for `fit_path`. They are always controls, unless `penalty_factor` names them.
    groups, missing, categorical, terms, interactions, feature_names
        How X is encoded, as for `fit_path`. A chosen control brings the rest of its group or term. Rows in which a
        numeric target or a chosen control was imputed are left out.
    tol, max_iter
        The accuracy of the lasso fits, as for `fit_path`.
    n_threads, progress
        The number of threads, and whether to show a progress bar, as for `fit_path`.
    device : str, optional
        This function runs on the CPU only. "cpu" copies an X that is on a GPU to the host.

    Returns
    -------
    pandas.DataFrame
        A row for each target column, with its `estimate`, `se`, interval (`low`, `high`) and `p_value`. A log or logit
        link adds `ratio`, `ratio_low` and `ratio_high`.

    Notes
    -----
    The table's `attrs` hold the confidence `level`, the name of the `ratio`, and these dicts, keyed by row:

    - `controls`: the controls that were chosen, and `left_out`: the factors that could not be used, with the reason;
    - `fixed_effects`: the factors within whose levels the effect is estimated;
    - `components`: how many principal components are controls too;
    - `unchosen`: how many columns were not chosen, and `combined`: whether a combination of them is one more control;
    - `base`: the level that a factor's level is compared with;
    - `rows`: how many rows were used, and `dropped`: how many were left out for a missing value;
    - `clusters`: the numbers of clusters, and `freedom`: the degrees of freedom of the t distribution;
    - `bias`: the first-order bias that was subtracted from a binomial estimate.

    References
    ----------
    Belloni, A., Chernozhukov, V. and Hansen, C. (2014). Inference on treatment effects after selection among
    high-dimensional controls. *Review of Economic Studies*, 81(2), 608–650.

    Belloni, A., Chernozhukov, V. and Wei, Y. (2016). Post-selection inference for generalized linear models with many
    controls. *Journal of Business & Economic Statistics*, 34(4), 606–619.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> lp.infer(patients, "target", on="bmi").loc["bmi", ["estimate", "low", "high"]].round(1).tolist()
    [5.6, 4.1, 7.1]
    """
    X, y, given = split_arguments(locals())
    backend_for(X, device).require_in_memory("infer")
    options = Options.read(given)
    _refuse_found_pairs(options, "infer", "its intervals do not allow for that search")
    infer_options = read_group(InferOptions, given)
    if not options.family._supports_inference:
        raise InputError(f"infer is for the gaussian, binomial and poisson families, not {options.family.name}.")
    factor = options.per_column.penalty_factor
    if callable(factor) or isinstance(factor, AdaptiveLasso):
        reason = " that are learned from y would void the intervals. Give numbers, such as 0 to force a control in."
        raise InputError("Values of ", Argument("penalty_factor"), reason)
    panel, options = Panel.read(X, infer_options, options)
    with runtime.running(options.machine.n_threads, options.machine.progress):
        training = MemoryTraining.read(X, row_values(y, options) | panel.clusters | panel.absorbed, options)
        if (width := training.dataset.outcome.y.shape[1]) > 1:
            raise InputError(Argument("y"), f" has {width} columns, and infer takes one at a time.")
        training.check_memory(options)
        if training.dataset.has_integer_weights(training.rows) and training.weight_unit() > 1:
            warn_about_count_weights(options.family, "the intervals")
        estimates = estimate_effects(training, infer_options.on, panel, options)
        return _interval_table(estimates, infer_options.level, options.family)


def _refuse_found_pairs(options: Options, function: str, reason: str) -> None:
    if options.encoding.finds_pairs:
        raise InputError(f"{function} does not take ", Use(interactions="auto"), f": {reason}. Name the pairs instead.")


def _interval_table(estimates: list[Estimate], level: float, family: Family) -> "pd.DataFrame":
    import pandas as pd
    from scipy.special import stdtr, stdtrit

    value, se, df = np.array([(estimate.value, estimate.se, estimate.df) for estimate in estimates]).T
    half_width = -stdtrit(df, (1 - level) / 2) * se
    table = pd.DataFrame(
        {"estimate": value, "se": se, "low": value - half_width, "high": value + half_width},
        pd.Index([estimate.feature for estimate in estimates], name="feature"),
    )
    table["p_value"] = np.where(value == 0, 1.0, 2 * stdtr(df, -np.abs(value / se)))
    if family._ratio_name:
        table[["ratio", "ratio_low", "ratio_high"]] = np.exp(table[["estimate", "low", "high"]].to_numpy())
    table.attrs = {"level": level, "ratio": family._ratio_name}
    for name in ESTIMATE_ATTRS:
        table.attrs[name] = {estimate.feature: getattr(estimate, name) for estimate in estimates}
    table.attrs["freedom"] = {estimate.feature: estimate.df for estimate in estimates}
    return table
