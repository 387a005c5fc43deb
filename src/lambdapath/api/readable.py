"""The methods that read a result: tables, words, figures and the report. Their libraries load on first use."""

from typing import TYPE_CHECKING, Any

from lambdapath._support.files import FileName, replacing
from lambdapath._support.vectors import listing
from lambdapath.api.judged import Judged
from lambdapath.api.result import At
from lambdapath.inputs.arguments import choice, whole
from lambdapath.present import summary, tables
from lambdapath.present.explanation import MOST_LISTED, explain
from lambdapath.present.values import CurveView
from lambdapath.present.views import curve_view, standing, view_of, zero_names
from lambdapath.results.records import Place

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MOST_FACTORS = 20  # in one figure


class Readable(Judged):
    def _marked(self) -> dict[str, Place]:
        """The rules that figures and summaries mark."""
        return {rule: self._place(rule) for rule in ("min", "1se")} if self._validation else {}

    def _curve(self) -> CurveView | None:
        return curve_view(self._validation, self._marked()) if self._validation else None

    def events(self) -> "pd.DataFrame":
        """Where each column enters and leaves, by decreasing λ, located to 1e-6.

        Without the training data, each is located to the grid: it lies between `lambda_above` and `lambda`.
        """
        return tables.events_table(self._resolver, exact=self._resolver.source is not None, warn=True)

    def table(self, at: At = None, *, gamma: float | None = None) -> "pd.DataFrame":
        """Every column's coefficient on both scales, its sign, and the λ at which it first entered."""
        spot = self._spot(at, gamma)
        return tables.coefficient_table(self._resolver, spot)

    def relativities(self, at: At = None, *, gamma: float | None = None) -> "pd.DataFrame":
        """For a log link: each level's exposure, observed and fitted rate, and ratio to the most exposed level."""
        return tables.relativities_table(self._resolver, self._spot(at, gamma))

    def explain(self, at: At = None, *, gamma: float | None = None) -> str:
        """The fit at one λ, in plain words."""
        path, spot = self._fit, self._spot(at, gamma)
        remarks = [*summary.arbitrary_choices(path, spot.point), *summary.notes(path)]
        zeros = zero_names(path, spot.point, MOST_LISTED)
        return explain(
            view_of(path, spot.point),
            spot.gamma,
            self.l1_ratio == 0,
            zeros,
            standing(self._validation, self._marked(), self._rule(at), spot),
            remarks,
        )

    def plot(
        self,
        *,
        scale: str = "standardized",
        x: str = "lambda",
        labels: int | None = None,
        outputs: Any = None,
        ax: Any = None,
    ) -> "Figure":
        """The path, above the cross-validation curve if there is one.

        Args:
            scale: "standardized", or "original" for each column's own units.
            x: "lambda", "deviance" (the share explained) or "l1" (the norm of the standardized coefficients).
            labels: How many curves to name in each panel, if they fit.
            outputs: The classes or responses to draw. By default, all.
            ax: Axes to draw into: one for each output, and optionally one more for the cross-validation curve.
        """
        from lambdapath.present.path_figure import X_LABELS, Y_LABELS, draw_path

        known = self._fit.output_labels
        wanted = known if outputs is None else [outputs] if isinstance(outputs, str | int) else list(outputs)
        if not wanted or any(output not in known for output in wanted):
            raise ValueError(f"outputs must be some of {listing(known)}, not {outputs!r}.")
        labels = (10 if len(wanted) == 1 else 6) if labels is None else whole(labels, "labels", 0)
        options: dict[str, Any] = {
            "scale": choice(scale, "scale", Y_LABELS),
            "x": choice(x, "x", X_LABELS),
            "labels": labels,
        }
        view = view_of(self._fit, self._fit.solution)
        return draw_path(
            view, self._curve(), outputs=[known.index(output) for output in wanted], ax=ax, **options
        ).figure

    def plot_events(self, *, most: int = 30, ax: Any = None) -> "Figure":
        """The stretches of λ over which each column is in the model, for the first `most` to enter."""
        from lambdapath.present.figures import draw_intervals

        path, curve = self._fit, self._curve()
        intervals, total = tables.intervals(self._resolver, whole(most, "most", 1))
        title = "Where each column is in the model" + f": the first {most} of {total:,} to enter" * (total > most)
        marks = {rule: path.lambdas[k] for rule, k in curve.chosen.items()} if curve else {}
        signed = bool(path.signed[path.solution.columns].all())
        return draw_intervals(
            intervals, path.lambdas, marks, title + " (to the grid)" * (not tables.is_small(self._resolver)), signed, ax
        )

    def plot_relativities(
        self, at: At = None, *, factors: Any = None, gamma: float | None = None, ax: Any = None
    ) -> "Figure":
        """Each factor's relativities above its exposure."""
        from lambdapath.present.figures import draw_relativities

        spot = self._spot(at, gamma)
        table = tables.relativities_table(self._resolver, spot)
        known = list(table["factor"].unique())
        wanted = known if factors is None else [factors] if isinstance(factors, str) else list(factors)
        if not 0 < len(wanted) <= MOST_FACTORS or set(wanted) - set(known):
            raise ValueError(f"factors must name from 1 to {MOST_FACTORS} of {listing(known)}.")
        return draw_relativities(
            table[table["factor"].isin(wanted)], f"Relativities at λ = {spot.point.lambdas[0]:.3g}", ax
        )

    def report(self, file: FileName) -> None:
        """Writes one interactive HTML file that works offline."""
        from lambdapath.present.report import render_report

        path, curve = self._fit, self._curve()
        start = curve.chosen["1se"] if curve else len(path.lambdas) // 2
        with replacing(file) as draft:
            events = tables.events_table(self._resolver, exact=tables.is_small(self._resolver))
            notes = (
                []
                if events.attrs["exact"]
                else ["These are located to the grid: each lies between lambda_above and lambda."]
            )
            explanation = self.explain(None if curve else path.lambdas[start])
            view = view_of(path, path.solution)
            draft.write_text(
                render_report(view, curve, start, explanation, summary.certificate(path), events, notes), "utf-8"
            )
