"""The report: one HTML file, in which a small script moves over the main figure's SVG."""

import io
import warnings
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lambdapath._support.types import Floats
from lambdapath.present import drawing
from lambdapath.present.path_figure import MOST_PANELS, Drawn, draw_path
from lambdapath.present.values import CurveView, PathView

MOST_EVENTS = 500


def render_report(
    view: PathView,
    curve: CurveView | None,
    start: int,
    explanation: str,
    certificate: str,
    events: pd.DataFrame,
    notes: list[str],
) -> str:
    """`start` is the grid point at which the marker stands at first."""
    figure, outputs = Figure(layout="constrained"), list(range(min(len(view.outputs), MOST_PANELS)))
    svg = io.StringIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "savefig.bbox": "standard"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the fonts
        drawn = draw_path(
            view,
            curve,
            scale="standardized",
            x="lambda",
            labels=10 if len(outputs) == 1 else 6,
            outputs=outputs,
            figure=figure,
        )
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    folder = files("lambdapath.present")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
        (folder / "report.html").read_text("utf-8")
    )
    return template.render(
        title=view.title,
        svg=svg.getvalue()[svg.getvalue().index("<svg") :],
        script=(folder / "report.js").read_text("utf-8"),
        data=_page_data(view, curve, drawn, start),
        explanation=explanation,
        certificate=certificate,
        events=events.head(MOST_EVENTS).to_dict("records"),
        event_columns=list(events.columns),
        notes=notes + [f"The first {MOST_EVENTS} of {len(events):,} events are listed."] * (len(events) > MOST_EVENTS),
    )


def _page_data(view: PathView, curve: CurveView | None, drawn: Drawn, start: int) -> dict[str, Any]:
    width, height = drawn.figure.get_size_inches() * 72

    def frame(ax: Axes) -> dict[str, Any]:
        box = ax.get_position()
        x = (box.x0 + box.width * drawing.across(ax, view.lambdas)) * width
        return {"x": _numbers(x), "top": (1 - box.y1) * height, "bottom": (1 - box.y0) * height, "range": ax.get_ylim()}

    # The table at each λ lists the columns with curves, and any other that is among the largest there.
    series = []
    for panel, columns in enumerate(drawn.curves):
        sizes = np.abs(view.standardized[:, panel])
        largest = np.argsort(-sizes, axis=1)[:, :50]
        for j in np.union1d(columns, largest[np.take_along_axis(sizes, largest, axis=1) > 0]):
            values, deviation = _numbers(view.coefs[:, panel, j]), float(view.deviations[j])
            series.append(
                {
                    "name": view.names[j],
                    "panel": panel,
                    "values": values,
                    "deviation": deviation,
                    "drawn": bool(j in columns),
                }
            )
    return {
        "start": start,
        "lambdas": _numbers(view.lambdas),
        "outputs": view.outputs,
        "series": series,
        "panels": [frame(ax) for ax in drawn.panels],
        "scorePanels": [frame(ax) for ax in drawn.scores],
        "intercepts": [_numbers(row) for row in view.intercepts],
        "nonzero": np.count_nonzero(view.coefs, axis=(1, 2)).tolist(),
        "explained": _numbers(view.deviance_explained),
        "kkt": _numbers(view.kkt),
        "converged": view.converged.tolist(),
        "curve": curve
        and {"label": curve.label, "mean": _numbers(curve.mean), "se": _numbers(curve.se), "chosen": curve.chosen},
    }


def _numbers(values: Floats) -> list[float | None]:
    return [0 if value == 0 else float(f"{value:.6g}") if np.isfinite(value) else None for value in values.tolist()]
