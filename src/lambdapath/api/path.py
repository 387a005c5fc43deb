"""`Path` and `CrossValidation`, which `fit_path` and `cv_path` return. Their shared methods are in `result.py`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.api.result import Result
from lambdapath.api.signatures import At, AxesLike
from lambdapath.errors import DataChangedError
from lambdapath.families import Family
from lambdapath.presentation.paths import search_curves
from lambdapath.results.model import FittedModel
from lambdapath.results.records import CvCurve, Validation
from lambdapath.results.resolver import Resolver
from lambdapath.selection.folded import FoldedData
from lambdapath.selection.rules import RuleName

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Path(Result):
    """The solutions for a decreasing grid of λ, as `fit_path` returns them.

    The attributes describe the whole path. Methods such as `coef`, `predict` and `explain` take `at`, which is any
    λ ≥ 0 or an information criterion such as "bic". A path refers to its training data in order to solve a λ off the
    grid. A saved or pickled path leaves them out.

    Examples
    --------
    >>> import lambdapath as lp
    >>> X = [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]
    >>> path = lp.fit_path(X, [2, 4, -6, 0], lambdas=[2.5, 1.5, 0.5])
    >>> path.n_nonzero.tolist()
    [1, 2, 3]
    >>> path.coefs.round(3).tolist()
    [[0.5, 0.0, 0.0], [1.5, -0.5, 0.0], [2.5, -1.5, 0.5]]
    """

    @property
    def family(self) -> Family:
        """The family that was fitted, with its parameters."""
        return self._fit.family

    @property
    def lambda_max(self) -> float:
        """The smallest λ at which every penalized coefficient is zero. For ridge it is infinite."""
        return self._fit.lambda_max

    @property
    def stop_reason(self) -> str:
        """Why the path ends where it does, in words."""
        return self._fit.stop_reason

    @property
    def coefs(self) -> Floats:
        """The coefficients in original units, of shape (n_lambdas, n_features) or (n_lambdas, n_outputs, n_features).

        They are stored sparsely and expanded on each use, so keep the array if you need it repeatedly.
        """
        return self._fit.expand(self._fit.solution)

    @property
    def intercepts(self) -> Floats:
        """The intercepts, of shape (n_lambdas,) or (n_lambdas, n_outputs)."""
        intercepts = self._fit.solution.intercepts
        return intercepts[:, 0] if self._fit.n_outputs == 1 else intercepts

    @property
    def n_nonzero(self) -> Ints:
        """The number of columns with a nonzero coefficient at each λ, of shape (n_lambdas,)."""
        return self._fit.solution.n_nonzero

    @property
    def deviance_explained(self) -> Floats:
        """The share of the null model's deviance that each λ explains on the training rows, of shape (n_lambdas,)."""
        return self._fit.solution.deviance_explained

    @property
    def kkt(self) -> Floats:
        """The largest violation of the optimality conditions at each λ, of shape (n_lambdas,).

        It is taken over all columns, relative to the slope of each one's penalty, and is what `tol` bounds.
        """
        return self._fit.solution.kkt

    @property
    def converged(self) -> Mask:
        """Whether each λ was solved to within `tol`, of shape (n_lambdas,)."""
        return self._fit.solution.converged

    @property
    def n_iter(self) -> Ints:
        """The number of iterations that each λ took, of shape (n_lambdas,)."""
        return self._fit.solution.n_iter

    @property
    def trace(self) -> list[Floats] | None:
        """For each λ, the coefficients at its start and after each iteration. It is None unless `trace=True`."""
        return self._fit.trace


class CrossValidation(Result):
    """A path with its cross-validation curve and a chosen λ, as `cv_path` returns it.

    Methods such as `coef`, `predict` and `explain` use the fit on all rows, at the chosen λ unless they are given `at`.
    If several values of `l1_ratio` or `gamma` were searched, the attributes describe the best, and `results` has all.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> cv = lp.cv_path(patients, "target", folds=5)
    >>> cv.fold_scores.shape
    (5, 100)
    >>> bool(cv.lambda_min == cv.lambdas[cv.mean.argmin()])
    True
    """

    _validation: Validation

    def __init__(
        self,
        resolver: Resolver,
        validation: Validation,
        folds: Sequence[Resolver] = (),
        folded: FoldedData | None = None,
    ) -> None:
        super().__init__(resolver, validation)
        self._folds = folds
        self._folded = folded
        self._fold_ids = folded and folded.ids

    @property
    def path(self) -> Path:
        """The path that was fitted on all rows."""
        return Path(self._resolver)

    @property
    def at(self) -> RuleName:
        """The rule that chooses λ when a method is not given `at`."""
        return cast(RuleName, self._validation.rule)

    @property
    def stop_reason(self) -> str:
        """Why the search ends at its last λ, in words."""
        return self._fit.stop_reason

    @property
    def mean(self) -> Floats:
        """The mean of the folds' scores at each λ, weighted by the folds' total weights, of shape (n_lambdas,).

        With a hold-out, it is the score of all the held-out rows.
        """
        return self._validation.best.mean[self._rule_index("min").gamma].copy()

    @property
    def se(self) -> Floats:
        """The standard error of `mean` at each λ, of shape (n_lambdas,)."""
        return self._validation.best.se[self._rule_index("min").gamma].copy()

    @property
    def lambda_min(self) -> float:
        """The λ with the best mean score. A tie goes to the largest."""
        return self._resolve("min", None)[0]

    @property
    def lambda_1se(self) -> float:
        """The largest λ whose mean score is within one standard error of the best."""
        return self._resolve("1se", None)[0]

    @property
    def gamma_min(self) -> float:
        """The blend γ that goes with `lambda_min`. It is 1 unless the fit is relaxed."""
        return self._resolve("min", None)[1]

    @property
    def gamma_1se(self) -> float:
        """The blend γ that goes with `lambda_1se`. It is 1 unless the fit is relaxed."""
        return self._resolve("1se", None)[1]

    @property
    def fold_ids(self) -> Array | None:
        """The fold that held out each row, of shape (n_rows,) or (n_repeats, n_rows).

        A hold-out is fold 0. A row that was never held out has −1, as those of the first block of forward folds do. It
        is None for a loaded model and for Dask input.
        """
        return None if self._fold_ids is None else np.array(self._fold_ids)

    @property
    def fold_scores(self) -> Floats:
        """Each fold's score on its held-out rows, of shape (n_folds, n_lambdas)."""
        return self._validation.fold_scores.copy()

    @property
    def fold_paths(self) -> list[Path]:
        """The path that each fold fitted on its training rows. For a loaded model the list is empty."""
        return list(map(Path, self._complete_folds))

    def results(self) -> "pd.DataFrame":
        """Tabulate every point that cross-validation tried.

        Returns
        -------
        pandas.DataFrame
            A row for each `l1_ratio`, `gamma` and `lambda`, with its `mean` score, `se` and `n_nonzero`. A point is
            `eligible` to be chosen if it converged on all rows and in every fold, and has a finite score.
        """
        import pandas as pd

        def table_of(curve: CvCurve) -> "pd.DataFrame":
            columns: dict[str, Any] = {"l1_ratio": curve.l1_ratio, "gamma": curve.gammas[:, None]}
            columns["lambda"] = curve.lambdas
            columns |= {name: getattr(curve, name) for name in ("mean", "se", "n_nonzero", "eligible")}
            shape = curve.mean.shape
            return pd.DataFrame({name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()})

        return pd.concat(map(table_of, self._validation.curves), ignore_index=True)

    def out_of_fold(
        self, at: At = None, kind: Literal["response", "link", "class"] = "response", *, gamma: float | None = None
    ) -> Array:
        """Predict each training row from the fold that held it out.

        Parameters
        ----------
        at : float or str, optional
            The λ or the rule that chooses it, as for `coef`.
        gamma : float, optional
            The blend of a relaxed fit, as for `coef`.
        kind : {"response", "link", "class"}, default "response"
            What to predict, as for `predict`.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_outputs)
            The predictions, averaged over any repeats. A row that was never held out gets NaN.
        """
        self._check_kind(kind)
        lam, gamma = self._resolve(at, gamma)
        source = self._resolver.require_source("out-of-fold predictions are made from them")
        assert self._folded
        with source.running():
            source.check()
            return self._folded.predict_held_out([fold.model(lam, gamma) for fold in self._folds], kind)

    def plot_search(self, *, ax: AxesLike = None) -> "Figure":
        """Draw the cross-validation curve of each `l1_ratio` that was tried, and of each `gamma` of a relaxed fit.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, with one for each search. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        from lambdapath.presentation.figures.paths import draw_search

        return draw_search(search_curves(self._summary()), self._rule_index("min").lam, ax)

    def __reduce__(self) -> tuple[Any, ...]:
        return CrossValidation, (self._resolver, self._validation, self._folds), {"_fold_ids": self._fold_ids}

    def __copy__(self) -> "CrossValidation":
        return self  # The result is immutable, and the default copy would go through __reduce__ and lose the data.

    def __deepcopy__(self, memo: dict[int, Any]) -> "CrossValidation":
        return self

    def _held_out(self, lam: float, gamma: float) -> tuple[list[FittedModel], list[Floats], int]:
        source = self._resolver.require_source("prediction intervals are made from their residuals")
        assert self._folded
        with source.running():
            source.check()
            models = [fold.model(lam, gamma) for fold in self._folds]
            residuals, n_rows = self._folded.residuals(models)
        if "forward" in self._fit.schema.roles:
            # The early folds' models are out of date, so the errors of all past forecasts go around the latest one.
            return [self._resolver.model(lam, gamma)], [np.concatenate(residuals)], n_rows
        return models, residuals, n_rows

    @cached_property
    def _complete_folds(self) -> list[Resolver]:
        """The folds with their baseline hazards or level totals, which are costly and so are computed on first use."""
        source = self._resolver.source
        if source is None or not self._fit.has_totals:
            return list(self._folds)
        try:
            with source.running():
                source.check()
                return [fold.completed() for fold in self._folds]
        except (DataChangedError, OSError):  # The coefficients are still right without the totals.
            return list(self._folds)
