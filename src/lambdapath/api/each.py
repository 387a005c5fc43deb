"""`cv_each`, which searches for each of several responses on one X, and `CrossValidations`, which it returns."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats
from lambdapath._support.vectors import format_list
from lambdapath.api.fitting import read_cv_options, read_metric, search_folds, with_rule_applied
from lambdapath.api.path import CrossValidation
from lambdapath.api.result import _beside_x
from lambdapath.api.signatures import (
    Absent,
    At,
    CoefScale,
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
    NewData,
    Numbers,
    PenaltyFactor,
    PenaltyLike,
    ResponseValues,
    RowValues,
    SolverName,
    Standardize,
    Terms,
    Unseen,
    checks_keywords,
    split_arguments,
)
from lambdapath.backends import backend_for, on_host
from lambdapath.backends.responses import ResponseFolds
from lambdapath.errors import InputError, MessagePart, PathWarning, warn
from lambdapath.inputs.arguments import choice, suggestion
from lambdapath.inputs.responses import Responses
from lambdapath.presentation.formatting import encodable
from lambdapath.presentation.summary import describe_searches
from lambdapath.results.model import FittedModel, PredictionRequest
from lambdapath.results.records import Fit
from lambdapath.results.resolver import warn_if_unconverged
from lambdapath.selection.folds import expected_folds
from lambdapath.selection.rules import RuleName, read_rule

if TYPE_CHECKING:
    import pandas as pd

MAX_FAILURES_EXPLAINED = 3  # in one warning


class CrossValidations(Mapping[Any, CrossValidation]):
    """A separate cross-validation for each response, as `cv_each` returns them.

    It maps the name of each response that could be fitted to its `CrossValidation`, in the order of Y's columns.

    Attributes
    ----------
    failures : dict
        For each response that could not be fitted, the reason.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, searches: dict[Any, CrossValidation], failures: dict[Any, str]) -> None:
        self._searches = searches
        self.failures = failures

    def __getitem__(self, name: Any) -> CrossValidation:
        if name in self.failures:
            raise KeyError(f"The response {name!r} could not be fitted. {self.failures[name]}")
        if name not in self._searches:
            near = suggestion(name, (known for known in self if isinstance(known, str)))
            raise KeyError(f"There is no response {name!r}.{near or f' The responses are {format_list(list(self))}.'}")
        return self._searches[name]

    def __contains__(self, name: object) -> bool:
        return name in self._searches

    def __iter__(self) -> Iterator[Any]:
        return iter(self._searches)

    def __len__(self) -> int:
        return len(self._searches)

    @property
    def feature_names(self) -> list[str]:
        """The name of each column of `coef`. They can differ between responses that are missing in different rows."""
        return list(dict.fromkeys(name for search in self.values() for name in search._fit.encoder.feature_names))

    @property
    def outputs(self) -> list[Any]:
        """A label for each row of `coef` and column of `predict`: a response, or (response, class) for many classes."""
        labels = {name: search._fit.output_labels for name, search in self.items()}
        return [(name, label) if len(each) > 1 else name for name, each in labels.items() for label in each]

    def coef(self, at: At = None, scale: CoefScale = "original") -> Floats:
        """Return the coefficients of every response.

        Parameters
        ----------
        at : float or str, optional
            The rule that chooses each response's λ, or one λ for all, as for `CrossValidation.coef`.
        scale : {"original", "standardized"}, default "original"
            Whether each coefficient is per unit of its column, or per standard deviation.

        Returns
        -------
        ndarray of shape (n_outputs, n_features)
            A row for each of `outputs`, and a column for each of `feature_names`.
        """
        names = self.feature_names
        column = {name: j for j, name in enumerate(names)}
        blocks = []
        for search in self.values():
            coefs, own_names = np.atleast_2d(search.coef(at, scale)), search._fit.encoder.feature_names
            blocks.append(np.zeros((len(coefs), len(names))))
            blocks[-1][:, slice(None) if own_names == names else [column[name] for name in own_names]] = coefs
        return np.vstack(blocks)

    def predict(
        self,
        X: NewData,
        at: At = None,
        kind: Literal["response", "link"] = "response",
        *,
        offset: RowValues | None = None,
        exposure: RowValues | None = None,
        covariates: NewData | None = None,
        absent: Absent = "error",
        unseen: Unseen = "error",
    ) -> Any:
        """Predict every response for new rows.

        Parameters
        ----------
        X : array_like, sparse matrix, table, dict or list of dicts
            The new rows, as for `CrossValidation.predict`.
        at : float or str, optional
            The rule that chooses each response's λ, or one λ for all.
        kind : {"response", "link"}, default "response"
            The mean of each response, or its linear predictor.
        offset, exposure, covariates, absent, unseen
            As for `CrossValidation.predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_outputs)
            A column for each of `outputs`, or for the chance of each of their ordered classes in turn. Dask input gives
            a lazy Dask array.
        """
        request = PredictionRequest(choice(kind, "kind", ("response", "link")), unseen)
        predict = partial(_predict_all, [search._model(at, None) for search in self.values()], request)
        values = {"offset": offset, "exposure": exposure} | _beside_x(covariates, absent)
        width = len(self.outputs) if kind == "link" else sum(len(each._fit.prediction_labels) for each in self.values())
        return backend_for(X).map_rows(X, values, predict, partial(np.empty, (0, width)))

    def results(self) -> "pd.DataFrame":
        """Tabulate the outcome of each search.

        Returns
        -------
        pandas.DataFrame
            A row for each `response` that was fitted, with its `n_rows`, its best `l1_ratio`, and its `lambda_min` and
            `lambda_1se`. The `lambda` that the result's rule chose comes with its `gamma`, its `mean` score, that
            score's `se`, and `n_nonzero`.
        """
        import pandas as pd

        names = pd.Index(list(self), name="response", tupleize_cols=False)
        return pd.DataFrame(list(map(_outcome, self.values())), names)

    def __repr__(self) -> str:
        return encodable(describe_searches({name: search._summary() for name, search in self.items()}, self.failures))


def _predict_all(models: list[FittedModel], request: PredictionRequest, X: Any, given: dict[str, Any]) -> Array:
    return np.column_stack([model.predict(request, X, given) for model in models])


def _outcome(search: CrossValidation) -> dict[str, Any]:
    curve, index = search._validation.best, search._rule_index(search.at)
    return {
        "n_rows": search._fit.settings.n_rows,
        "l1_ratio": search.l1_ratio,
        "lambda_min": search.lambda_min,
        "lambda_1se": search.lambda_1se,
        "lambda": curve.lambdas.item(index.lam),
        "gamma": curve.gammas.item(index.gamma),
        "mean": curve.mean.item(index),
        "se": curve.se.item(index),
        "n_nonzero": curve.n_nonzero.item(index.lam),
    }


@checks_keywords()
def cv_each(
    X: MatrixOrTable,
    Y: ResponseValues,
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
) -> CrossValidations:
    """Cross-validate each of several responses on its own, with one X.

    Each response gets the search that `cv_path` would give it, with its own λ and its own selected columns. That is
    unlike passing several responses to `cv_path`, which selects the same columns for all. Responses that are missing
    in the same rows share the reading and encoding of X and, for tall least squares, its Gram matrices.

    Parameters
    ----------
    X : array_like, sparse matrix or table of shape (n_rows, n_variables)
        The predictors, as for `fit_path`.
    Y : table, array_like of shape (n_rows, n_responses), list of str, or dict
        The responses: a column for each, or the names of the columns of X or of `covariates` that hold them, none of
        which is then a predictor. An array's are named 0, 1 and so on. A dict gives any y by name, such as a
        (time, event) for Cox.
    folds, holdout, forward, fold_groups, repeats, metric, seed, stop_early, at, l1_ratio, relax
        Each response's search, as for `cv_path`.
    family, penalty, standardize, scale_y, standardize_y, intercept
        The objective, as for `fit_path`.
    lambdas, n_lambdas, lambda_min_ratio, max_features
        The grid of λ, as for `fit_path`.
    weights, offset, exposure, strata
        Values for each row, as for `fit_path`. They apply to every response.
    penalty_factor, lower, upper, groups
        Values for each column, as for `fit_path`.
    covariates, missing, categorical, terms, interactions, feature_names
        What stands beside X, and how both are encoded, as for `fit_path`. Unless `missing` is "error", a row without a
        response is left out of that response's search alone.
    tol, max_iter, solver, step, warm_start, init, trace
        How each λ is solved, as for `fit_path`.
    n_threads, device, progress
        Where the fit runs, and whether it shows its progress, as for `fit_path`.

    Returns
    -------
    CrossValidations
        A mapping from each response's name to its `CrossValidation`.

    Warns
    -----
    UserWarning
        If some responses cannot be fitted. The others are kept, and `CrossValidations.failures` has the reasons. If
        none can be fitted, the first one's error is raised. A name that is not a column is always an error.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> each = lp.cv_each(patients, ["target", "s5", "s6"])
    >>> list(each)
    ['target', 's5', 's6']
    >>> each.coef().shape, each.predict(patients).shape
    ((3, 8), (442, 3))
    """
    X, Y, given = split_arguments(locals())
    rule = read_rule(at, "at")
    options, fold_options, l1_ratios = read_cv_options(given)
    scoring = read_metric(fold_options, options.family)
    responses = Responses(X, {name: on_host(y) for name, y in Y.items()} if isinstance(Y, Mapping) else Y)
    backend = backend_for(X, options.machine.device)
    responses.require_columns(options.encoding.covariates)
    searches, errors = {}, {}
    fits: dict[str, Fit] = {}
    with runtime.running(options.machine.n_threads, options.machine.progress):
        bar = runtime.current().progress
        expected = len(l1_ratios) * options.grid.length * (1 + expected_folds(fold_options))
        bar.expect(len(responses.by_name) * expected)
        for name, prepare in ResponseFolds(backend, responses, options, fold_options, scoring, len(l1_ratios)):
            bar.expect(-expected)  # The search adds its own count.
            try:
                # Keeping the last search until the next has run lets that borrow its 16-bit copy of X.
                result, paths, _last = search_folds(
                    prepare(), options, l1_ratios, scoring, fold_options.stop_early, rule
                )
                searches[name] = with_rule_applied(result)
            except ValueError as error:
                errors[name] = error.with_traceback(None)
                continue
            fits |= {f"{where or 'the fit'} of {name!r}": fit for where, fit in paths.items()}
    errors = {name: errors[name] for name in responses.by_name if name in errors}
    if errors:
        _report(errors, has_results=bool(searches))
    warn_if_unconverged(fits)
    in_order = {name: searches[name] for name in responses.by_name if name in searches}
    return CrossValidations(in_order, {name: str(error) for name, error in errors.items()})


def _report(errors: dict[Any, ValueError], has_results: bool) -> None:
    """Warn of the responses that failed, or raise the first one's error if all did."""
    if not has_results:
        name, error = next(iter(errors.items()))
        is_common = len(errors) > 1 and len(set(map(str, errors.values()))) == 1
        raise error.within(f"the search for {name!r}") if isinstance(error, InputError) and not is_common else error
    parts: list[MessagePart] = [
        f"These responses could not be fitted, and are left out: {format_list(list(errors), 20)}."
    ]
    for name, error in list(errors.items())[:MAX_FAILURES_EXPLAINED]:
        parts += [f"\n- {name!r}: ", *(error.args if isinstance(error, InputError) else [str(error)])]
    warn(PathWarning(*parts))
