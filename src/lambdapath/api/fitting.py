"""The public functions that fit paths (`fit_path`, `cv_path` and `compare_starts`), and `load`.

Each checks its options, asks a backend to read the data, and hands the work to `selection/search.py`.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.files import FileName
from lambdapath._support.types import Floats
from lambdapath.api.path import CrossValidation, Path
from lambdapath.api.signatures import (
    AxesLike,
    ColumnValues,
    FamilyLike,
    FoldsLike,
    GroupLabels,
    InitialCoefs,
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
from lambdapath.errors import Argument, InputError, InputTypeError
from lambdapath.families import Family
from lambdapath.inputs.arguments import as_l1_ratio
from lambdapath.inputs.options import FoldOptions, Options, read_group
from lambdapath.presentation.formatting import encodable
from lambdapath.problem.solution import Solution, StopReason
from lambdapath.results.records import Fit
from lambdapath.results.resolver import Resolver, warn_if_unconverged
from lambdapath.results.saved import read_model
from lambdapath.selection.folded import FoldedData
from lambdapath.selection.folds import is_marked
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import RuleName, read_rule
from lambdapath.selection.search import Search, cross_validate, fit_all_rows
from lambdapath.training import TrainingProblem

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

NOT_FOR_COMPARE_STARTS = {
    "warm_start": "it tries both kinds of start",
    "penalty": "it compares starts for the lasso, the group lasso and the elastic net",
    "relax": "it times only the penalized fits",
    "trace": "keeping the iterates would distort the times",
}


@checks_keywords()
def fit_path(
    X: MatrixOrTable,
    y: RowValues,
    *,
    family: FamilyLike = "gaussian",
    l1_ratio: float = 1.0,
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
    init: InitialCoefs | None = None,
    trace: bool = False,
    n_threads: int | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> Path:
    """Fit a lasso, ridge or elastic-net model for a whole sequence of penalty strengths λ.

    With row weights u that sum to 1, and the linear predictor η = offset + b0 + X b, each λ minimizes

        Σ_i u_i d(y_i, η_i) / 2  +  λ Σ_j v_j [α |s_j b_j| + (1 − α) (s_j b_j)² / 2]

    where d is the family's unit deviance, α is `l1_ratio`, v is `penalty_factor`, and s_j is the standard deviation of
    column j. The path runs from large λ to small, and each solution starts from the one before. Every solution is
    checked against the optimality (KKT) conditions on all columns. To choose λ as well, use `cv_path`.

    Parameters
    ----------
    X : array_like, sparse matrix or table of shape (n_rows, n_variables)
        The predictors: a NumPy array or memory map, a SciPy sparse matrix, a pandas, Polars or Arrow table, a Dask
        array or frame, or a CuPy or PyTorch array. A table's text, boolean and categorical columns are factors. Every
        column that no other argument names is a predictor. The result refers to X without copying it, so do not change
        X while you still need a λ off the grid.
    y : array_like, str or tuple of str
        The response, or the names of the columns of X that hold it. Class labels may be of any type. The Gaussian
        family takes a column for each of several responses, and Cox takes (time, event) or (start, stop, event).
        Fine-Gray takes (time, status).
    family : str or Family, default "gaussian"
        The distribution of y: "gaussian", "binomial", "multinomial", "ordinal", "poisson", "gamma" or "cox"; a family
        with parameters, such as `Binomial("probit")`, `Tweedie(1.5)` or `FineGray(cause=2)`; or your own `Family`.
    l1_ratio : float, default 1.0
        The elastic-net mixing parameter α, from 0 (ridge) to 1 (the lasso). glmnet calls it `alpha`.
    penalty : MCP, SCAD, SparseGroup or str, default "l1"
        What replaces the lasso term. `MCP` and `SCAD` do not shrink large coefficients, and each fit is then a
        stationary point. `SparseGroup` selects both groups and their members. "mcp", "scad" and "sparse_group" have
        the default settings.
    standardize : bool or "numbers", default True
        Whether to penalize each coefficient per standard deviation of its column, so that units do not matter.
        "numbers" standardizes numeric columns but gives every indicator the scale ½, so that a rare level needs more
        evidence than a common one. Coefficients are always reported in the columns' original units.
    scale_y : bool, optional
        For the Gaussian family, whether to divide the ridge term by the standard deviation of y, which frees an elastic
        net from y's units. By default it is done when 0 < `l1_ratio` < 1 and the columns are standardized. True gives
        glmnet's objective, and False gives scikit-learn's. Huber and quantile fits use a robust standard deviation.
    standardize_y : bool, default True
        Whether to scale several responses to the same standard deviation, so that none is ignored because of its
        units. Coefficients and predictions are in the original units either way.
    intercept : bool, default True
        Whether to fit an intercept. It is never penalized.
    relax : bool, default False
        Whether to also refit each λ's active columns without a penalty (the relaxed lasso). The result's methods then
        take `gamma`, which blends the penalized fit (1) with the refit (0).
    lambdas : float or array_like, optional
        The values of λ to solve, in place of the automatic grid. They may come in any order and may include 0. They are
        returned in decreasing order, without repeats.
    n_lambdas : int, default 100
        The length of the automatic grid, which is evenly spaced in log λ. It starts at the smallest λ for which every
        penalized coefficient is zero. A path that can fit the data perfectly ends early, at 99.9% of the deviance.
    lambda_min_ratio : float, optional
        The last λ of the automatic grid, as a fraction of the first. The default is 1e-4, or 1e-2 if there are more
        columns than rows. It is lower for an elastic net whose ridge term would otherwise still shrink much.
    max_features : int, optional
        End the path before the first λ at which more than this many columns have nonzero coefficients.
    weights : array_like or str, optional
        A nonnegative weight for each row, or the name of a column. Only their ratios affect the coefficients. For a
        binomial y of proportions, give the numbers of trials.
    offset : array_like or str, optional
        A known value for each row that is added to the linear predictor. Prediction then needs it too.
    exposure : array_like or str, optional
        For a family with a log link, each row's exposure, such as its time at risk. The model is fitted to y / exposure
        with the weights multiplied by the exposure, and predictions are multiplied back.
    strata : array_like or str, optional
        For Cox and Fine-Gray, a label for each row. Each stratum has a separate baseline hazard.
    penalty_factor : array_like, dict, AdaptiveLasso or callable, optional
        A multiplier of each column's penalty: 0 leaves the column unpenalized, and `inf` leaves it out. The default is
        1, and unlike glmnet's the values are not rescaled. A dict gives them by name, where a variable's name covers
        all of its columns. A function of `(X, y)` is called on the training rows of each fit, so screening that is done
        there does not leak into cross-validation.
    lower : float, array_like or dict, optional
        Lower bounds on the coefficients, each 0 or less. `lower=0` gives nonnegative coefficients. A column that shares
        its penalty with others, as in a group, cannot have bounds.
    upper : float, array_like or dict, optional
        Upper bounds on the coefficients, each 0 or more.
    groups : array_like, dict or "factors", optional
        A group label for each column, for the group lasso: the columns of a group enter the model together, and are
        penalized by √(group size) times their norm. "factors" makes a group of each factor's levels.
    covariates : table or array_like of shape (n_rows, n_covariates), optional
        Columns to put before X's, such as age and sex beside a wide matrix, which is not copied. They are coded as a
        table's are, and are unpenalized unless `penalty_factor` names or lists them. y and the other values for each
        row may be its columns. If X is `Genotypes` and this table has a column or an index `IID`, people are matched
        by that and any `FID`, and those who are not in both are left out. Prediction needs the covariates too.
    missing : {"error", "drop", "impute", "indicate"}, default "error"
        What to do with missing values. "drop" leaves their rows out, and predicts NaN for such rows. "impute" fills a
        number with its training mean, and gives a factor the level "(missing)". "indicate" imputes, and also adds an
        indicator column for each numeric variable that has missing values.
    categorical : str or list, optional
        Columns to treat as factors although they hold numbers, by name or, for an array, by position. It also admits a
        text column that would be refused as a likely mistake, such as an identifier.
    terms : dict, "steps" or "smooth", optional
        Nonlinear effects, as in `{"age": Steps(10), "year": "line", "*": "smooth"}`. Each value is a `Steps`, a
        `Smooth`, "steps", "smooth" or "line". The key "*" stands for every other numeric variable with more than two
        values, and `terms="steps"` is short for `{"*": "steps"}`.
    interactions : list of pairs, "auto" or "all", optional
        The pairs of variables that may interact, as in `[("age", "sex")]`. Their products are penalized more than the
        main effects, so an additive model is preferred where it fits as well. With "auto", each fit finds the pairs
        that its additive model most lacks, from its own rows, and finds none if there is no evidence for any. To add
        those to pairs that you know, list "auto" among them.
    feature_names : list of str, optional
        Names for the columns of an array or a sparse matrix. The default names are "x0", "x1" and so on.
    tol : float, default 1e-4
        The largest accepted violation of the optimality conditions, relative to the slope of each column's penalty. For
        the lasso, 1e-4 means that the fit is the exact optimum for penalties that are off by 0.01% at most.
    max_iter : int, optional
        The maximum number of iterations for one λ. The default is 200, or 100,000 for the textbook solvers.
    solver : {"auto", "coordinate_descent", "proximal_gradient"}, default "auto"
        "auto" is the fast proximal Newton solver. The other two are slow textbook methods, for studying how the
        iterations converge.
    step : float, optional
        The step size of the proximal gradient solver. By default a safe one is found.
    warm_start : bool, default True
        Whether each λ starts from the solution at the one before. If not, each starts from `init` or from the null
        model. The start changes the time taken, and not the solution.
    init : array_like or dict, optional
        The coefficients from which the first λ starts, in the columns' original units.
    trace : bool, default False
        Whether to keep every iterate of every λ, in `Path.trace`.
    n_threads : int, optional
        The number of threads. By default, the number of cores that this process may use, within a container's quota
        and `OMP_NUM_THREADS`.
    device : str, optional
        "cuda" or "cuda:1" to fit on a GPU, through CuPy or PyTorch, or "cpu". By default the fit runs where X is.
    progress : bool, optional
        Whether to show a progress bar. By default one appears in a terminal or a notebook after a second.

    Returns
    -------
    Path
        The solution at each λ, with methods to predict, explain, plot and save it.

    Raises
    ------
    NoOptimumError
        If the objective has no finite optimum, as when y has only one class.
    TooLargeError
        If the fit would need more memory than there is.

    Warns
    -----
    ConvergenceWarning
        If some λ did not reach `tol`. The path is kept, and `Path.converged` marks those points.

    References
    ----------
    Tibshirani, R. (1996). Regression shrinkage and selection via the lasso. *JRSS B*, 58(1), 267–288.

    Zou, H. and Hastie, T. (2005). Regularization and variable selection via the elastic net. *JRSS B*, 67(2), 301–320.

    Yuan, M. and Lin, Y. (2006). Model selection and estimation in regression with grouped variables. *JRSS B*, 68(1),
    49–67.

    Meinshausen, N. (2007). Relaxed lasso. *Computational Statistics & Data Analysis*, 52(1), 374–393.

    Friedman, J., Hastie, T. and Tibshirani, R. (2010). Regularization paths for generalized linear models via
    coordinate descent. *Journal of Statistical Software*, 33(1), 1–22.

    Examples
    --------
    These columns are orthogonal, with least-squares slopes 3, −2 and 1. The lasso moves each slope towards zero by λ.

    >>> import lambdapath as lp
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> path = lp.fit_path(X, [2, 4, -6, 0])
    >>> path.lambda_max
    3.0
    >>> path.coef(1.5).round(3).tolist()
    [1.5, -0.5, 0.0]

    With a table, name the response. Here are the first three variables to enter:

    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> lp.fit_path(patients, "target").events()["feature"][:3].tolist()
    ['bmi', 's5', 'bp']
    """
    X, y, given = split_arguments(locals())
    options = Options.read(given)
    with runtime.running(options.machine.n_threads, options.machine.progress):
        training = backend_for(X, options.machine.device).training(X, y, options)
        resolver = fit_all_rows(training, options)
        training.release()
    warn_if_unconverged({"": resolver.fit})
    return Path(resolver)


@checks_keywords()
def cv_path(
    X: MatrixOrTable,
    y: RowValues,
    *,
    folds: FoldsLike = 10,
    holdout: float | RowValues | None = None,
    forward: RowValues | None = None,
    fold_groups: RowValues | None = None,
    repeats: int = 1,
    metric: MetricLike | None = None,
    seed: int | None = 0,
    stop_early: bool | None = None,
    at: RuleName = "min",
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
    init: InitialCoefs | None = None,
    trace: bool = False,
    n_threads: int | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> CrossValidation:
    """Fit a path, and choose λ by cross-validation.

    The path is fitted on all rows, and then on each fold's training rows with the same grid. A fold learns its levels,
    knots, scales and imputed values from its training rows alone, so nothing leaks from the rows that score it. If the
    score is still improving at the end of an automatic grid, the grid is extended. A search among large models ends
    early once the score has clearly turned.

    Parameters
    ----------
    X : array_like, sparse matrix or table of shape (n_rows, n_variables)
        The predictors, as for `fit_path`.
    y : array_like, str or tuple of str
        The response, as for `fit_path`.
    folds : int, array_like, str, splitter or list of (train, test), default 10
        The number of folds; or a fold label for each row, or the name of their column; or a scikit-learn splitter; or
        the row numbers of each split. With a number, the rows are shuffled and stratified: by class, by event, or by
        y > 0 for a log link. The shuffle follows the rows' positions, or the sorted labels of `fold_groups`, so
        reordering the rows or renaming the groups can change the folds.
    holdout : float, array_like or str, optional
        One split in place of folds, for data with so many rows that one is enough: the share of rows to hold out, a
        boolean for each row, or the name of their column. A share is drawn as folds are. The standard errors then come
        from the held-out rows' losses or, for a metric such as "auc" that has no loss for each row, from ten random
        parts of those rows. The model is still fitted on all rows.
    forward : array_like or str, optional
        A time for each row, or the name of their column, for a model that is to forecast. The rows are cut in order of
        time into `folds` + 1 blocks, with equal times together, and each fold trains on all the rows before its block.
        With a share as `holdout`, the latest rows are held out. A named column of dates is no predictor, but one of
        numbers, such as years, remains one.
    fold_groups : array_like or str, optional
        A label for each row, such as its subject. Rows that share a label are held out together.
    repeats : int, default 1
        How many times to shuffle the rows into folds. The curves and their standard errors are averaged.
    metric : str or callable, optional
        The score on held-out rows. The default is "deviance", which is the mean squared error for the Gaussian. But it
        is "mae" for Huber, "pinball" for a quantile, and "log_loss" where θ or the Tweedie power is estimated. Most
        families also take "mse", "rmse", "mae", "r2" and "gini". Classes take "error_rate" and "brier", two classes
        "auc" and "average_precision", and ordered ones "rps". Survival and ordinal models take "c_index". A function of
        `(y, prediction, weights)` must return a number for which lower is better.
    seed : int or None, default 0
        The seed of the shuffle, so that every run has the same folds. None gives new folds on each run.
    stop_early : bool, optional
        Whether to end the search once its last five λ are each worse than the best by more than two standard errors of
        their paired differences. By default that is done on an automatic grid, once over 500 coefficients are nonzero.
        True stops a search of any size on any grid, and False never stops. A smaller λ can still be asked for.
    at : {"min", "1se", "aicc", "bic", "ebic"}, default "min"
        The rule that chooses λ when a method of the result is not given `at`. "min" takes the best mean score, and
        suits prediction. "1se" takes the largest λ within one standard error of that score, for a smaller model. The
        others minimize an information criterion on all rows.
    l1_ratio : float or list of float, default 1.0
        The elastic-net mixing parameter, from 0 (ridge) to 1 (the lasso). A list is searched on the same folds, and
        the result describes the best value.
    relax : bool, default False
        Whether to also search the relaxed lasso's `gamma`, over 0, 0.25, 0.5, 0.75 and 1.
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
    tol, max_iter, solver, step, warm_start, init, trace
        How each λ is solved, as for `fit_path`.
    n_threads, device, progress
        Where the fit runs, and whether it shows its progress, as for `fit_path`.

    Returns
    -------
    CrossValidation
        The path on all rows, with its cross-validation curve and the chosen λ.

    Notes
    -----
    `max_features`, `init` and `trace` apply only to the path on all rows. A λ that did not converge, there or in any
    fold, is never chosen. The best score on the curve is optimistic, because λ was chosen to make it so: `assess`
    gives an honest estimate.

    References
    ----------
    Stone, M. (1974). Cross-validatory choice and assessment of statistical predictions. *JRSS B*, 36(2), 111–147.

    Breiman, L., Friedman, J., Olshen, R. and Stone, C. (1984). *Classification and Regression Trees*. Wadsworth. It
    introduced the one-standard-error rule.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> cv = lp.cv_path(patients, "target")
    >>> cv.lambda_1se > cv.lambda_min
    True
    >>> [name for name, coef in zip(cv.feature_names, cv.coef("1se")) if coef]
    ['bmi', 'bp', 's3', 's5']
    >>> cv.predict(patients[:3]).round().tolist()
    [206.0, 69.0, 176.0]
    """
    X, y, given = split_arguments(locals())
    rule = read_rule(at, "at")
    options, fold_options, l1_ratios = read_cv_options(given)
    scoring = read_metric(fold_options, options.family)
    with runtime.running(options.machine.n_threads, options.machine.progress):
        folded = backend_for(X, options.machine.device).folded(X, y, options, fold_options, scoring, len(l1_ratios))
        result, fits = search_folds(folded, options, l1_ratios, scoring, fold_options.stop_early, rule)[:2]
    warn_if_unconverged(fits)
    return with_rule_applied(result)


def search_folds(
    folded: FoldedData, options: Options, l1_ratios: list[float], metric: Metric, stop_early: bool | None, rule: str
) -> tuple[CrossValidation, dict[str, Fit], Search]:
    """Run `cross_validate`. Return its result, every path for `warn_if_unconverged`, and the best search."""
    search, validation, fits = cross_validate(folded, options, l1_ratios, metric, stop_early, rule)
    resolver = search.completed()
    folded.release()
    return CrossValidation(resolver, validation, search.folds, folded), fits, search


def with_rule_applied(result: CrossValidation) -> CrossValidation:
    """Apply the result's rule now, so that a criterion fails early and its degrees of freedom are saved."""
    result._rule_index(result.at)
    return result


def read_metric(fold_options: FoldOptions, family: Family) -> Metric:
    """Check `metric`, and refuse a seed that would have nothing to shuffle."""
    metric = Metric.for_search(fold_options.metric, family)
    fixed_by = "holdout" if is_marked(fold_options.holdout) else None if fold_options.forward is None else "forward"
    if fold_options.seed != FoldOptions.seed and fixed_by and metric.has_row_losses(family):
        raise InputError(Argument("seed"), " has nothing to shuffle, since ", Argument(fixed_by), " marks the rows.")
    return metric


def read_l1_ratios(given: Any) -> list[float]:
    """Return the distinct values of `l1_ratio` that cross-validation is to search."""
    l1_ratios = list(dict.fromkeys(as_l1_ratio(value, "l1_ratio") for value in np.array(given, object, ndmin=1)))
    if not l1_ratios:
        raise InputError(Argument("l1_ratio"), " is an empty list.")
    return l1_ratios


def read_cv_options(given: dict[str, Any]) -> tuple[Options, FoldOptions, list[float]]:
    """Check `cv_path`'s options. The returned `Options` hold the smallest of the l1_ratios to search."""
    l1_ratios = read_l1_ratios(given["l1_ratio"])
    return Options.read(given | {"l1_ratio": min(l1_ratios)}), read_group(FoldOptions, given), l1_ratios


def load(file: FileName, family: Family | None = None) -> Path | CrossValidation:
    """Read a model that `save` or the command line wrote.

    A loaded model predicts exactly as the original did. It has no training data, so it answers only at the λ of its
    grid, and has no fold paths or prediction intervals. Loading never runs code from the file.

    Parameters
    ----------
    file : str or path
        The JSON file, from this release or any earlier one.
    family : Family, optional
        The custom family that the model was fitted with, since its code is not saved.

    Returns
    -------
    Path or CrossValidation
        Whichever kind of result was saved.

    Raises
    ------
    ValueError
        If the file is damaged, is not a model, or is from a newer release.

    Examples
    --------
    >>> import lambdapath as lp
    >>> lp.fit_path([[-1], [1]], [-3, 3], lambdas=[1.0]).save("model.json")
    >>> lp.load("model.json").predict([[2]]).round(3).tolist()
    [4.0]
    """
    fit, validation = read_model(file, family)
    return CrossValidation(Resolver(fit), validation) if validation else Path(Resolver(fit))


@dataclass(frozen=True, eq=False)
class StartComparison:
    """The cost of warm and cold starts on one path, as `compare_starts` returns it.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each `lambda`, with its `warm_iterations`, `cold_iterations`, `warm_seconds` and `cold_seconds`, and
        the largest `difference` between the two solutions in a standardized coefficient.
    solver : str
        The solver that was used.
    warm : Path
        The path in which each λ started from the solution before it.
    cold : Path
        The path in which each λ started from the null model, or from `init`.
    """

    table: "pd.DataFrame"
    solver: str
    warm: Path
    cold: Path

    @property
    def max_difference(self) -> float:
        """The largest difference between the two paths in any standardized coefficient."""
        return float(self.table["difference"].max())

    def plot(self, *, ax: AxesLike = None) -> "Figure":
        """Draw the cost of each λ under both kinds of start.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, with one for each panel. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        from lambdapath.presentation.figures.paths import draw_starts

        difference = f"standardized coefficients differ by {self.max_difference:.1e} at most"
        title = f"Warm and cold starts, solver={self.solver!r}: {difference}"
        return draw_starts(self.table, title, ax)

    def __repr__(self) -> str:
        totals = self.table.sum()
        lines = [
            f"{start} starts: {totals[start + '_iterations']:,.0f} iterations, {totals[start + '_seconds']:.3g} s"
            for start in ("warm", "cold")
        ]
        difference = f"The standardized coefficients differ by {self.max_difference:.1e} at most."
        return encodable("\n".join([f"{len(self.table)} λ with solver={self.solver!r}", *lines, difference]))


@checks_keywords(NOT_FOR_COMPARE_STARTS, InputTypeError)
def compare_starts(
    X: MatrixOrTable,
    y: RowValues,
    *,
    family: FamilyLike = "gaussian",
    l1_ratio: float = 1.0,
    standardize: Standardize = True,
    scale_y: bool | None = None,
    standardize_y: bool = True,
    intercept: bool = True,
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
    init: InitialCoefs | None = None,
    n_threads: int | None = None,
    device: str | None = None,
    progress: bool | None = None,
) -> StartComparison:
    """Solve a path with warm starts and again with cold starts, and measure the difference.

    A warm start begins each λ at the solution for the one before. A cold start begins at the null model, or at `init`.
    Both reach the same solutions, to within `tol`, but warm starts take fewer iterations.

    Parameters
    ----------
    X : array_like, sparse matrix or table of shape (n_rows, n_variables)
        The predictors, as for `fit_path`.
    y : array_like, str or tuple of str
        The response, as for `fit_path`.
    family, l1_ratio, standardize, scale_y, standardize_y, intercept
        The objective, as for `fit_path`.
    lambdas, n_lambdas, lambda_min_ratio, max_features
        The grid of λ, as for `fit_path`.
    weights, offset, exposure, strata
        Values for each row, as for `fit_path`.
    penalty_factor, lower, upper, groups
        Values for each column, as for `fit_path`.
    covariates, missing, categorical, terms, interactions, feature_names
        What stands beside X, and how both are encoded, as for `fit_path`.
    tol, max_iter, solver, step, init
        How each λ is solved, as for `fit_path`.
    n_threads, device, progress
        Where the fit runs, and whether it shows its progress, as for `fit_path`.

    Returns
    -------
    StartComparison
        Both paths, with a table and a plot of each λ's iterations and seconds.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> starts = lp.compare_starts(patients, "target", solver="coordinate_descent", lambdas=[4, 3, 2, 1])
    >>> totals = starts.table.sum()
    >>> bool(totals["warm_iterations"] < totals["cold_iterations"])
    True
    >>> starts.max_difference < 0.01
    True
    """
    X, y, given = split_arguments(locals())
    options = Options.read(given)
    with runtime.running(options.machine.n_threads, options.machine.progress):
        training = backend_for(X, options.machine.device).training(X, y, options)
        sample = training.sample()
        problem = training.problem(options, sample)
        checksum = training.checksum(sample)
        cold_options = replace(options, algorithm=replace(options.algorithm, warm_start=False))
        cold_problem = training.problem(cold_options, sample, problem.rules)
        runtime.current().progress.expect(2 * len(problem.grid()))
        warm, warm_seconds, stop = _solve_timed(problem, problem.grid(), stop_early=True)
        cold, cold_seconds, _ = _solve_timed(cold_problem, warm.lambdas, stop_early=False)
        both = [
            Resolver.of(training, problem, checksum, solution, stop).completed(problem) for solution in (warm, cold)
        ]
        training.release()
    warn_if_unconverged({"the warm starts": both[0].fit, "the cold starts": both[1].fit})
    columns = np.union1d(warm.columns, cold.columns)
    differences = np.abs(warm.coefs_on(columns) - cold.coefs_on(columns)) * problem.deviations[columns]
    import pandas as pd

    table = {"lambda": warm.lambdas, "warm_iterations": warm.n_iter, "cold_iterations": cold.n_iter}
    table |= {"warm_seconds": warm_seconds, "cold_seconds": cold_seconds}
    table["difference"] = differences.max(axis=(1, 2), initial=0)
    return StartComparison(pd.DataFrame(table), options.algorithm.solver, *map(Path, both))


def _solve_timed(problem: TrainingProblem, lambdas: Floats, stop_early: bool) -> tuple[Solution, Floats, StopReason]:
    """Solve a path, and time each λ. Those that the fast solver finishes together share the time equally."""
    seconds: list[float] = []
    last = time.perf_counter()

    def clock(points: int) -> None:
        nonlocal last
        seconds.extend([(time.perf_counter() - last) / points] * points)
        last = time.perf_counter()

    grid = problem.options.grid
    max_features = grid.max_features if stop_early else None
    solution, reason = problem.solve(lambdas, None, max_features, stop_early and grid.lambdas is None, clock)
    return solution, np.array(seconds[: len(solution)]), reason
