"""`Result`: the base class of `Path` and `CrossValidation`.

Its methods check their arguments, turn `at` and `gamma` into a `FittedModel` through the resolver, and pass that to
`results/`, `evaluation/` or `presentation/`. pandas and Matplotlib are imported on first use, since they load slowly.
"""

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.files import FileName, check_writable, replacing
from lambdapath._support.types import Array, Floats
from lambdapath._support.vectors import as_numbers, format_list, reject_where
from lambdapath.api.assessment import Assessment
from lambdapath.api.signatures import (
    Absent,
    At,
    AxesLike,
    ByColumns,
    CoefScale,
    MetricLike,
    Names,
    NewData,
    Numbers,
    PenaltyLike,
    RowValues,
    Unseen,
)
from lambdapath.backends import backend_for, on_host
from lambdapath.errors import Argument, InputError, InputTypeError, PathWarning, Use, warn
from lambdapath.evaluation.assessment import AssessmentRecord, evaluate
from lambdapath.evaluation.censoring import read_times
from lambdapath.evaluation.prediction_intervals import CVPlus
from lambdapath.inputs.arguments import choice, flag, fraction, integer, number, suggestion
from lambdapath.inputs.new_rows import UNSEEN_CHOICES
from lambdapath.inputs.schema import Variable
from lambdapath.inputs.variants import ABSENT_CHOICES
from lambdapath.penalties import MCP, SCAD, SparseGroup
from lambdapath.presentation.accuracy import check_same_outcome
from lambdapath.presentation.effects import EffectList, ranked_terms
from lambdapath.presentation.equation import Equation
from lambdapath.presentation.explanation import Explanation
from lambdapath.presentation.formatting import MAX_DIGITS, encodable, title, weight_name
from lambdapath.presentation.genome import write_score_file
from lambdapath.presentation.paths import PathEvents, curve_view, path_view, points_to_show, rule_marks
from lambdapath.presentation.spreadsheet import write_sheets
from lambdapath.presentation.sql import DIALECTS, SQL_UNSEEN_CHOICES, ScoringQuery, SqlWriter
from lambdapath.presentation.summary import ModelSummary
from lambdapath.presentation.tables import coefficient_table, effects_table, relativities_table, selected_coefficients
from lambdapath.results.baseline import Baseline, baseline_times
from lambdapath.results.model import DEFAULT_THRESHOLD, FittedModel, PredictionRequest
from lambdapath.results.records import Fit, GridIndex, Validation
from lambdapath.results.resolver import Resolver
from lambdapath.results.saved import write_model
from lambdapath.results.term_effects import Contributions
from lambdapath.selection.metrics import NOTHING_TO_SCORE, Metric, weighted_score
from lambdapath.selection.rules import RULES, criteria, rule_name

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MARKED_RULES = ("min", "1se")  # the rules that figures and summaries show after cross-validation
MAX_PLOTTED_FACTORS = 20
MAX_PLOTTED_EFFECTS = 48
MAX_PLOTTED_VARIANTS = 6
# For each curve, the family that predicts it, and what to tell someone who asks the other survival family for it.
CURVE_FAMILIES = {
    "survival": ("cox", " It models one cause, and so not the chance of surviving them all. Use incidence."),
    "incidence": ("fine_gray", " If no other event can prevent this one, the incidence is 1 − survival."),
}


class Result:
    """The methods that `Path` and `CrossValidation` share.

    Most take `at` and `gamma`, which pick one model from the path, and which `coef` describes.
    """

    def __init__(self, resolver: Resolver, validation: Validation | None = None) -> None:
        self._resolver = resolver
        self._validation = validation
        self._rule_indices: dict[str, GridIndex] = {}

    @property
    def lambdas(self) -> Floats:
        """The grid of λ in decreasing order, of shape (n_lambdas,)."""
        return self._fit.lambdas

    @property
    def penalty(self) -> PenaltyLike:
        """The form of the lasso term: "l1", or an `MCP`, `SCAD` or `SparseGroup` with its setting."""
        penalty = self._fit.penalty
        return penalty if isinstance(penalty, MCP | SCAD | SparseGroup) else "l1"

    @property
    def l1_ratio(self) -> float:
        """The elastic-net mixing parameter. If cross-validation searched several, this is the best."""
        return self._fit.settings.l1_ratio

    @property
    def feature_names(self) -> list[str]:
        """The name of each coefficient's column, such as "age", or "town=York" for a level of a factor."""
        return list(self._fit.encoder.feature_names)

    @property
    def classes(self) -> Array | None:
        """The class labels in the order of the predictions, or None. A binomial model predicts the second class."""
        classes = self._fit.schema.classes
        return None if classes is None else classes.copy()

    def coef(self, at: At = None, scale: CoefScale = "original", *, gamma: float | None = None) -> Floats:
        """Return the coefficients at one λ.

        Parameters
        ----------
        at : float or {"min", "1se", "aicc", "bic", "ebic"}, optional
            A value of λ, or the rule that chooses it. A λ off the grid is solved exactly from the training data, and
            never interpolated. "min" and "1se" (or "lambda_min" and "lambda_1se") need cross-validation. The default
            is the rule that `cv_path` was given, or the only λ of a path that has just one.
        scale : {"original", "standardized"}, default "original"
            Whether each coefficient is per unit of its column, or per standard deviation.
        gamma : float, optional
            For a fit with `relax=True`, the blend of the penalized fit (1) with the unpenalized refit of its active
            columns (0). The default is what the rule chose, or 1 if `at` is a number.

        Returns
        -------
        ndarray of shape (n_features,) or (n_outputs, n_features)
            The coefficients, in the order of `feature_names`. Several responses, or the classes of a multinomial
            model, have a row each.

        Raises
        ------
        DataChangedError
            If λ is off the grid, and the training data have changed since the fit.

        Examples
        --------
        >>> import lambdapath as lp
        >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
        >>> path = lp.fit_path(X, [2, 4, -6, 0])
        >>> path.coef(0.5).round(3).tolist()
        [2.5, -1.5, 0.5]
        """
        choice(scale, "scale", ("original", "standardized"))
        coefs = self._fit.expand(self._model(at, gamma).solution)[0]
        return coefs * self._fit.deviations if scale == "standardized" else coefs

    def selected(self, at: At = None, *, gamma: float | None = None) -> "pd.Series":
        """Return the nonzero coefficients at one λ, by name.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.

        Returns
        -------
        pandas.Series
            The coefficients in the order of `feature_names`, which are its index. With several responses or classes,
            the index has the levels `output` and `feature`.

        Examples
        --------
        >>> import lambdapath as lp
        >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
        >>> lp.fit_path(X, [2, 4, -6, 0]).selected(1.5).round(3).to_dict()
        {'x0': 1.5, 'x1': -0.5}
        """
        return selected_coefficients(self._fit, self._model(at, gamma).solution)

    def intercept(self, at: At = None, *, gamma: float | None = None) -> float | Floats:
        """Return the intercept at one λ.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.

        Returns
        -------
        float or ndarray of shape (n_outputs,)
            The intercept, or one for each output if there are several.
        """
        intercepts = self._model(at, gamma).solution.intercepts[0]
        return float(intercepts[0]) if len(intercepts) == 1 else intercepts.copy()

    def thresholds(self, at: At = None, *, gamma: float | None = None) -> Floats:
        """Return the thresholds of an ordinal model at one λ.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.

        Returns
        -------
        ndarray of shape (n_classes - 1,)
            The t_k in P(y ≤ k) = expit(t_k − η), for each of `classes` but the last. A class whose rows all had zero
            weight lies between equal thresholds, or beyond an infinite one.

        Examples
        --------
        >>> import lambdapath as lp
        >>> path = lp.fit_path([[0], [1], [2], [3]], [1, 2, 3, 3], family="ordinal", lambdas=[10])
        >>> path.thresholds().round(3).tolist()[0]  # The log odds of 1 to 3.
        -1.099
        """
        if (thresholds := self._model(at, gamma).thresholds) is None:
            raise InputError(f"thresholds is for the ordinal family, not {self._fit.family.name}.")
        return thresholds.copy()

    def predict(
        self,
        X: NewData,
        at: At = None,
        kind: Literal["response", "link", "class", "terms"] = "response",
        *,
        gamma: float | None = None,
        offset: RowValues | None = None,
        exposure: RowValues | None = None,
        covariates: NewData | None = None,
        absent: Absent = "error",
        unseen: Unseen = "error",
        threshold: float | None = None,
    ) -> Any:
        """Predict for new rows.

        Parameters
        ----------
        X : array_like, sparse matrix, table, dict or list of dicts
            The new rows. A table's columns are matched by name, and it needs only the variables that the model uses.
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        kind : {"response", "link", "class", "terms"}, default "response"
            "response" is the mean of y: a probability for classes, and the relative hazard for Cox. "link" is the
            linear predictor η, and "class" is the predicted label. "terms" tabulates what each variable adds to η.
        offset, exposure : array_like or str, optional
            A value for each row, which is required if the fit had one. By default each is read from the column of X
            that held it in training.
        covariates : table or array_like, optional
            The rows' covariates, if the fit had any. If people are matched by their IDs, the predictions are in the
            order of the genotypes, with NaN for each person whom this table lacks. Scores leave such people out.
        absent : {"error", "mean"}, default "error"
            For genotypes, what to do with a variant that is absent from them, is repeated or has other alleles. "mean"
            gives everyone its mean in training. Variants are matched by ID and alleles, in either order.
        unseen : {"error", "average", "warn"}, default "error"
            What to do with a level that was not seen in training. "average" gives it the weighted mean effect of the
            factor's levels, and "warn" does so with a warning.
        threshold : float, optional
            For `kind="class"` with two classes, the second is predicted above this probability. The default is 0.5.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The predictions. `kind="terms"` gives a DataFrame whose rows sum to η. Dask input gives a lazy Dask
            collection, and an array on a GPU gives an array on that GPU.

        Examples
        --------
        >>> import lambdapath as lp
        >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
        >>> path = lp.fit_path(X, [2, 4, -6, 0])
        >>> path.predict([[2, 1, 0]], at=1.5).round(3).tolist()
        [2.5]
        """
        model = self._model(at, gamma)
        request = PredictionRequest(self._check_kind(kind, "terms"), unseen, self._check_threshold(threshold, kind))
        values = {"offset": offset, "exposure": exposure} | _beside_x(covariates, absent)
        if kind == "terms":
            return self._contributions(model, X, values, unseen)

        def no_rows() -> Array:
            return model.from_linear(np.empty((0, model.n_outputs)), None, None, request)

        return backend_for(X).map_rows(X, values, partial(model.predict, request), no_rows)

    def score(
        self,
        X: NewData,
        y: RowValues | None = None,
        at: At = None,
        metric: MetricLike | None = None,
        *,
        gamma: float | None = None,
        weights: RowValues | None = None,
        offset: RowValues | None = None,
        exposure: RowValues | None = None,
        strata: RowValues | None = None,
        covariates: NewData | None = None,
        absent: Absent = "error",
        unseen: Unseen = "error",
    ) -> float:
        """Score the model on new rows, by one metric.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The rows to score, as for `predict`.
        y : array_like or str, optional
            Their response. By default it is read from the columns of X that held it in training.
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        metric : str or callable, optional
            Any metric that `cv_path` takes for this family, with the same default, or "coverage" for a quantile. With
            an exposure, it compares rates.
        weights, offset, exposure, strata : array_like or str, optional
            A value for each row. By default each is read from the column of X that held it in training.
        covariates, absent, unseen
            The rows' covariates, and what to do with an absent variant or an unseen level, as for `predict`.

        Returns
        -------
        float
            The score. Higher is better for "r2", "auc", "average_precision", "gini" and "c_index", and lower for the
            others.

        Examples
        --------
        >>> import lambdapath as lp
        >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
        >>> path = lp.fit_path(X, [2, 4, -6, 0])
        >>> round(path.score(X, [2, 4, -6, 0], at=1, metric="mse"), 3)
        3.0
        """
        family = self._fit.family
        chosen = Metric.read(metric, family)
        values = {"y": self._response(y, "score"), "weights": weights, "offset": offset}
        values |= {"exposure": exposure, "strata": strata} | _beside_x(covariates, absent)
        scoring = partial(weighted_score, self._model(at, gamma), chosen, unseen)
        is_sum = chosen.has_row_losses(family)
        sums = backend_for(X).sum_rows(X, values, scoring, is_sum, f"this score, {chosen.name!r}")
        if sums is None:
            raise InputError(NOTHING_TO_SCORE)
        return float(sums[0] / sums[1])

    def survival(
        self,
        X: NewData,
        at: At = None,
        *,
        times: Numbers,
        gamma: float | None = None,
        strata: RowValues | None = None,
        offset: RowValues | None = None,
        covariates: NewData | None = None,
        absent: Absent = "error",
        unseen: Unseen = "error",
    ) -> Floats:
        """Predict survival curves from a Cox model.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The new rows, as for `predict`.
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        times : float or array_like
            The times at which to evaluate the curves. None may be past the longest follow-up in the row's stratum.
        strata, offset : array_like or str, optional
            A value for each row, which is required if the fit had one. By default each is read from the column of X
            that held it in training.
        covariates, absent, unseen
            The rows' covariates, and what to do with an absent variant or an unseen level, as for `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            The probability that each row survives beyond each time.

        Examples
        --------
        >>> import lambdapath as lp
        >>> dose = [[0], [0], [0], [1], [1], [1]]
        >>> time_and_event = [[1, 1], [2, 1], [5, 1], [3, 1], [6, 0], [7, 1]]
        >>> path = lp.fit_path(dose, time_and_event, family="cox", lambdas=[0.01])
        >>> path.survival([[0], [1]], times=[2, 5]).round(2).tolist()
        [[0.51, 0.13], [0.88, 0.68]]
        """
        given = {"offset": offset, "strata": strata} | _beside_x(covariates, absent)
        return self._event_free("survival", X, at, gamma, times, given, unseen)

    def incidence(
        self,
        X: NewData,
        at: At = None,
        *,
        times: Numbers,
        gamma: float | None = None,
        strata: RowValues | None = None,
        offset: RowValues | None = None,
        covariates: NewData | None = None,
        absent: Absent = "error",
        unseen: Unseen = "error",
    ) -> Floats:
        """Predict cumulative incidence curves from a Fine-Gray model.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The new rows, as for `predict`.
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        times : float or array_like
            The times at which to evaluate the curves. None may be past the longest follow-up in the row's stratum.
        strata, offset : array_like or str, optional
            A value for each row, which is required if the fit had one. By default each is read from the column of X
            that held it in training.
        covariates, absent, unseen
            The rows' covariates, and what to do with an absent variant or an unseen level, as for `predict`.

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            The probability that each row has the event by each time, before any competing event.

        Examples
        --------
        >>> import lambdapath as lp
        >>> dose = [[0], [0], [0], [1], [1], [1]]
        >>> time_and_status = [[1, 1], [2, 2], [5, 1], [3, 1], [6, 0], [7, 2]]
        >>> path = lp.fit_path(dose, time_and_status, family=lp.FineGray(cause=1), lambdas=[0.01])
        >>> path.incidence([[0], [1]], times=[2, 5]).round(2).tolist()
        [[0.2, 0.58], [0.1, 0.33]]
        """
        given = {"offset": offset, "strata": strata} | _beside_x(covariates, absent)
        return 1 - self._event_free("incidence", X, at, gamma, times, given, unseen)

    def _event_free(
        self, method: str, X: Any, at: At, gamma: float | None, times: Numbers, given: dict[str, Any], unseen: str
    ) -> Floats:
        """Return the chance of not having had the event by each time, if the family has this `method`."""
        family = self._fit.family
        if not family._predicts_survival or family._curve_name != method:
            owner, remedy = CURVE_FAMILIES[method]
            remedy = remedy if family._predicts_survival else ""
            raise InputError(f"{method} is for the {owner} family, not {family.name}.{remedy}")
        times = np.atleast_1d(as_numbers(times, "times")).ravel()
        reject_where(~(times >= 0), times, "times", "a time must be 0 or more")
        model = self._model(at, gamma)
        new = model.read(X, given, unseen)
        eta = model.linear(new)
        offsets = new.offset(1)
        codes = new.stratum_codes()
        codes = np.zeros(len(eta), np.int64) if codes is None else codes
        eta = eta if offsets is None else eta + offsets
        return family._survival(self._resolver.fit_totals(model), eta, codes, times)

    def save(self, file: FileName) -> None:
        """Write the result as JSON, which `load` reads.

        The file holds no code and no training rows. It does hold summaries of them, such as level names, means and
        histograms. An existing file is replaced only once the new one is complete.

        Parameters
        ----------
        file : str or path
            Where to write.
        """
        write_model(self._fit, self._validation, file)

    @property
    def df(self) -> Floats:
        """The degrees of freedom of the penalized fit at each λ, counting the intercept, of shape (n_lambdas,).

        For the lasso it is the number of nonzero coefficients (Zou, Hastie and Tibshirani, 2007). Ridge, the elastic
        net and groups have fewer, which are computed from the training data on first use.
        """
        return np.array(self._resolver.df())

    def criteria(self) -> "pd.DataFrame":
        """Tabulate the information criteria at each λ.

        AICc, BIC and EBIC are also rules for `at`. AIC is not, since on wide data it keeps far too many columns.
        Tweedie and custom families have no criteria.

        Returns
        -------
        pandas.DataFrame
            A row for each `lambda`, with its `df`, `aic`, `aicc`, `bic` and `ebic`. Lower is better.

        References
        ----------
        Hurvich, C. M. and Tsai, C.-L. (1989). Regression and time series model selection in small samples.
        *Biometrika*, 76(2), 297–307.

        Chen, J. and Chen, Z. (2008). Extended Bayesian information criteria for model selection with large model
        spaces. *Biometrika*, 95(3), 759–771.
        """
        import pandas as pd

        df = self.df
        return pd.DataFrame({"lambda": self.lambdas, "df": df, **criteria(self._fit, df)})

    def evaluate(
        self,
        X: NewData,
        y: RowValues | None = None,
        at: At = None,
        *,
        gamma: float | None = None,
        weights: RowValues | None = None,
        offset: RowValues | None = None,
        exposure: RowValues | None = None,
        strata: RowValues | None = None,
        times: Numbers | None = None,
        subjects: RowValues | None = None,
        by: ByColumns | None = None,
        covariates: NewData | None = None,
        absent: Absent = "error",
        unseen: Unseen = "error",
    ) -> Assessment:
        """Compute every metric, and the calibration, on rows that the fit has not seen.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The rows to score, as for `predict`.
        y : array_like or str, optional
            Their response. By default it is read from the columns of X that held it in training.
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        weights, offset, exposure, strata : array_like or str, optional
            A value for each row. By default each is read from the column of X that held it in training.
        times : float or array_like, optional
            For a Cox or Fine-Gray model, the times at which to compute the Brier score, the AUC and the calibration.
        subjects : array_like or str, optional
            The subject of each (start, stop) row, which `times` requires. Each subject must have only one row.
        by : str, list of str, dict or table, optional
            Columns in whose levels to compare the observed and predicted values, for `Assessment.by`. They may be any
            columns of X or the covariates, in the model or not. A dict or a table gives the values themselves.
        covariates, absent, unseen
            The rows' covariates, and what to do with an absent variant or an unseen level, as for `predict`.

        Returns
        -------
        Assessment
            The scores beside the null model's, the predictions and their calibration.

        Notes
        -----
        A Cox deviance is computed over the risk sets of these rows alone. Compare it with the null model's, and not
        with the curve from `cv_path`.

        Examples
        --------
        >>> import lambdapath as lp
        >>> from sklearn.datasets import load_diabetes
        >>> patients = load_diabetes(as_frame=True, scaled=False).frame
        >>> cv = lp.cv_path(patients[:300], "target")
        >>> cv.evaluate(patients[300:]).scores.loc["rmse"].round().tolist()
        [53.0, 76.0]
        """
        times = read_times(times, subjects, self._fit.family)
        values = {"y": self._response(y, "evaluate"), "weights": weights, "offset": offset}
        values |= {"exposure": exposure, "strata": strata, "subjects": subjects} | _beside_x(covariates, absent)
        model = self._model(at, gamma)
        evaluate_rows = partial(evaluate, self._resolver, model, self._rule(at), unseen=unseen, times=times, by=by)
        with runtime.running():
            return Assessment(backend_for(X).sum_rows(X, values, evaluate_rows, is_sum=False, what="evaluate"))

    def predict_interval(
        self,
        X: NewData,
        at: At = None,
        level: float = 0.9,
        *,
        gamma: float | None = None,
        offset: RowValues | None = None,
        covariates: NewData | None = None,
        absent: Absent = "error",
        unseen: Unseen = "error",
    ) -> Any:
        """Compute CV+ prediction intervals for the y of new rows, after Gaussian or Huber cross-validation.

        The coverage holds on average over rows like the training rows, and not for each kind of row. The intervals are
        made from the held-out residuals, so a `Path` or a loaded model has none. After forward folds, an interval is
        the prediction plus or minus a quantile of the folds' absolute errors.

        Parameters
        ----------
        X : array_like, sparse matrix or table
            The new rows, as for `predict`. They need every variable that any fold's model uses.
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        level : float, default 0.9
            The share of new rows whose y the intervals should cover.
        offset : array_like or str, optional
            A value for each row, as for `predict`.
        covariates, absent, unseen
            The rows' covariates, and what to do with an absent variant or an unseen level, as for `predict`.

        Returns
        -------
        ndarray of shape (n_rows, 2) or (n_rows, n_outputs, 2)
            The lower and upper ends. Dask input gives a lazy Dask array.

        References
        ----------
        Barber, R. F., Candès, E. J., Ramdas, A. and Tibshirani, R. J. (2021). Predictive inference with the
        jackknife+. *Annals of Statistics*, 49(1), 486–507.

        Examples
        --------
        >>> import lambdapath as lp
        >>> from sklearn.datasets import load_diabetes
        >>> patients = load_diabetes(as_frame=True, scaled=False).frame
        >>> lp.cv_path(patients[1:], "target").predict_interval(patients[:1]).round(-1).tolist()
        [[120.0, 300.0]]
        """
        family = self._fit.family
        level = fraction(level, "level")
        if family._quantile_level:
            raise InputError("predict_interval is not for the quantile family. Fit one level for each end.")
        if not family._is_location:
            raise InputError(f"predict_interval is for the gaussian and huber families, not {family.name}.")
        if not self._validation:
            raise InputError("predict_interval is made from held-out residuals, so it needs the result of cv_path.")
        models, residuals, n_rows = self._held_out(*self._resolve(at, gamma))
        intervals = CVPlus.of(models, residuals, n_rows, level, choice(unseen, "unseen", UNSEEN_CHOICES))
        return backend_for(X).map_rows(
            X, {"offset": offset} | _beside_x(covariates, absent), intervals, intervals.empty
        )

    def _held_out(self, lam: float, gamma: float) -> tuple[list[FittedModel], list[Floats], int]:
        """Return each fold's model and held-out residuals, and the number of rows that have a residual."""
        raise NotImplementedError

    def plot(
        self,
        *,
        scale: CoefScale = "standardized",
        x: Literal["lambda", "deviance", "l1"] = "lambda",
        labels: int | None = None,
        outputs: object = None,
        gamma: float | None = None,
        tail: bool = False,
        ax: AxesLike = None,
    ) -> "Figure":
        """Draw the coefficient curves, above the cross-validation curve if there is one.

        Parameters
        ----------
        scale : {"standardized", "original"}, default "standardized"
            Whether coefficients are per standard deviation, so that their sizes can be compared, or per unit.
        x : {"lambda", "deviance", "l1"}, default "lambda"
            The horizontal axis: λ, the share of deviance explained, or the L1 norm of the standardized coefficients.
        labels : int, optional
            How many curves to name in each panel, if they fit. By default, those of the models that cross-validation
            chose, and at least 10, or 6 with several panels.
        outputs : label or list of labels, optional
            The classes or responses to draw, in a panel each. By default, all.
        gamma : float, optional
            The blend of a relaxed fit. By default, the one that the result's rule chose.
        tail : bool, default False
            Whether to show the overfitted end of the path even where it would flatten the rest.
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw: one for each output, and optionally one more for the cross-validation curve.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.

        Examples
        --------
        >>> import lambdapath as lp
        >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
        >>> path = lp.fit_path(X, [2, 4, -6, 0])
        >>> figure = path.plot(x="deviance")
        """
        from lambdapath.presentation.figures.paths import X_LABELS, Y_LABELS, PathFigureOptions, draw_path

        choice(scale, "scale", Y_LABELS)
        choice(x, "x", X_LABELS)
        wanted = self._output_indices(outputs)
        labels = None if labels is None else integer(labels, "labels", 0)
        summary = self._summary()
        gamma = self._plotted_gamma(gamma)
        view = path_view(self._fit, gamma, scale == "standardized")
        curve, marks = curve_view(summary, gamma), rule_marks(summary, gamma)
        curves = [curve] if curve else []
        if curve and not curve.is_winner:  # Also draw the curve of the best γ.
            curves.append(curve_view(summary, self._resolve("min", None)[1]) or curve)
        points = len(self.lambdas) if flag(tail, "tail") else points_to_show(view.drawn[:, wanted], curve, marks)
        options = PathFigureOptions(scale, x, labels, wanted, points, summary.advice())
        return draw_path(view, curves, marks, options, ax)

    def plot_events(self, *, most: int = 30, ax: AxesLike = None) -> "Figure":
        """Draw the ranges of λ over which each column or term is in the model.

        Parameters
        ----------
        most : int, default 30
            The maximum number to draw, taken in their order of entry.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        from lambdapath.presentation.figures.paths import draw_events

        most = integer(most, "most", 1)
        events = PathEvents.exact_if_cheap(self._resolver)
        ranges = events.active_ranges()
        heading = "What is in the model at each λ"
        if len(ranges) > most:
            heading += f": the first {most} of {len(ranges):,} to enter"
        if not events.exact:
            heading += " (to the grid)"
        rules = {rule: (self.lambdas[mark.point], mark.label) for rule, mark in rule_marks(self._summary()).items()}
        return draw_events(dict(list(ranges.items())[:most]), self.lambdas, rules, heading, ax)

    def plot_effects(
        self,
        at: At = None,
        *,
        variables: Names | None = None,
        outputs: object = None,
        gamma: float | None = None,
        ax: AxesLike = None,
    ) -> "Figure":
        """Draw each variable's effect over the distribution of its training rows, the largest effect first.

        All panels have the same scale. More than four straight lines share one bar chart, unless they are named in
        `variables`, or `ax` has an axes for each.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        variables : str or list, optional
            The variables or interactions to draw, as in "age" or "age:sex". By default, the 48 largest effects or, for
            genotypes, the covariates and the 6 largest variants.
        outputs : label or list of labels, optional
            The classes or responses to draw. By default, all.
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, with one for each panel. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        from lambdapath.presentation.figures.effects import EffectFigure

        fit = self._fit
        model = self._model(at, gamma)
        effect_lists = {output: EffectList(fit, model, output) for output in self._output_indices(outputs)}
        terms = ranked_terms(effect_lists.values()).tolist()
        notes = [Explanation(self._summary(), model).describe_lambda()]
        if variables is not None:
            terms = self._named_terms(variables, terms)
        elif len(variants := list(filter(fit.schema.is_variant, terms))) > MAX_PLOTTED_VARIANTS:
            notes.append(f"the {MAX_PLOTTED_VARIANTS} largest of {len(variants):,} variants")
            covariates = [term for term in terms if not fit.schema.is_variant(term)]
            terms = covariates[:MAX_PLOTTED_EFFECTS] + variants[:MAX_PLOTTED_VARIANTS]
        elif len(terms) > MAX_PLOTTED_EFFECTS:
            notes.append(f"the {MAX_PLOTTED_EFFECTS} largest of {len(terms):,} effects")
            terms = terms[:MAX_PLOTTED_EFFECTS]
        heading = f"{title(fit, 'model')}\n{'; '.join(notes)}"
        return EffectFigure(fit, effect_lists).draw(terms, heading, ax, joins_lines=variables is None)

    def plot_relativities(
        self, at: At = None, *, factors: Names | None = None, gamma: float | None = None, ax: AxesLike = None
    ) -> "Figure":
        """Draw the `relativities` of each factor's levels, or of each term's bands, above their exposure.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        factors : str or list of str, optional
            The factors to draw, up to 20. By default, all.
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, with one for each panel. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        from lambdapath.presentation.figures.effects import draw_relativities

        model = self._model(at, gamma)
        table = relativities_table(self._resolver, model)
        known = list(table["factor"].unique())
        wanted = known if factors is None else _as_list(factors)
        if not 0 < len(wanted) <= MAX_PLOTTED_FACTORS or set(wanted) - set(known):
            raise InputError(
                Argument("factors"), f" must name from 1 to {MAX_PLOTTED_FACTORS} of {format_list(known)}."
            )
        heading = f"Relativities at {Explanation(self._summary(), model).describe_lambda()}"
        exposure = weight_name(self._fit, with_offset=True)
        return draw_relativities(table[table["factor"].isin(wanted)], heading, exposure, ax)

    def plot_genome(
        self,
        at: At = None,
        *,
        scale: CoefScale = "standardized",
        labels: int = 10,
        outputs: object = None,
        gamma: float | None = None,
        ax: AxesLike = None,
    ) -> "Figure":
        """Draw the weights of a model of genotypes along the chromosomes.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        scale : {"standardized", "original"}, default "standardized"
            Whether a weight is per standard deviation, which shows how much the variant adds to the score, or per copy
            of its effect allele, which is larger for a rare variant.
        labels : int, default 10
            How many of the largest weights to name, if their names fit.
        outputs : label or list of labels, optional
            The classes or responses to draw, in a panel each. By default, all.
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, with one for each output. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        from lambdapath.presentation.figures.genome import Y_LABELS, draw_genome

        choice(scale, "scale", Y_LABELS)
        labels = integer(labels, "labels", 0)
        model = self._model(at, gamma)
        heading = f"{title(self._fit, 'model')}, at {Explanation(self._summary(), model).describe_lambda()}"
        return draw_genome(self._fit, model.solution, self._output_indices(outputs), scale, labels, heading, ax)

    def _summary(self, at: At = None) -> ModelSummary:
        """Summarize the result at the rule that `at` names, if any, and at `MARKED_RULES` after cross-validation."""
        rules = [rule] if (rule := self._rule(at)) else []
        if self._validation:
            rules += MARKED_RULES
        chosen = {rule: self._rule_index(rule) for rule in rules}
        return ModelSummary(self._fit, self._validation, chosen, self._resolver.balance)

    def _plotted_gamma(self, given: float | None) -> float:
        if given is None:
            return self._resolve(None, None)[1] if self._validation else 1.0
        gamma = number(given, "gamma", 0, 1, closed=True)
        if self._fit.refits is None:
            self._model(self.lambdas.item(0), gamma)  # raises if gamma < 1, since there is no refit to blend
        return gamma

    def _output_indices(self, given: Any) -> list[int]:
        known = self._fit.output_labels
        wanted = known if given is None else _as_list(given)
        if not wanted or any(output not in known for output in wanted):
            raise InputError(Argument("outputs"), f" must be some of {format_list(known)}, not {given!r}.")
        return [known.index(output) for output in wanted]

    def _named_terms(self, variables: Any, terms: list[int]) -> list[int]:
        by_name = {self._fit.encoder.term_name(term): term for term in terms}
        names = [self._fit.schema.key(variable) for variable in _as_list(variables)]
        if not 0 < len(names) <= MAX_PLOTTED_EFFECTS:
            raise InputError(Argument("variables"), f" must name from 1 to {MAX_PLOTTED_EFFECTS} variables.")
        for name in names:
            if name not in by_name:
                message = f" names {name!r}, which has no effect of its own at this λ.{suggestion(name, by_name)}"
                raise InputError(Argument("variables"), message)
        return [by_name[name] for name in names]

    def events(self) -> "pd.DataFrame":
        """Find the λ at which each column or term enters or leaves the model.

        Events are located to a relative 1e-6, by solving between grid points. For the Gaussian lasso every one is
        found. In other models, a column that enters and leaves again between two grid points can be missed. With
        `MCP`, `SCAD` or `SparseGroup`, each event is only placed between `lambda_above` and `lambda` on the grid.

        Returns
        -------
        pandas.DataFrame
            A row for each event by decreasing `lambda`, with its `feature`, the `event` ("enters" or "leaves") and the
            coefficient's `sign`, which is 0 for a term of several columns. A model without its training data warns,
            and places each event between `lambda_above` and `lambda`.

        Examples
        --------
        >>> import lambdapath as lp
        >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
        >>> path = lp.fit_path(X, [2, 4, -6, 0])
        >>> path.events().round(3)
           lambda feature   event  sign
        0     3.0      x0  enters     1
        1     2.0      x1  enters    -1
        2     1.0      x2  enters     1
        """
        exact = self._resolver.source is not None
        if not exact and self.l1_ratio > 0 and self._fit.penalty._has_exact_events:
            message = "This model has no training data, so events are located to the grid: each lies between "
            warn(PathWarning(message + "lambda_above and lambda."))
        return PathEvents(self._resolver, exact).table()

    def table(self, at: At = None, *, gamma: float | None = None) -> "pd.DataFrame":
        """Tabulate the coefficients at one λ.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.

        Returns
        -------
        pandas.DataFrame
            A row for each column, with its coefficient on both scales, its sign, and the λ at which it first `entered`
            (infinite if it was there from the start, and NaN if never). Where they apply, there are also its `ratio`,
            such as an odds ratio, an indicator's number of `rows`, a term's `variable`, and the label of its `group`.
        """
        model = self._model(at, gamma)
        return coefficient_table(self._fit, model, PathEvents.exact_if_cheap(self._resolver))

    def effects(self, at: At = None, *, gamma: float | None = None) -> "pd.DataFrame":
        """Tabulate the whole model by variable, so that it can be read or applied without Python.

        A row of data matches one line of each variable, by `level` or by `low` ≤ x < `high`. Its linear predictor is
        the `effect` of the line "(base)", plus `effect` + `slope` × x for each line that it matches. Effects are
        measured from each variable's base level, so they are not the coefficients that `coef` returns.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.

        Returns
        -------
        pandas.DataFrame
            A line for each level, band or straight piece of each variable in the model, and for each pair of them in an
            interaction.
        """
        return effects_table(self._fit, self._model(at, gamma).solution)

    def relativities(self, at: At = None, *, gamma: float | None = None) -> "pd.DataFrame":
        """Tabulate the rating factors of a model with a log link.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.

        Returns
        -------
        pandas.DataFrame
            A row for each `level` or band of each `factor`, with its `exposure`, its `observed` and `fitted` rates, and
            its `relativity`: the model's rate relative to the most exposed level, which `base` marks.
        """
        return relativities_table(self._resolver, self._model(at, gamma))

    def explain(self, at: At = None, *, gamma: float | None = None) -> str:
        """Describe the model at one λ in plain words.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.

        Returns
        -------
        str
            Text to print: how λ was chosen, the intercept, each variable's effect by size, and any cautions.
        """
        return Explanation(self._summary(at), self._model(at, gamma)).text()

    def equation(
        self, at: At = None, *, gamma: float | None = None, digits: int = 6, times: Numbers | None = None
    ) -> str:
        """Write out the fitted equation.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        digits : int, default 6
            The minimum number of significant digits. More are shown where fewer would not reproduce the predictions.
        times : float or array_like, optional
            For a survival model, the times at which to give the baseline, from which absolute risks follow.

        Returns
        -------
        str
            The equation of the linear predictor η, and how the prediction follows from it.
        """
        digits = min(integer(digits, "digits"), MAX_DIGITS)
        model = self._model(at, gamma)
        return Equation(self._fit, model, digits, self._baseline(model, times)).text()

    def to_sql(
        self,
        at: At = None,
        table: str | Sequence[str] = "data",
        *,
        gamma: float | None = None,
        keep: str | Sequence[str] = (),
        kind: Literal["response", "link"] = "response",
        dialect: Literal["duckdb", "sqlite", "postgres", "mysql", "snowflake", "bigquery", "spark", "tsql"]
        | None = None,
        unseen: Literal["error", "average"] = "error",
        times: Numbers | None = None,
    ) -> str:
        """Write the model as one SQL query.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        table : str or tuple of str, default "data"
            The table to select from, or a tuple such as (schema, table). Names are quoted.
        keep : str or list of str, default ()
            Columns to copy to the result, such as a key.
        kind : {"response", "link"}, default "response"
            Whether to compute the mean of y or the linear predictor.
        dialect : {"duckdb", "sqlite", "postgres", "mysql", "snowflake", "bigquery", "spark", "tsql"}, optional
            The database to write for. By default the query runs on any of the first three.
        unseen : {"error", "average"}, default "error"
            What to do with a level that was not seen in training. A query cannot raise an error, so "error" gives that
            row NULL. "average" gives the level the weighted mean effect of the factor's levels.
        times : float or array_like, optional
            For a survival model, each time t adds the column `survival_t`, or `incidence_t` for competing risks. It is
            NULL in a stratum whose follow-up ended sooner.

        Returns
        -------
        str
            A SELECT that gives each row's `prediction`. It is NULL for a row that `predict` would refuse.

        Examples
        --------
        >>> import sqlite3
        >>> import lambdapath as lp
        >>> path = lp.fit_path([[-1], [1]], [-3, 3], lambdas=[1.0], feature_names=["dose"])
        >>> database = sqlite3.connect(":memory:")
        >>> _ = database.execute("CREATE TABLE patients AS SELECT 2.0 AS dose")
        >>> database.execute(path.to_sql(table="patients")).fetchall()
        [(4.0,)]
        >>> database.close()
        """
        parts = _names(table, "table")
        if not parts:
            raise InputTypeError(Argument("table"), " must name a table.")
        choice(kind, "kind", ("response", "link"))
        averages = choice(unseen, "unseen", SQL_UNSEEN_CHOICES) == "average"
        sql = SqlWriter(None if dialect is None else choice(dialect, "dialect", DIALECTS))
        model, kept = self._model(at, gamma), list(dict.fromkeys(_names(keep, "keep")))
        return ScoringQuery(sql, self._fit, model, kept, kind, averages, self._baseline(model, times)).text(parts)

    def to_workbook(
        self,
        file: FileName,
        at: At = None,
        *,
        gamma: float | None = None,
        times: Numbers | None = None,
        assessment: Assessment | None = None,
    ) -> None:
        """Write the model as an Excel workbook of rounded tables, from which it can be applied by hand.

        The first sheet says how to apply the tables, and how closely they reproduce the predictions. Each variable in
        the model has a sheet, with the weight and the observed and fitted values of the training rows. Each interaction
        has a two-way grid. A loaded model gives the same tables, but only the totals that its file kept.

        Parameters
        ----------
        file : str or path
            Where to write. Its name must end in ".xlsx".
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        times : float or array_like, optional
            For a survival model, the times at which to list the baseline. By default they are a round grid.
        assessment : Assessment, optional
            The result of `evaluate` or `assess`, whose scores and comparisons get a sheet.

        Raises
        ------
        DataChangedError
            If the training data have changed since the fit.

        Examples
        --------
        >>> import lambdapath as lp
        >>> import pandas as pd
        >>> cars = pd.DataFrame({"area": ["city", "city", "town"], "claims": [3, 5, 2]})
        >>> lp.fit_path(cars, "claims", family="poisson", lambdas=[0.1]).to_workbook("tariff.xlsx")
        >>> pd.read_excel("tariff.xlsx", "area", header=3).iloc[:, :4]
          Level  Relativity  Rows  Observed
        0  city       1.000     2         4
        1  town       0.545     1         2
        """
        from lambdapath import __version__
        from lambdapath.presentation.workbook.sheets import Workbook

        if check_writable(file) and not os.fspath(file).lower().endswith(".xlsx"):
            raise InputError(f"Cannot write {os.fspath(file)!r}: the name of a workbook must end in .xlsx.")
        checked = None if times is None else baseline_times(times, self._fit.family)
        record = self._record_of(assessment)
        book = Workbook(self._resolver, self._summary(at), self._model(at, gamma), checked, record, __version__)
        with replacing(file) as draft:
            write_sheets(book.sheets(), draft)

    def to_score_file(self, file: FileName, at: At = None, *, gamma: float | None = None) -> None:
        """Write the weights of a model of genotypes as a scoring file, with the columns of the PGS Catalog.

        `plink2 --nonfounders --score FILE 1 4 6 header cols=+scoresums` reads it. The score is the variants' part of
        the linear predictor, without the intercept and the covariates.

        Parameters
        ----------
        file : str or path
            Where to write. The file has a line for each variant with a weight, and tabs between its `rsID`, `chr_name`,
            `chr_position`, `effect_allele`, `other_allele`, `effect_weight` (per copy) and `allelefrequency_effect`.
            A missing call counts as twice that frequency, which is the one in the training rows.
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.

        References
        ----------
        Lambert, S. A. and others (2021). The Polygenic Score Catalog as an open database for reproducibility and
        systematic evaluation. *Nature Genetics*, 53(4), 420–425.
        """
        write_score_file(self._fit, self._model(at, gamma).solution, file)

    def report(
        self,
        file: FileName,
        at: At = None,
        *,
        gamma: float | None = None,
        assessment: Assessment | None = None,
        times: Numbers | None = None,
    ) -> None:
        """Write an HTML report that opens with plain findings, and in which the reader can move λ.

        It is one file, and works offline.

        Parameters
        ----------
        file : str or path
            Where to write.
        at, gamma
            The model that the page opens with, as for `coef`. Without cross-validation, the default is the middle of
            the grid.
        assessment : Assessment, optional
            The result of `evaluate` or `assess`, whose scores and figures are added to the page. The findings quote
            it while the page shows the model that it assessed.
        times : float or array_like, optional
            For a survival model without strata, the times by which the findings give the chance of the event. The
            default is the assessment's first time, or else about the median time of the events.
        """
        from lambdapath.presentation.report import render_report

        fit, record = self._fit, self._record_of(assessment)
        horizons = read_times(times, None, fit.family)
        if horizons is not None and "strata" in fit.schema.roles:
            raise InputError(Argument("times"), " is for a report without strata, since each has its own chances.")
        if horizons is None and record and len(record.brier):
            horizons = record.brier.index.to_numpy()[:1]
        if at is None and not self._validation:
            at = self.lambdas.item(len(self.lambdas) // 2)
        summary = self._summary(at)
        model = self._model(at, gamma)
        with replacing(file) as draft:
            events = PathEvents.exact_if_cheap(self._resolver)
            sections = assessment._report_sections() if assessment else []
            draft.write_text(render_report(summary, model, events, record, sections, horizons), "utf-8")

    def __repr__(self) -> str:
        return encodable(self._summary().text())

    def _repr_html_(self) -> str:
        """Show the summary in a notebook, followed after cross-validation by the chosen model."""
        html = self._summary().html()
        if self._validation:
            model = Explanation(self._summary(), self._model(None, None)).html()
            html += f"\n<details open><summary>The chosen model</summary>\n{model}\n</details>"
        return f"<div>{html}</div>"

    @property
    def _fit(self) -> Fit:
        return self._resolver.fit

    def _rule_index(self, name: str) -> GridIndex:
        """Return the grid point that the named rule chooses."""
        if name not in self._rule_indices:
            rule = RULES.get(name)
            if rule is None or (rule.needs_folds and not self._validation):
                usable = format_list([key for key in RULES if self._validation or not RULES[key].needs_folds])
                hint = "" if self._validation else " 'min' and '1se' come from cv_path."
                raise InputError(
                    Argument("at"), f" must be a value of λ or one of {usable}, not {name or None!r}.{hint}"
                )
            self._rule_indices[name] = rule.choose(self._resolver, self._validation)
        return self._rule_indices[name]

    def _rule(self, at: float | str | None) -> str | None:
        """Return the name of the rule that `at` stands for: None for a number, and "" if `at` is needed but absent."""
        if at is None and self._validation:
            return self._validation.rule
        if at is None:
            return None if len(self.lambdas) == 1 else ""
        return rule_name(at) if isinstance(at, str) else None

    def _resolve(self, at: float | str | None, gamma: float | None) -> tuple[float, float]:
        """Turn the caller's `at` and `gamma` into values of λ and γ."""
        gamma = None if gamma is None else number(gamma, "gamma", 0, 1, closed=True)
        if (rule := self._rule(at)) is not None:
            index = self._rule_index(rule)
            return self.lambdas.item(index.lam), self._fit.gammas[index.gamma] if gamma is None else gamma
        at = self.lambdas.item(0) if at is None else at  # Here `at` is None only if the grid has one λ.
        lam = number(at.item() if isinstance(at, np.ndarray) and not at.ndim else at, "at", closed=True)
        return lam, 1.0 if gamma is None else gamma

    def _model(self, at: float | str | None, gamma: float | None) -> FittedModel:
        return self._resolver.model(*self._resolve(at, gamma))

    def _record_of(self, assessment: Assessment | None) -> AssessmentRecord | None:
        """Return an assessment's record, if it is of the same outcome as this model."""
        if assessment is None:
            return None
        if not isinstance(assessment, Assessment):
            raise InputTypeError(Argument("assessment"), f" must be an Assessment, not {type(assessment).__name__}.")
        check_same_outcome(assessment._record, self._fit)
        return assessment._record

    def _baseline(self, model: FittedModel, times: Numbers | None) -> Baseline | None:
        if times is None:
            return None
        checked = baseline_times(times, self._fit.family)
        return Baseline.of(self._fit.family, self._resolver.fit_totals(model), checked)

    def _response(self, y: Any, method: str) -> Any:
        """Return y, or else the names of the columns that held it in training."""
        names = self._fit.schema.roles["y"]
        if y is None and not names:
            raise InputTypeError(f"{method} needs y.")
        return tuple(names or ()) if y is None else y

    def _contributions(self, model: FittedModel, X: Any, values: dict[str, Any], unseen: str) -> Any:
        import pandas as pd

        fit = self._fit
        backend = backend_for(X)
        parts = Contributions.at(fit, model)
        columns = pd.Index(parts.names)
        if fit.n_outputs > 1:
            columns = pd.MultiIndex.from_product([fit.output_labels, parts.names], names=["output", "variable"])
        found = backend.map_rows(X, values, partial(parts.of_rows, unseen), parts.of_no_rows)
        return backend.as_frame(X, found, columns)

    def _check_kind(self, kind: str, *also_allowed: str) -> str:
        usual = ("response", "link", "class") if self._fit.family._is_classifier else ("response", "link")
        return choice(kind, "kind", (*usual, *also_allowed))

    def _check_threshold(self, threshold: float | None, kind: str) -> float:
        if threshold is None:
            return DEFAULT_THRESHOLD
        if kind != "class" or len(self._fit.prediction_labels) > 1:
            raise InputError(Argument("threshold"), " is for a binomial model, with ", Use(kind="class"), ".")
        return number(threshold, "threshold", 0, 1, closed=True)


def fit_of(result: Result) -> Fit:
    """Return a result's `Fit`. This and the next three functions are the command line's access to private state."""
    return result._fit


def remember_file_options(result: Result, options: dict[str, Any]) -> None:
    """Store how the command line read the training file, so that it can read new files in the same way."""
    result._resolver.replace_fit(result._fit.with_file_options(result._fit.file_options | options))


def without_codebook(result: Result) -> Result:
    """Return the same model for rows whose codes the command line has already read, perhaps under other flags."""
    plain = object.__new__(type(result))
    vars(plain).update(vars(result), _resolver=Resolver(result._fit.with_file_options({}), result._resolver.source))
    return plain


def variables_in_use(result: Result, at: float | str | None, gamma: float | None) -> list[Variable]:
    """Return the variables that prediction needs at this λ."""
    model = result._model(at, gamma)
    return [model.schema.variable(position) for position in model.variables.tolist()]


def _beside_x(covariates: Any, absent: str) -> dict[str, Any]:
    """Return those of these arguments that were given, which go to `read_new` with the roles."""
    given = {} if covariates is None else {"covariates": on_host(covariates)}
    return given if choice(absent, "absent", ABSENT_CHOICES) == "error" else given | {"absent": absent}


def _as_list(given: Any) -> list[Any]:
    return list(given) if np.iterable(given) and not isinstance(given, str) else [given]


def _names(given: Any, argument: str) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) and name for name in names):
        raise InputTypeError(Argument(argument), f" must be a name or a list of names, not {given!r}.")
    return list(names)
