"""The scikit-learn estimators: thin wrappers of `cv_path` and `fit_path`, which keep the whole result in `model_`."""

import inspect
from collections.abc import Iterable
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, d2_pinball_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from lambdapath._support.types import Array, Floats
from lambdapath.api.fitting import cv_path, fit_path
from lambdapath.api.path import CrossValidation, Path
from lambdapath.api.signatures import (
    NO_ALPHA,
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
    Unseen,
)
from lambdapath.backends import backend_for, on_host
from lambdapath.errors import InputError, InputTypeError, NoOptimumError, PathWarning, warn
from lambdapath.families import Binomial, Multinomial
from lambdapath.inputs.arguments import as_family, number
from lambdapath.inputs.dataset import check_alignment
from lambdapath.inputs.genotypes import Genotypes
from lambdapath.inputs.options import FoldOptions, GridOptions, defaults_of
from lambdapath.inputs.people import id_columns, in_order_of, index_names
from lambdapath.inputs.tables import as_table, read_row_values
from lambdapath.selection.rules import RULES, RuleName, read_rule


class _PathEstimator(BaseEstimator):  # type: ignore[misc]
    """The fitting and checking that the three estimators share."""

    family: Any
    model_: CrossValidation | Path
    coef_: Floats
    intercept_: float | Floats
    lambda_: float
    n_iter_: int

    def __new__(cls, *arguments: Any, **given: Any) -> Self:
        if "alpha" in given and "alpha" not in cls._get_param_names():
            raise InputTypeError(f"{NO_ALPHA} In an estimator, one strength is lam.")
        if "covariates" in given and "covariates" not in cls._get_param_names():
            raise InputTypeError("covariates has a value for each row, so pass it to fit and to predict.")
        return super().__new__(cls)

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's arguments unchecked, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        """Return the parameters of this module's estimator. `get_params` would give those of a user's subclass."""
        estimator = next(base for base in type(self).__mro__ if base.__module__ == __name__)
        return {name: getattr(self, name) for name in inspect.signature(estimator).parameters}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.target_tags.required = True
        return tags

    def _check_X(self, X: Any, reset: bool) -> Any:
        """Validate X as scikit-learn does, except that a table keeps its names and its text columns."""
        table = as_table(X)
        if table is not None:
            if reset:
                self.n_features_in_ = len(table.names)
                if all(isinstance(name, str) for name in table.frame.columns):
                    self.feature_names_in_ = np.array(table.frame.columns, dtype=object)
                elif hasattr(self, "feature_names_in_"):
                    del self.feature_names_in_
            return X
        if isinstance(X, Genotypes):  # They are never unpacked, and a new cohort may have other variants.
            if reset:
                self.n_features_in_ = X.shape[1]
            return X
        if not backend_for(X).takes_numpy:
            return validate_data(self, X, reset=reset, skip_check_array=True)
        dtype = [np.float64, np.float32] if self.categorical is None else None
        finite = "allow-nan" if self.missing != "error" else True
        return validate_data(self, X, reset=reset, accept_sparse=["csr", "csc"], dtype=dtype, ensure_all_finite=finite)

    def _aligned(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        """Check pandas indexes against X's, or match them with its people, before scikit-learn drops them."""
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        check_alignment("y", y, X)
        check_alignment("sample_weight", sample_weight, X)
        if isinstance(X, Genotypes):
            return in_order_of(X, "y", y), in_order_of(X, "sample_weight", sample_weight)
        return y, sample_weight

    def _fit(self, X: Any, y: Any, sample_weight: Any, **given: Any) -> Self:
        options = self._options() | {name: value for name, value in given.items() if value is not None}
        lam = options.pop("lam")
        del options["unseen"]
        weights = None if sample_weight is None else _check_sample_weight(on_host(sample_weight), X)
        options["weights"] = _with_ids_of(sample_weight, weights)
        # These options have no effect if there is no cross-validation.
        unused = defaults_of(FoldOptions) | {"cv": None, "relax": False}
        if isinstance(lam, str):
            self._at: Any = read_rule(lam, "lam (if not a number)")
            if RULES[self._at].needs_folds:
                if np.shape(X)[:1] == (1,):
                    raise InputError("Cross-validation cannot choose λ from 1 sample. Give lam a number.")
                self.model_ = cv_path(X, y, at=self._at, **_cv_as_folds(options))
            else:
                self.model_ = fit_path(X, y, **_without_unused(options, unused, lam))
        else:
            self._at = number(lam, "lam", closed=True)
            unused |= {name: value for name, value in defaults_of(GridOptions).items() if name != "max_features"}
            self.model_ = fit_path(X, y, lambdas=[lam], **_without_unused(options, unused, lam))
        self.lambda_ = self.model_._resolve(self._at, None)[0]
        self.coef_ = self.model_.coef(self._at)
        self.intercept_ = self.model_.intercept(self._at)
        self.feature_names_ = np.array(self.model_.feature_names, dtype=object)
        self.feature_importances_ = self._importances(X)
        self.n_iter_ = max(int(self.model_._fit.solution.n_iter.sum()), 1)
        return self

    def _importances(self, X: Any) -> Floats:
        """Sum the absolute standardized coefficients of each variable, including its interactions."""
        encoder = self.model_._fit.encoder
        sizes = np.abs(np.atleast_2d(self.model_.coef(self._at, "standardized"))).sum(axis=0)
        totals = np.zeros(encoder.schema.n_variables)
        totals[encoder.plain] = sizes[encoder.plain_columns]
        for basis, span in encoder.spans():
            totals[[variable.position for variable in basis.variables]] += sizes[span].sum()
        of_x = totals[len(encoder.schema.covariates) :]
        if (table := as_table(X)) is None or len(of_x) == self.n_features_in_:
            return of_x
        positions = encoder.schema.positions  # The table has other columns too, such as an offset, and they get 0.
        return np.array([totals[positions[name]] if name in positions else 0.0 for name in table.names])

    def _predict(self, X: Any, kind: Literal["response", "link"], **given: Any) -> Array:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._check_X(X, reset=False), self._at, kind, unseen=self.unseen, **given)


def _with_ids_of(given: Any, converted: Any) -> Any:
    """Give converted values the IDs that were in their index, so that they can be matched with the covariates."""
    if not id_columns(index_names(given)):
        return converted
    import pandas as pd

    return (pd.Series if np.ndim(converted) == 1 else pd.DataFrame)(converted, given.index)


def _cv_as_folds(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options with any `cv` under the name `folds`."""
    if (cv := options.pop("cv")) is None:
        return options
    if options["holdout"] is not None:
        raise InputError("holdout is one split in place of cv, so give only one of them.")
    if repr(options["folds"]) != repr(FoldOptions.folds):
        raise InputError("cv is another name for folds, so give only one of them.")
    return options | {"folds": cv}


def _without_unused(options: dict[str, Any], unused: dict[str, Any], lam: Any) -> dict[str, Any]:
    """Remove the unused options, and refuse any that the caller has changed from its default.

    scikit-learn's tools set a seed and a `cv` on any estimator that has them, so those two are not refused.
    """
    for name, default in unused.items():
        if name != "seed" and repr(options[name]) != repr(default):
            message = f"lam={lam!r} skips cross-validation, so {name} would have no effect."
            if name != "cv":
                raise InputError(message)
            warn(PathWarning(message))
    return {name: value for name, value in options.items() if name not in unused}


class PathRegressor(RegressorMixin, _PathEstimator):  # type: ignore[misc]
    """The lasso, ridge or elastic net for a numeric response, as a scikit-learn estimator.

    By default it fits a whole path and chooses λ by cross-validation, like scikit-learn's `ElasticNetCV`. With a
    number for `lam` it is like `ElasticNet`, except that columns are standardized. `fit_path` and `cv_path` describe
    the options in full.

    Parameters
    ----------
    lam : float or {"min", "1se", "aicc", "bic", "ebic"}, default "min"
        The penalty strength λ (scikit-learn's `alpha`), or the rule that chooses it. "min" and "1se" cross-validate.
    family : str or Family, default "gaussian"
        The response's distribution, such as "poisson", "gamma" or ``Tweedie(1.5)``.
    l1_ratio : float or list of float, default 1.0
        1 is the lasso and 0 is ridge. Cross-validation chooses among a list.
    penalty : MCP, SCAD, SparseGroup or str, default "l1"
        What replaces the lasso term. `MCP` and `SCAD` do not shrink large coefficients, and each fit is then a
        stationary point. `SparseGroup` selects both groups and their members. "mcp", "scad" and "sparse_group" have
        the default settings.
    standardize : bool or "numbers", default True
        Whether each column is penalized per standard deviation. "numbers" gives every indicator the same scale.
    scale_y : bool, optional
        Whether the ridge term is divided by sd(y). By default it is for a standardized elastic net of a Gaussian,
        Huber or quantile fit.
    standardize_y : bool, default True
        Whether several responses are given the same standard deviation, so that their units do not matter.
    intercept : bool, default True
        Whether to fit an intercept. It is never penalized.
    relax : bool, default False
        Whether each λ's columns are also refitted without a penalty.
    folds : int, array, splitter or list of (train, test), default 10
        The number of folds, a label for each row, a scikit-learn splitter, or the splits themselves.
    cv : int, array, splitter or list of (train, test), optional
        scikit-learn's name for `folds`, which its tools look for. Give only one of the two.
    holdout : float, array_like or str, optional
        One split in place of folds: the share of rows to hold out, a boolean for each row, or the name of their column.
    forward : str, optional
        The name of a column of times. Each fold is then a period, and trains only on earlier rows.
    fold_groups : str, optional
        The name of a column. Rows that share a label in it are held out together.
    repeats : int, default 1
        How many times the rows are shuffled and divided into folds.
    metric : str or callable, optional
        The score that chooses λ, such as "mae".
    seed : int or None, default 0
        The seed of the shuffle.
    stop_early : bool, optional
        Whether the search ends once the score has clearly turned. By default, a search among large models does.
    lambdas : array_like, optional
        The values of λ to try, in place of the automatic grid.
    n_lambdas : int, default 100
        The length of the automatic grid.
    lambda_min_ratio : float, optional
        Where the automatic grid ends, as a share of where it starts.
    max_features : int, optional
        The path ends before more columns than this enter.
    offset : str, optional
        The name of a column that is added to the linear predictor. Pass an array to `fit` instead.
    exposure : str, optional
        For a log link, the name of the column of exposures. Pass an array to `fit` instead.
    penalty_factor : array_like, dict or callable, optional
        Multiplies each column's penalty: 0 leaves the column unpenalized, and ``inf`` leaves it out.
    lower, upper : float, array_like or dict, optional
        Limits on the coefficients. They must allow 0.
    groups : array_like, dict or "factors", optional
        A label for each column. Columns that share one enter the model together.
    missing : {"error", "drop", "impute", "indicate"}, default "error"
        What to do with missing values. "indicate" imputes them, and also adds a column that marks them.
    categorical : list, optional
        Columns to treat as factors, besides those of text.
    terms : dict or str, optional
        Nonlinear effects by column name, or "steps" or "smooth" for all numeric columns, as for `fit_path`.
    interactions : list of pairs, "auto" or "all", optional
        The pairs of columns that may interact. With "auto", each fit finds them from its own rows.
    feature_names : list of str, optional
        Names for the columns of an array.
    unseen : {"error", "average", "warn"}, default "warn"
        How to predict for a level that training did not see. "warn" uses the factor's mean effect, with a warning,
        because an error within another library's folds would only become a NaN score.
    tol : float, default 1e-4
        The largest violation of the optimality conditions that is accepted, as a share of the penalty's slope.
    max_iter : int, optional
        The maximum number of iterations for one λ.
    solver : {"auto", "coordinate_descent", "proximal_gradient"}, default "auto"
        The last two are the textbook methods, for study.
    step : float, optional
        The step size of the proximal gradient method. By default a safe one is used.
    warm_start : bool, default True
        Whether each λ starts from the solution at the one before. Nothing is kept from one `fit` to the next.
    init : array_like, optional
        Coefficients to start from, in the columns' own units.
    trace : bool, default False
        Whether each λ's iterates are kept.
    n_threads : int, optional
        By default, the number of cores that this process may use.
    device : str, optional
        "cuda" or "cuda:1" for a GPU, or "cpu". By default the fit runs where X is.
    progress : bool or None, default False
        Whether to show a progress bar.

    Attributes
    ----------
    coef_ : ndarray
        The coefficients at the chosen λ, one for each of `feature_names_`. Several responses have a row each.
    intercept_ : float or ndarray
        The intercept at the chosen λ.
    lambda_ : float
        The chosen λ.
    model_ : CrossValidation or Path
        The whole result, which can be plotted, explained and saved.
    feature_names_ : ndarray of str
        The name of each coefficient's column, with one for each level of a factor.
    feature_importances_ : ndarray
        For each column of X, the sum of its absolute standardized coefficients.
    n_features_in_ : int
        The number of columns given to `fit`.
    feature_names_in_ : ndarray of str
        Their names, if X was a table whose names are all strings.
    n_iter_ : int
        The total number of iterations over the path.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = lp.PathRegressor(lam="1se").fit(X, y)
    >>> model.feature_names_[model.coef_ != 0].tolist()
    ['bmi', 'bp', 's3', 's5']
    """

    def __init__(
        self,
        *,
        lam: float | RuleName = "min",
        family: FamilyLike = "gaussian",
        l1_ratio: Numbers = 1.0,
        penalty: PenaltyLike = "l1",
        standardize: Standardize = True,
        scale_y: bool | None = None,
        standardize_y: bool = True,
        intercept: bool = True,
        relax: bool = False,
        folds: FoldsLike = 10,
        holdout: float | RowValues | None = None,
        cv: FoldsLike | None = None,
        forward: str | None = None,
        fold_groups: str | None = None,
        repeats: int = 1,
        metric: MetricLike | None = None,
        seed: int | None = 0,
        stop_early: bool | None = None,
        lambdas: Numbers | None = None,
        n_lambdas: int = 100,
        lambda_min_ratio: float | None = None,
        max_features: int | None = None,
        offset: str | None = None,
        exposure: str | None = None,
        penalty_factor: PenaltyFactor | None = None,
        lower: ColumnValues | None = None,
        upper: ColumnValues | None = None,
        groups: GroupLabels | None = None,
        missing: Missing = "error",
        categorical: Names | None = None,
        terms: Terms | None = None,
        interactions: Interactions | None = None,
        feature_names: Iterable[str] | None = None,
        unseen: Unseen = "warn",
        tol: float = 1e-4,
        max_iter: int | None = None,
        solver: SolverName = "auto",
        step: float | None = None,
        warm_start: bool = True,
        init: InitialCoefs | None = None,
        trace: bool = False,
        n_threads: int | None = None,
        device: str | None = None,
        progress: bool | None = False,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.family == "gaussian"
        tags.target_tags.positive_only = as_family(self.family).log_link
        return tags

    def fit(
        self,
        X: MatrixOrTable,
        y: RowValues,
        sample_weight: RowValues | None = None,
        offset: RowValues | None = None,
        exposure: RowValues | None = None,
        fold_groups: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
        forward: RowValues | None = None,
    ) -> Self:
        """Fit the path and choose λ.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The predictors. A table may have text, and the columns that the constructor names.
        y : array_like
            The response. The Gaussian family also takes a column for each of several responses.
        sample_weight : array_like, optional
            Each row's weight, in any units.
        offset, exposure : array_like, optional
            A value for each row, in place of a column that the constructor names.
        fold_groups : array_like, optional
            Rows that share a label are held out together.
        covariates : table or array_like, optional
            Unpenalized columns beside X, as for `fit_path`. They come first in `coef_`.
        forward : array_like, optional
            Each row's time, in place of a column that the constructor names.

        Returns
        -------
        Self
            The fitted estimator.
        """
        y, sample_weight = self._aligned(X, y, sample_weight)
        X = self._check_X(X, reset=True)
        return self._fit(
            X,
            y,
            sample_weight,
            offset=offset,
            exposure=exposure,
            fold_groups=fold_groups,
            covariates=covariates,
            forward=forward,
        )

    def predict(
        self,
        X: MatrixOrTable,
        offset: RowValues | None = None,
        exposure: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
    ) -> Floats:
        """Predict the mean response at the chosen λ.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        offset, exposure : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_responses)
            The predictions.
        """
        return self._predict(X, "response", offset=offset, exposure=exposure, covariates=covariates)

    def score(
        self,
        X: MatrixOrTable,
        y: RowValues,
        sample_weight: RowValues | None = None,
        offset: RowValues | None = None,
        exposure: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
    ) -> float:
        """Compute R², as any scikit-learn regressor does. Rows that `missing` would leave out of a fit are skipped.

        R² would reward a quantile model for predicting the mean. Its score is the share of the pinball loss that it
        explains, as in `sklearn.metrics.d2_pinball_score`.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        y : array_like
            The true response.
        sample_weight : array_like, optional
            A weight for each row.
        offset, exposure : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        float
            The score, which is 0 for the best constant and 1 for exact predictions.
        """
        y, sample_weight = self._aligned(X, y, sample_weight)
        given = [on_host(y), on_host(self.predict(X, offset, exposure, covariates)), on_host(sample_weight)]
        if self.missing != "error":
            check_consistent_length(*given)
            known = ~np.isnan(np.column_stack(given[:2]).astype(float)).any(axis=1)
            given = [None if values is None else np.asarray(values)[known] for values in given]
        y, predicted, weights = given
        if level := self.model_._fit.family._quantile_level:
            return float(d2_pinball_score(y, predicted, sample_weight=weights, alpha=level))
        return float(r2_score(y, predicted, sample_weight=weights))


class PathClassifier(ClassifierMixin, _PathEstimator):  # type: ignore[misc]
    """Penalized logistic or multinomial regression, as a scikit-learn classifier.

    By default it fits a whole path and chooses λ by cross-validation, like scikit-learn's `LogisticRegressionCV`.

    Parameters
    ----------
    lam : float or {"min", "1se", "aicc", "bic", "ebic"}, default "min"
        The penalty strength λ (scikit-learn's `alpha`), or the rule that chooses it. "min" and "1se" cross-validate.
    family : str or Family, optional
        By default "binomial" for two classes and "multinomial" for more. ``Binomial("probit")`` changes the link.
        "ordinal" is for ordered classes, whose order a categorical y can declare.
    metric : str or callable, optional
        The score that chooses λ, such as "auc" or "error_rate".
    l1_ratio, penalty, standardize, intercept, relax, penalty_factor, lower, upper, groups
        The objective, as for `PathRegressor`.
    folds, cv, holdout, forward, fold_groups, repeats, seed, stop_early
        The folds and the search, as for `PathRegressor`.
    lambdas, n_lambdas, lambda_min_ratio, max_features
        The grid of λ, as for `PathRegressor`.
    offset, missing, categorical, terms, interactions, feature_names, unseen
        How X is read, as for `PathRegressor`.
    tol, max_iter, solver, step, warm_start, init, trace, n_threads, device, progress
        How the path is solved, as for `PathRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.
    coef_ : ndarray
        The coefficients at the chosen λ, with a row for each class. A binomial model has one, for the second class.
    intercept_ : ndarray
        The intercept of each row of `coef_`.
    lambda_, model_, feature_names_, feature_importances_, n_features_in_, feature_names_in_, n_iter_
        As for `PathRegressor`.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = lp.PathClassifier(lam=0.05).fit(X, y)
    >>> model.predict(X[[0, 100, 170]]).tolist()
    [0, 1, 2]
    """

    def __init__(
        self,
        *,
        lam: float | RuleName = "min",
        family: FamilyLike | None = None,
        l1_ratio: Numbers = 1.0,
        penalty: PenaltyLike = "l1",
        standardize: Standardize = True,
        intercept: bool = True,
        relax: bool = False,
        folds: FoldsLike = 10,
        holdout: float | RowValues | None = None,
        cv: FoldsLike | None = None,
        forward: str | None = None,
        fold_groups: str | None = None,
        repeats: int = 1,
        metric: MetricLike | None = None,
        seed: int | None = 0,
        stop_early: bool | None = None,
        lambdas: Numbers | None = None,
        n_lambdas: int = 100,
        lambda_min_ratio: float | None = None,
        max_features: int | None = None,
        offset: str | None = None,
        penalty_factor: PenaltyFactor | None = None,
        lower: ColumnValues | None = None,
        upper: ColumnValues | None = None,
        groups: GroupLabels | None = None,
        missing: Missing = "error",
        categorical: Names | None = None,
        terms: Terms | None = None,
        interactions: Interactions | None = None,
        feature_names: Iterable[str] | None = None,
        unseen: Unseen = "warn",
        tol: float = 1e-4,
        max_iter: int | None = None,
        solver: SolverName = "auto",
        step: float | None = None,
        warm_start: bool = True,
        init: InitialCoefs | None = None,
        trace: bool = False,
        n_threads: int | None = None,
        device: str | None = None,
        progress: bool | None = False,
    ) -> None:
        self._store(locals())

    def fit(
        self,
        X: MatrixOrTable,
        y: RowValues,
        sample_weight: RowValues | None = None,
        offset: RowValues | None = None,
        fold_groups: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
        forward: RowValues | None = None,
    ) -> Self:
        """Fit the path and choose λ.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The predictors. A table may have text, and the columns that the constructor names.
        y : array_like
            Each row's class.
        sample_weight : array_like, optional
            Each row's weight, in any units.
        offset : array_like, optional
            Added to the linear predictor, in place of a column that the constructor names.
        fold_groups : array_like, optional
            Rows that share a label are held out together.
        covariates : table or array_like, optional
            Unpenalized columns beside X, as for `fit_path`. They come first in `coef_`.
        forward : array_like, optional
            Each row's time, in place of a column that the constructor names.

        Returns
        -------
        Self
            The fitted estimator.
        """
        import pandas as pd

        y, sample_weight = self._aligned(X, y, sample_weight)
        X = self._check_X(X, reset=True)
        labels = column_or_1d(on_host(y), warn=True)
        if (is_missing := pd.isna(labels)).any():
            raise InputError(f"y has no class (NaN) in row {is_missing.argmax()}. Leave such rows out of X and y.")
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if sample_weight is not None:  # A class without weight is not modelled, and gets probability 0.
            weighted = _check_sample_weight(on_host(sample_weight), labels) != 0
            labels = np.where(weighted, labels, labels[weighted.argmax()])
        if (n_classes := len(np.unique(labels))) == 1:
            rows = "Every row" if sample_weight is None else "Every row with weight"
            raise NoOptimumError(
                f"{rows} of y is of one class, {labels.item(0)!r}, and a classifier needs at least two."
            )
        family = as_family(self.family or ("binomial" if n_classes <= 2 else "multinomial"))
        if not family._is_classifier:
            raise InputError(f"PathClassifier needs a binomial, multinomial or ordinal family, not {family.name}.")
        # A categorical keeps labels that differ only in letter case from being refused as a likely mistake.
        target = pd.Categorical(labels, self.classes_) if labels.dtype.kind in "OU" else labels
        if family._has_thresholds:
            target = _in_declared_order(y, labels)
        target = _with_ids_of(y, target)
        self._fit(
            X,
            target,
            sample_weight,
            family=family,
            offset=offset,
            fold_groups=fold_groups,
            covariates=covariates,
            forward=forward,
        )
        self.coef_ = np.atleast_2d(self.coef_)
        self.intercept_ = np.atleast_1d(self.intercept_)
        self._fitted_classes = np.searchsorted(self.classes_, np.asarray(self.model_.classes))
        return self

    def predict(
        self, X: MatrixOrTable, offset: RowValues | None = None, covariates: MatrixOrTable | None = None
    ) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        offset : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows,)
            One of `classes_` for each row.
        """
        probabilities = on_host(self.predict_proba(X, offset, covariates))
        if np.isnan(probabilities).any():
            row = np.isnan(probabilities).any(axis=1).argmax()
            raise InputError(f"Row {row} has missing values, so it has no class. Use missing='impute'.")
        return backend_for(X).to_device_of(X, self.classes_[probabilities.argmax(axis=1)])

    def predict_proba(
        self, X: MatrixOrTable, offset: RowValues | None = None, covariates: MatrixOrTable | None = None
    ) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        offset : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities, in the order of `classes_`.
        """
        probabilities = on_host(self._predict(X, "response", offset=offset, covariates=covariates))
        if probabilities.ndim == 1:
            probabilities = np.column_stack([1 - probabilities, probabilities])
        return backend_for(X).to_device_of(X, self._by_class(probabilities, 0.0))

    def predict_log_proba(
        self, X: MatrixOrTable, offset: RowValues | None = None, covariates: MatrixOrTable | None = None
    ) -> Floats:
        """Predict log probabilities, which stay accurate where a probability would round to 0 or 1.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        offset : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The logarithms, in the order of `classes_`.
        """
        check_is_fitted(self, "model_")
        family = self.model_._fit.family
        with np.errstate(all="ignore"):
            if not isinstance(family, Binomial | Multinomial):
                return backend_for(X).to_device_of(X, np.log(on_host(self.predict_proba(X, offset, covariates))))
            eta = on_host(self._predict(X, "link", offset=offset, covariates=covariates))
            # For a single trial, the deviance is minus twice the log probability.
            logs = log_softmax(eta, axis=1) if eta.ndim == 2 else -family.deviance(np.arange(2.0), eta[:, None]) / 2
        return backend_for(X).to_device_of(X, self._by_class(logs, -np.inf))

    def decision_function(
        self, X: MatrixOrTable, offset: RowValues | None = None, covariates: MatrixOrTable | None = None
    ) -> Floats:
        """Compute the linear predictor.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        offset : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            That of the second of two classes, or else a column for each class. Ordered classes share one linear
            predictor, so they get their log probabilities instead.
        """
        eta = on_host(self._predict(X, "link", offset=offset, covariates=covariates))
        if self.model_._fit.family._has_thresholds:
            scores = on_host(self.predict_log_proba(X, offset, covariates))
        else:
            scores = self._by_class(eta if eta.ndim == 2 else np.column_stack([0 * eta, eta]), -np.inf)
        return backend_for(X).to_device_of(X, scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores)

    def score(
        self,
        X: MatrixOrTable,
        y: RowValues,
        sample_weight: RowValues | None = None,
        offset: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
    ) -> float:
        """Compute the accuracy, as any scikit-learn classifier does.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        y : array_like
            The true response.
        sample_weight : array_like, optional
            A weight for each row.
        offset : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        float
            The weighted share of rows whose class is predicted correctly.
        """
        y, sample_weight = self._aligned(X, y, sample_weight)
        return float(
            accuracy_score(
                on_host(y), on_host(self.predict(X, offset, covariates)), sample_weight=on_host(sample_weight)
            )
        )

    def _by_class(self, values: Floats, absent: float) -> Floats:
        """Give the fitted classes' columns their places in `classes_`, with `absent` for a class without weight."""
        out = np.full((len(values), len(self.classes_)), absent)
        out[:, self._fitted_classes] = values
        return out


class PathSurvival(_PathEstimator):
    """The penalized Cox proportional hazards model, as a scikit-learn estimator.

    By default it fits a whole path and chooses λ by cross-validation, as `cv_path` does.

    Parameters
    ----------
    lam : float or {"min", "1se", "aicc", "bic", "ebic"}, default "min"
        The penalty strength λ (scikit-learn's `alpha`), or the rule that chooses it. "min" and "1se" cross-validate.
    family : str or Family, default "cox"
        ``Cox(ties="breslow")`` changes how tied times are handled, and ``FineGray(cause=1)`` is for competing risks.
    metric : str or callable, optional
        The score that chooses λ, such as "c_index".
    strata : str, optional
        The name of a column, each of whose values has its own baseline hazard. Pass an array to `fit` instead.
    l1_ratio, penalty, standardize, intercept, relax, penalty_factor, lower, upper, groups
        The objective, as for `PathRegressor`.
    folds, cv, holdout, forward, fold_groups, repeats, seed, stop_early
        The folds and the search, as for `PathRegressor`.
    lambdas, n_lambdas, lambda_min_ratio, max_features
        The grid of λ, as for `PathRegressor`.
    offset, missing, categorical, terms, interactions, feature_names, unseen
        How X is read, as for `PathRegressor`.
    tol, max_iter, solver, step, warm_start, init, trace, n_threads, device, progress
        How the path is solved, as for `PathRegressor`.

    Attributes
    ----------
    coef_ : ndarray
        The log hazard ratios at the chosen λ, one for each of `feature_names_`.
    lambda_, model_, feature_names_, feature_importances_, n_features_in_, feature_names_in_, n_iter_
        As for `PathRegressor`.

    References
    ----------
    Simon, N., Friedman, J., Hastie, T. and Tibshirani, R. (2011). Regularization paths for Cox's proportional hazards
    model via coordinate descent. *Journal of Statistical Software*, 39(5), 1–13.

    Examples
    --------
    >>> import lambdapath as lp
    >>> dose = [[0], [0], [0], [1], [1], [1]]
    >>> time_and_event = [[1, 1], [2, 1], [5, 1], [3, 1], [6, 0], [7, 1]]
    >>> model = lp.PathSurvival(lam=0.01).fit(dose, time_and_event)
    >>> bool(model.coef_[0] < 0)
    True
    """

    def __init__(
        self,
        *,
        lam: float | RuleName = "min",
        family: FamilyLike = "cox",
        l1_ratio: Numbers = 1.0,
        penalty: PenaltyLike = "l1",
        standardize: Standardize = True,
        intercept: bool = True,
        relax: bool = False,
        folds: FoldsLike = 10,
        holdout: float | RowValues | None = None,
        cv: FoldsLike | None = None,
        forward: str | None = None,
        fold_groups: str | None = None,
        repeats: int = 1,
        metric: MetricLike | None = None,
        seed: int | None = 0,
        stop_early: bool | None = None,
        lambdas: Numbers | None = None,
        n_lambdas: int = 100,
        lambda_min_ratio: float | None = None,
        max_features: int | None = None,
        offset: str | None = None,
        strata: str | None = None,
        penalty_factor: PenaltyFactor | None = None,
        lower: ColumnValues | None = None,
        upper: ColumnValues | None = None,
        groups: GroupLabels | None = None,
        missing: Missing = "error",
        categorical: Names | None = None,
        terms: Terms | None = None,
        interactions: Interactions | None = None,
        feature_names: Iterable[str] | None = None,
        unseen: Unseen = "warn",
        tol: float = 1e-4,
        max_iter: int | None = None,
        solver: SolverName = "auto",
        step: float | None = None,
        warm_start: bool = True,
        init: InitialCoefs | None = None,
        trace: bool = False,
        n_threads: int | None = None,
        device: str | None = None,
        progress: bool | None = False,
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def fit(
        self,
        X: MatrixOrTable,
        y: RowValues,
        sample_weight: RowValues | None = None,
        offset: RowValues | None = None,
        strata: RowValues | None = None,
        fold_groups: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
        forward: RowValues | None = None,
    ) -> Self:
        """Fit the path and choose λ.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The predictors. A table may have text, and the columns that the constructor names.
        y : array_like
            The columns (time, event) or (start, stop, event), or scikit-survival's record array. Times alone are taken
            as uncensored, as by R's ``Surv(time)``, with a warning.
        sample_weight : array_like, optional
            Each row's weight, in any units.
        offset, strata : array_like, optional
            A value for each row, in place of a column that the constructor names.
        fold_groups : array_like, optional
            Rows that share a label are held out together.
        covariates : table or array_like, optional
            Unpenalized columns beside X, as for `fit_path`. They come first in `coef_`.
        forward : array_like, optional
            Each row's time, in place of a column that the constructor names.

        Returns
        -------
        Self
            The fitted estimator.
        """
        y, sample_weight = self._aligned(X, y, sample_weight)
        if not as_family(self.family)._predicts_survival:
            raise InputError(f"PathSurvival needs a Cox or Fine-Gray family, not {self.family!r}.")
        X = self._check_X(X, reset=True)
        return self._fit(
            X,
            _with_events(y),
            sample_weight,
            offset=offset,
            strata=strata,
            fold_groups=fold_groups,
            covariates=covariates,
            forward=forward,
        )

    def predict(
        self, X: MatrixOrTable, offset: RowValues | None = None, covariates: MatrixOrTable | None = None
    ) -> Floats:
        """Predict the log relative hazard.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        offset : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows,)
            The linear predictor. A higher value means an earlier event.
        """
        return self._predict(X, "link", offset=offset, covariates=covariates)

    def predict_survival(
        self,
        X: MatrixOrTable,
        times: Numbers,
        offset: RowValues | None = None,
        strata: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
    ) -> Floats:
        """Predict survival curves.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        times : float or array_like
            The times at which to evaluate the curves, up to the longest follow-up.
        offset, strata : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            The probability that each row survives beyond each time.
        """
        return self._curves("survival", X, times=times, offset=offset, strata=strata, covariates=covariates)

    def predict_incidence(
        self,
        X: MatrixOrTable,
        times: Numbers,
        offset: RowValues | None = None,
        strata: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
    ) -> Floats:
        """Predict cumulative incidence curves, with a Fine-Gray family.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        times : float or array_like
            The times at which to evaluate the curves, up to the longest follow-up.
        offset, strata : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            The probability that each row has the event by each time.
        """
        return self._curves("incidence", X, times=times, offset=offset, strata=strata, covariates=covariates)

    def _curves(self, method: str, X: MatrixOrTable, **given: Any) -> Floats:
        check_is_fitted(self, "model_")
        return getattr(self.model_, method)(self._check_X(X, reset=False), self._at, unseen=self.unseen, **given)

    def score(
        self,
        X: MatrixOrTable,
        y: RowValues,
        sample_weight: RowValues | None = None,
        offset: RowValues | None = None,
        strata: RowValues | None = None,
        covariates: MatrixOrTable | None = None,
    ) -> float:
        """Compute Harrell's concordance index.

        Parameters
        ----------
        X : array_like, sparse matrix or table of shape (n_rows, n_variables)
            The rows, with the columns that `fit` was given.
        y : array_like
            The true response.
        sample_weight : array_like, optional
            A weight for each row.
        offset, strata : array_like, optional
            A value for each row, if `fit` was given an array of them.
        covariates : table or array_like, optional
            The rows' covariates, if `fit` was given any.

        Returns
        -------
        float
            The share of comparable pairs of rows whose events are predicted in the right order.
        """
        check_is_fitted(self, "model_")
        y, sample_weight = self._aligned(X, y, sample_weight)
        given = {
            "weights": sample_weight,
            "offset": offset,
            "strata": strata,
            "covariates": covariates,
            "unseen": self.unseen,
        }
        return self.model_.score(self._check_X(X, reset=False), _with_events(y), self._at, "c_index", **given)


def _in_declared_order(y: Any, labels: Array) -> Any:
    """Give the labels the order that y's categorical type declares, which a plain array has lost."""
    import pandas as pd

    order = read_row_values(on_host(y), "y")[1]
    return pd.Categorical(labels, list(order.values), ordered=order.ranked) if order else labels


def _with_events(y: Any) -> Any:
    """Treat bare times as uncensored. Leave a y of only 0 and 1, which is probably the events, to be refused."""
    times = np.asarray(y)
    if times.ndim != 1 or times.dtype.kind not in "fiuO" or not all(isinstance(time, Real) for time in times):
        return y
    if len(times) > 1 and np.isin(times, (0, 1)).all():
        return y
    warn(PathWarning("y has only times, so none is taken as censored. If some are, pass the columns (time, event)."))
    return _with_ids_of(y, np.column_stack([times.astype(float), np.ones(len(times))]))
