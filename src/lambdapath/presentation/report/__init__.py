"""The interactive report: one HTML file that works offline.

Python computes the model and its findings at each step of the λ slider (`data.py`), and the scripts in
this folder only display it.
"""

from importlib.resources import files
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from lambdapath._support.types import Floats
from lambdapath.presentation.accuracy import describe_accuracy
from lambdapath.presentation.effects import EffectList
from lambdapath.presentation.explanation import Explanation
from lambdapath.presentation.findings import Findings
from lambdapath.presentation.formatting import Section, counted, outcome_name, title
from lambdapath.presentation.paths import CoefficientCurves, PathEvents
from lambdapath.presentation.report.data import page_data
from lambdapath.presentation.summary import (
    ModelSummary,
    describe_certificate,
    describe_covariates,
    describe_folds,
    describe_missing,
    describe_roles,
    describe_terms,
)
from lambdapath.results.model import FittedModel
from lambdapath.selection.rules import RULES

if TYPE_CHECKING:
    from lambdapath.evaluation.assessment import AssessmentRecord

SCRIPTS = ("formatting.js", "model.js", "path.js", "genome.js", "cards.js", "tables.js", "page.js")


def render_report(
    summary: ModelSummary,
    start: FittedModel,
    events: PathEvents,
    assessment: "AssessmentRecord | None",
    sections: list[Section],
    times: Floats | None,
) -> str:
    fit = summary.fit
    folder = files(__name__)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page, opening = (
        environment.from_string((folder / name).read_text("utf-8")) for name in ("page.html", "findings.html")
    )

    def findings_html(model: FittedModel, lists: list[EffectList]) -> str:
        reasons = [RULES[name].reason.format(scored=summary.scored) for name in summary.rules_for(model)]
        text = opening.render(
            findings=Findings(fit, model, lists, times),
            accuracy=describe_accuracy(summary, model, assessment, times),
            description=Explanation(summary, model).describe_lambda(),
            reason=f", which was chosen because {reasons[0]}" if reasons else ", which no rule chose",
            converged=model.solution.converged[0],
        )
        return "".join(line.strip() for line in text.split("\n"))

    data, omissions = page_data(summary, start, events, findings_html)
    overview = [f"Fitted on {counted(fit.settings.n_rows, 'row')} of {counted(fit.schema.n_variables, 'variable')}."]
    overview += [*describe_roles(fit), *describe_covariates(fit), *describe_missing(fit), *describe_terms(fit)]
    if fit.family._predicts_survival and "weights" not in fit.schema.roles and fit.null.n_observations > 0:
        overview.insert(1, f"They have {counted(fit.null.n_observations, 'event')}.")
    if summary.validation:
        overview.append(describe_folds(summary))
    return page.render(
        heading=f"What predicts {outcome_name(fit)}",
        title=title(fit, "model"),
        findings=Markup(findings_html(start, [EffectList(fit, start, output) for output in range(fit.n_outputs)])),
        overview=overview,
        omissions=omissions,
        explanation=Markup(Explanation(summary, start).html()),
        sections=[(section.title, list(map(Markup, section.blocks))) for section in sections],
        has_intercept=fit.family._has_intercept,
        has_two_intercepts=fit.family._has_intercept and bool(fit.encoder.bases),
        has_grid_entries=fit.n_outputs > 1 or bool(CoefficientCurves(fit).terms),
        exact_events=events.exact,
        has_genome=fit.schema.variants is not None,
        certificate=describe_certificate(fit),
        stop_reason=fit.stop_reason,
        data=Markup(data),
        style=Markup((folder / "page.css").read_text("utf-8")),
        script=Markup("\n".join((folder / name).read_text("utf-8") for name in SCRIPTS)),
    )
