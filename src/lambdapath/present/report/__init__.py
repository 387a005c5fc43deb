"""The report: one HTML file. Python works out the model at each stop of the slider, and the script only shows it."""

from importlib.resources import files

import jinja2
from markupsafe import Markup

from lambdapath.present import summary
from lambdapath.present.events import History
from lambdapath.present.explanation import Explanation
from lambdapath.present.report.data import page_data
from lambdapath.present.sections import Section
from lambdapath.present.standing import Standing
from lambdapath.present.subjects import title
from lambdapath.present.words import count
from lambdapath.results.records import Spot

SCRIPTS = ("numbers.js", "drawing.js", "model.js", "path.js", "cards.js", "tables.js", "page.js")


def render_report(standing: Standing, start: Spot, history: History, sections: list[Section]) -> str:
    fit = standing.fit
    folder = files(__name__)
    data, limits = page_data(standing, start, history)
    facts = [f"Fitted on {count(fit.settings.n_rows, 'row')} of {count(fit.schema.n_variables, 'variable')}."]
    facts += [*summary.roles(fit), *summary.gaps(fit), *summary.terms(fit)]
    if standing.validation:
        facts.append(summary.folds(standing))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string((folder / "page.html").read_text("utf-8")).render(
        title=title(fit, "model"),
        facts=facts,
        limits=limits,
        explanation=Markup(Explanation(standing, start).html()),
        sections=[(section.title, list(map(Markup, section.blocks))) for section in sections],
        exact_events=history.exact,
        certificate=summary.certificate(fit),
        stop_reason=fit.stop_reason,
        data=Markup(data),
        style=Markup((folder / "page.css").read_text("utf-8")),
        script=Markup("\n".join((folder / name).read_text("utf-8") for name in SCRIPTS)),
    )
