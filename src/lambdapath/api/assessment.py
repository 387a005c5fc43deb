"""`Assessment` and `Stability`, which `evaluate`, `assess` and `stability` return."""

from typing import TYPE_CHECKING

import numpy as np

from lambdapath._support.types import Array
from lambdapath.api.signatures import AxesLike
from lambdapath.evaluation.assessment import AssessmentRecord
from lambdapath.evaluation.stability import THRESHOLD, SelectionFrequencies
from lambdapath.inputs.arguments import integer
from lambdapath.presentation.evaluation import assessment_summaries, stability_summary
from lambdapath.presentation.formatting import Section, encodable, html_figure, sections_html

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Assessment:
    """How well a model predicts rows that it has not seen, as `evaluate` and `assess` return it.

    Print it for a summary. It can be pickled, and passed to a result's `report`.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> assessment = lp.cv_path(patients[:300], "target").evaluate(patients[300:])
    >>> assessment.predictions.shape
    (142,)
    >>> assessment.calibration.columns.tolist()
    ['predicted', 'observed', 'weight']
    """

    def __init__(self, record: AssessmentRecord) -> None:
        self._record = record

    @property
    def scores(self) -> "pd.DataFrame":
        """A row for each metric, with the model's `score` and that of the `null` model.

        The null model has only the unpenalized columns, if there are any. After `assess` there is also the score's
        standard error, `se`. A metric that has no value on these rows, such as AUC on one class, is NaN. The best
        value of `observed_over_predicted` and of `calibration_slope` is 1.
        """
        return self._record.scores.copy()

    @property
    def predictions(self) -> Array:
        """The prediction for each row, as `predict` gives it. A row that `assess` never held out has NaN."""
        return self._record.predictions.copy()

    @property
    def calibration(self) -> "pd.DataFrame":
        """The mean `predicted` and `observed` values, and the total `weight`, in ten bins of the prediction.

        Several outputs have separate bins for each `output`. A Cox model has them for each `time`, for the probability
        of an event by then, so without `times` the table is empty.
        """
        table = self._record.calibration
        return table[[*table.columns.intersection(["output", "time"]), "predicted", "observed", "weight"]].copy()

    @property
    def by(self) -> "pd.DataFrame":
        """The total `weight` and the mean `observed` and `predicted` values, in each `level` of each `variable`.

        The variables are those that `by=` gave, and `se` is the standard error of the difference. Numbers and dates
        with many values are in about ten bands, and missing values are a level. Several outputs have rows for each
        `output`. A Cox model has the probability of an event by each `time` or, without `times`, the events per row.
        """
        return self._record.by.copy()

    @property
    def brier(self) -> "pd.DataFrame":
        """The Brier score of a Cox model at each of `times`. The one in `scores` is their mean."""
        return self._record.brier.copy()

    @property
    def auc(self) -> "pd.DataFrame":
        """The AUC of a Cox model for an event by each of `times`. The one in `scores` is their mean."""
        return self._record.auc.copy()

    @property
    def folds(self) -> "pd.DataFrame":
        """A row for each outer fold, with the model that it chose and its scores. After `evaluate` there is one row."""
        return self._record.choices.copy()

    def plot(self, *, ax: AxesLike = None) -> "Figure":
        """Draw the calibration and lift, and the ROC curve for two classes. For Cox, draw survival by risk group.

        Each variable of `by` gets a panel too. Error bars and bands are at 95%, and take the rows as independent.

        Parameters
        ----------
        ax : matplotlib.axes.Axes or list of them, optional
            Where to draw, with one for each panel. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        from lambdapath.presentation.figures.evaluation import draw_assessment

        return draw_assessment(self._record, ax)

    def __repr__(self) -> str:
        return encodable("\n\n".join(summary.text() for summary in assessment_summaries(self._record)))

    def _repr_html_(self) -> str:
        return sections_html(summary.section() for summary in assessment_summaries(self._record))

    def _report_sections(self) -> list[Section]:
        from lambdapath.presentation.figures.evaluation import by_panels, score_panels

        sections = [summary.section() for summary in assessment_summaries(self._record)]
        for section, panels in zip(sections, (score_panels(self._record), by_panels(self._record)), strict=False):
            section.blocks[1:1] = [html_figure(draw, name) for name, draw in panels.items()]  # They precede the table.
        return sections


class Stability:
    """How often each variable was selected in random halves of the rows, as `stability` returns it.

    Examples
    --------
    >>> import lambdapath as lp
    >>> from sklearn.datasets import load_diabetes
    >>> patients = load_diabetes(as_frame=True, scaled=False).frame
    >>> stable = lp.stability(patients, "target", pairs=10)
    >>> stable.n_kept, stable.bound
    (2, 0.8)
    """

    threshold: float = THRESHOLD
    """The share of the halves that must keep a variable for it to be selected."""

    def __init__(self, record: SelectionFrequencies) -> None:
        self._record = record

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each penalized variable (`feature`), by decreasing `frequency`, and whether it is `selected`.

        If `groups` gave labels, each variable's is in `group`.
        """
        import pandas as pd

        record = self._record
        table = pd.DataFrame({"feature": record.names, "frequency": record.frequencies, "selected": record.selected})
        if record.groups:
            table["group"] = record.groups
        return table.iloc[np.argsort(-record.frequencies, kind="stable")].reset_index(drop=True)

    @property
    def selected(self) -> list[str]:
        """The names of the variables whose frequency reaches `threshold`, the most frequent first."""
        table = self.table
        return table["feature"][table["selected"]].tolist()

    @property
    def n_kept(self) -> int:
        """The maximum number of variables that each half keeps."""
        return self._record.max_selected

    @property
    def bound(self) -> float:
        """The bound on the expected number of false selections. It is at most the `false_selections` that was given."""
        return self._record.bound

    def plot(self, *, most: int = 30, ax: AxesLike = None) -> "Figure":
        """Draw the variables' selection frequencies against the threshold.

        Parameters
        ----------
        most : int, default 30
            The maximum number of variables to draw, the most frequent first.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn on.
        """
        from lambdapath.presentation.figures.evaluation import draw_stability

        return draw_stability(self.table, self._record, self.threshold, integer(most, "most", 1), ax)

    def __repr__(self) -> str:
        return encodable(stability_summary(self.table, self._record, self.threshold).text())

    def _repr_html_(self) -> str:
        return sections_html([stability_summary(self.table, self._record, self.threshold).section()])
