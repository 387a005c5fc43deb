"""Pieces of HTML, for the report and for notebooks. Every function here escapes the text that it is given."""

import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from lambdapath.present.words import number, printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

FIGURE_INCHES = (4.0, 3.4)  # at this width its text can be read on a phone


class Section(NamedTuple):
    """A title in plain text, and blocks of HTML."""

    title: str
    blocks: list[str]


def as_html(sections: Iterable[Section]) -> str:
    return "\n".join(f"<h4>{text(section.title)}</h4>\n" + "\n".join(section.blocks) for section in sections)


def text(words: str) -> str:
    """A notebook would read what lies between two dollar signs as mathematics, unless each has a tag of its own."""
    return escape(printable(words)).replace("$", "<span>$</span>")


def paragraph(words: str) -> str:
    return f"<p>{text(words)}</p>"


def grid(rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """A table whose first row is its header, whose first few columns are `labels`, and whose others are numbers."""

    def line(row: Sequence[str], tag: str) -> str:
        sides = ["left" if k < labels else "right" for k in range(len(row))]
        cells = [
            f'<{tag} style="text-align:{side}">{text(cell)}</{tag}>' for side, cell in zip(sides, row, strict=True)
        ]
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


def table(frame: "pd.DataFrame", index: bool = True) -> str:
    header = [frame.index.name or "", *frame.columns] if index else list(frame.columns)
    rows = [header, *frame.itertuples(index=index)]
    return grid([[_cell(value) for value in row] for row in rows])


def figure(draw: Callable[["Axes"], Any], description: str) -> str:
    """Inline SVG of one panel, which the user's Matplotlib settings do not reach."""
    import matplotlib
    import matplotlib.style
    from matplotlib.figure import Figure

    stream = io.StringIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": description}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the fonts
        drawn = Figure(FIGURE_INCHES, layout="constrained")
        draw(drawn.subplots())
        drawn.savefig(stream, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = stream.getvalue()
    return f'<figure role="img" aria-label="{escape(description)}">{svg[svg.index("<svg") :]}</figure>'


def _cell(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if isinstance(value, Integral):
        return f"{value:,}"
    return "" if value != value else number(float(value))
