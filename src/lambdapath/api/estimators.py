"""The scikit-learn estimators."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, column_or_1d, validate_data

from lambdapath._support.types import Array, Floats
from lambdapath.api.fitting import cv_path, fit_path
from lambdapath.families import Cox, Multinomial
from lambdapath.inputs.arguments import as_family, choice, number
from lambdapath.inputs.options import NO_ALPHA
from lambdapath.inputs.tables import as_table

_FOR_CROSS_VALIDATION = (
    "folds",
    "fold_groups",
    "repeats",
    "metric",
    "seed",
    "n_lambdas",
    "lambda_min_ratio",
    "lambdas",
)


@dataclass(eq=False, repr=False, kw_only=True)
class _PathEstimator(BaseEstimator):  # type: ignore[misc]
    """`lam` is "1se", "min", or a number, which skips cross-validation. The rest are the options of `cv_path`.

    `offset`, `exposure`, `strata` and `fold_groups` here name columns of a table, so they follow the rows through a
    pipeline. As arrays, pass them to `fit`. The whole result is `model_`.
    """

    lam: float | str = "1se"
    l1_ratio: Any = 1.0
    lambdas: Any = None
    n_lambdas: int = 100
    lambda_min_ratio: float | None = None
    standardize: bool = True
    penalty_factor: Any = None
    lower: Any = None
    upper: Any = None
    groups: Any = None
    relax: bool = False
    max_features: int | None = None
    missing: str = "error"
    categorical: Any = None
    unseen: str = "error"
    offset: str | None = None
    folds: Any = 10
    fold_groups: str | None = None
    repeats: int = 1
    metric: Any = "deviance"
    seed: int | None = 0
    tol: float = 1e-4
    max_iter: int | None = None
    solver: str = "auto"
    step: float | None = None
    warm_start: bool = True
    init: Any = None
    trace: bool = False
    n_threads: int | None = None
    progress: bool | None = False

    def __new__(cls, *_: Any, **given: Any) -> Self:
        if "alpha" in given:
            raise TypeError(f"{NO_ALPHA} In an estimator, one strength is lam.")
        return super().__new__(cls)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.allow_nan = True, self.missing != "error"
        tags.target_tags.required = True
        return tags

    def _checked(self, X: Any, reset: bool) -> Any:
        """A table keeps its names and its text. Anything else gets scikit-learn's own checks."""
        table = as_table(X)
        if table is not None and reset:
            self.n_features_in_, self.feature_names_in_ = len(table.names), np.array(table.names, dtype=object)
        if table is not None:
            return X
        numbers = [np.float64, np.float32] if self.categorical is None else None
        finite = "allow-nan" if self.missing != "error" else True
        return validate_data(
            self, X, reset=reset, accept_sparse=["csr", "csc"], dtype=numbers, ensure_all_finite=finite
        )

    def _fit(self, X: Any, y: Any, sample_weight: Any, **given: Any) -> Self:
        options = self.get_params(deep=False) | {name: value for name, value in given.items() if value is not None}
        lam, _ = options.pop("lam"), options.pop("unseen")
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, X)
        if isinstance(lam, str):
            self._at: Any = choice(lam, "lam (if not a number)", ("1se", "min"))
            self.model_: Any = cv_path(X, y, weights=weights, **options)
            self.lambda_ = self.model_.lambda_min if lam == "min" else self.model_.lambda_1se
        else:
            defaults = type(self)().get_params()
            unused = [
                name for name in (*_FOR_CROSS_VALIDATION, "relax") if repr(options.pop(name)) != repr(defaults[name])
            ]
            if unused := [name for name in unused if name != "seed"]:
                raise ValueError(f"A numeric lam skips cross-validation, so {unused[0]} would have no effect.")
            self._at = self.lambda_ = number(lam, "lam", 0, np.inf, closed=True)
            self.model_ = fit_path(X, y, weights=weights, lambdas=[lam], **options)
        self.coef_, self.intercept_ = self.model_.coef(self._at), self.model_.intercept(self._at)
        self.n_iter_ = max(int(getattr(self.model_, "path", self.model_).n_iter.sum()), 1)
        return self

    def _predict(self, X: Any, kind: str, **given: Any) -> Array:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._checked(X, reset=False), self._at, kind, unseen=self.unseen, **given)


def _require_y(estimator: BaseEstimator, y: Any) -> None:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")


@dataclass(eq=False, repr=False, kw_only=True)
class PathRegressor(RegressorMixin, _PathEstimator):  # type: ignore[misc]
    __doc__ = f"An elastic net for numbers, of any family.\n\n    {_PathEstimator.__doc__}"

    family: Any = "gaussian"
    intercept: bool = True
    scale_y: bool | None = None
    exposure: str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self.family == "gaussian"
        tags.target_tags.positive_only = as_family(self.family).log_link
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        exposure: Any = None,
        fold_groups: Any = None,
    ) -> Self:
        _require_y(self, y)
        return self._fit(
            self._checked(X, reset=True), y, sample_weight, offset=offset, exposure=exposure, fold_groups=fold_groups
        )

    def predict(self, X: Any, offset: Any = None, exposure: Any = None) -> Floats:
        return self._predict(X, "response", offset=offset, exposure=exposure)


@dataclass(eq=False, repr=False, kw_only=True)
class PathClassifier(ClassifierMixin, _PathEstimator):  # type: ignore[misc]
    __doc__ = (
        "An elastic net for classes: by default binomial for two, and multinomial for more.\n\n    "
        f"{_PathEstimator.__doc__}"
    )

    family: Any = None
    intercept: bool = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, fold_groups: Any = None) -> Self:
        _require_y(self, y)
        X, y = self._checked(X, reset=True), column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if sample_weight is not None:  # a class without weight is not modelled, and gets probability 0
            weighted = _check_sample_weight(sample_weight, y) != 0
            y = np.where(weighted, y, y[weighted.argmax()])
        family = as_family(self.family or ("binomial" if len(np.unique(y)) <= 2 else "multinomial"))
        if not family.classifies:
            raise ValueError(f"PathClassifier needs a binomial or multinomial family, not {family.name}.")
        self._fit(X, y, sample_weight, family=family, offset=offset, fold_groups=fold_groups)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        self._modelled = np.searchsorted(self.classes_, self.model_.classes)
        self._symmetric = isinstance(family, Multinomial)
        return self

    def predict(self, X: Any, offset: Any = None) -> Array:
        chances = self.predict_proba(X, offset)
        if np.isnan(chances).any():
            raise ValueError(
                f"Row {np.isnan(chances).any(axis=1).argmax()} has missing values, so it has no class. Use "
                "missing='impute'."
            )
        return self.classes_[chances.argmax(axis=1)]

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        chances = self._predict(X, "response", offset=offset)
        return self._by_class(chances if self._symmetric else np.column_stack([1 - chances, chances]), 0.0)

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        eta = self._predict(X, "link", offset=offset)
        scores = self._by_class(eta if self._symmetric else np.column_stack([0 * eta, eta]), -np.inf)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def _by_class(self, values: Floats, absent: float) -> Floats:
        out = np.full((len(values), len(self.classes_)), absent)
        out[:, self._modelled] = values
        return out


@dataclass(eq=False, repr=False, kw_only=True)
class PathSurvival(_PathEstimator):
    __doc__ = f"An elastic-net Cox model. y is (time, event) or (start, stop, event).\n\n    {_PathEstimator.__doc__}"

    family: Any = "cox"
    strata: str | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, strata: Any = None, fold_groups: Any = None
    ) -> Self:
        _require_y(self, y)
        if not isinstance(as_family(self.family), Cox):
            raise ValueError(f"PathSurvival needs a Cox family, not {self.family!r}.")
        return self._fit(
            self._checked(X, reset=True), y, sample_weight, offset=offset, strata=strata, fold_groups=fold_groups
        )

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """The log relative hazard: higher means an earlier event."""
        return self._predict(X, "link", offset=offset)

    def predict_survival(self, X: Any, times: Any, offset: Any = None, strata: Any = None) -> Floats:
        """The chance that each row outlives each time: (rows, times)."""
        check_is_fitted(self, "model_")
        return self.model_.survival(
            self._checked(X, reset=False), self._at, times=times, offset=offset, strata=strata, unseen=self.unseen
        )

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, strata: Any = None) -> float:
        """The C-index."""
        check_is_fitted(self, "model_")
        given = {"weights": sample_weight, "offset": offset, "strata": strata, "unseen": self.unseen}
        return self.model_.score(self._checked(X, reset=False), y, self._at, "c_index", **given)
