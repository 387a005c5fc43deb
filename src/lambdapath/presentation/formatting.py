"""How numbers, names, paragraphs and HTML are written, so that all output has one style.

`report/formatting.js` formats numbers in the same way in the browser, and a test compares the two.
"""

import io
import math
import sys
import textwrap
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from html import escape
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.inputs.encoding import Bins
from lambdapath.inputs.encoding.steps import shortest_decimal
from lambdapath.inputs.schema import MISSING_LEVEL
from lambdapath.results.records import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DIGITS = 4  # Numbers have this many significant digits by default.
RATIO_DIGITS = 3
PLAIN_RATIOS = (0.1, 10.0)  # Ratios in this range keep their trailing zeros, as in ×1.40.
PLAIN_EXPONENTS = (1e-8, 200.0)  # Outside this range of |x|, a ratio is written as ×exp(x).
EXACT_DIGITS = 15  # These are enough for a knot to read exactly as the user gave it.
MAX_DIGITS = 17  # A double has no more significant digits than this.
PLAIN_NOTATION = (1e-4, 1e12)  # Magnitudes outside this range are written with an exponent.
MIN_GROUPED_VALUE = 10_000
LINE_WIDTH = 100
MAX_NAME_LENGTH = 40  # A figure shortens a longer name.
MAX_NAMED = 12  # A sentence lists at most this many names.
ASCII_SPELLINGS = {"λ": "lambda", "η": "eta", "γ": "gamma", "Φ": "Phi", "×": "*", "≥": ">=", "≤": "<="}
ASCII_SPELLINGS |= {"²": "^2", "³": "^3", "−": "-", "–": "-", "…": "..."}

# These colours come from the palettes of Okabe and Ito and of Paul Tol, which suit colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#AA4499", "#B87A00", "#332288", "#882255", "#3A9AD1", "#117733", "#000000")
PALE = "#E4E4E4"
GREY = "#BBBBBB"
INK = "#333333"

MAX_RESPONSES = 3  # A title names at most this many responses.
SHORT_DIGITS = 6  # A cut point with no more digits than this is never rounded.

FIGURE_INCHES = (4.0, 3.4)  # At this size, an inline figure's text can be read on a phone.


class PrintableText(str):
    """A string that displays without quotes at a prompt, and prints whatever the encoding of the output."""

    def __str__(self) -> str:
        return encodable(super().__str__())

    __repr__ = __str__


def encodable(text: str) -> str:
    """Replace the symbols that standard output cannot encode, such as λ in a pipe on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    unencodable = {symbol for symbol in set(text) if not symbol.encode(encoding, "ignore")}
    return text.translate({ord(symbol): ASCII_SPELLINGS.get(symbol, ascii(symbol)[1:-1]) for symbol in unencodable})


def format_number(value: float, digits: int = DIGITS) -> str:
    """Round to `digits` significant digits, as in 37,650 or 0.0123 or 1.2e-07."""
    text = f"{value + 0.0:.{digits}g}"
    if PLAIN_NOTATION[0] <= abs(float(text)) < PLAIN_NOTATION[1]:
        return f"{Decimal(text):,f}"
    return text


def round_trip_digits(value: float) -> int:
    """Return the number of significant digits that identify this double exactly."""
    return len(Decimal(repr(float(value))).normalize().as_tuple().digits)


def format_value(value: float, digits: int = EXACT_DIGITS) -> str:
    """Format a value of one of the user's variables. Below 10,000 it has no separator, as it may be a year."""
    text = format_number(value, digits)
    return text.replace(",", "") if abs(value) < MIN_GROUPED_VALUE else text


def digits_for_spread(value: float, spread: float, digits: int = DIGITS) -> int:
    """Return enough digits to show `value` precisely relative to its variable's `spread`.

    A value that is far from 0 compared with its spread, such as a timestamp, needs more than the usual `digits`.
    """
    if not 0 < spread < abs(value):
        return digits
    return max(digits, min(digits + math.floor(math.log10(abs(value) / spread)), MAX_DIGITS))


def format_signed(value: float, digits: int = DIGITS) -> str:
    return ("+" if value > 0 else "") + format_number(value, digits)


def format_ratio(ratio: float) -> str:
    """Format a ratio, as in ×1.48. One near 1 gets extra digits, as in ×1.00032."""
    if ratio == 1 or not PLAIN_RATIOS[0] <= ratio < PLAIN_RATIOS[1]:
        return f"×{format_number(ratio, RATIO_DIGITS)}"
    decimals = 1 - math.floor(math.log10(abs(ratio - 1)))
    return f"×{ratio:.{min(max(decimals, RATIO_DIGITS - 1), EXACT_DIGITS)}f}"


def format_exp(effect: float) -> str:
    """Format exp(effect) as a ratio, or as ×exp(effect) where the number itself would be unreadable."""
    if effect and not PLAIN_EXPONENTS[0] <= abs(effect) <= PLAIN_EXPONENTS[1]:
        return f"×exp({format_number(effect)})"
    return format_ratio(math.exp(effect))


def format_percent(share: float) -> str:
    return f"{round(share, 3) + 0.0:,.1%}"


def counted(count: float, noun: str, plural: str | None = None) -> str:
    """Write a count with its noun, as in "1 row" or "1,200 rows"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,.0f} {plural or noun + 's'}"


def list_names(names: Sequence[str], total: int | None = None, limit: int = MAX_NAMED) -> str:
    """List the first `limit` of `total` names, and say how many more there are."""
    shown = list(names[:limit])
    more = (len(names) if total is None else total) - len(shown)
    return f"{', '.join(shown)} and {more:,} more" if more else ", ".join(shown)


def joined(phrases: Sequence[str]) -> str:
    """Join phrases as in "a, b and c"."""
    return phrases[0] if len(phrases) == 1 else f"{', '.join(phrases[:-1])} and {phrases[-1]}"


def shortened(name: str, length: int = MAX_NAME_LENGTH) -> str:
    name = printable(name)
    return name if len(name) <= length else f"{name[: length // 2]}…{name[1 - length // 2 :]}"


def shortened_apart(names: Iterable[str], length: int = MAX_NAME_LENGTH) -> list[str]:
    """Shorten names so that different ones stay different.

    Names that would become the same show the part in which they first differ. If that fails too, they are numbered.
    """
    names = list(map(printable, names))
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[shortened(name, length)].append(name)
    labels: dict[str, str] = {}
    for label, group in alike.items():
        head = length // 3
        common = len(list(takewhile(lambda letters: len(set(letters)) == 1, zip(*group, strict=False))))
        start = max(common - head // 2, head)
        parts = [f"{name[:head]}…{shortened(name[start:], length - head - 1)}" for name in group]
        if len(set(parts)) < len(group):
            parts = [f"{label} ({k + 1})" for k in range(len(group))]
        labels |= dict(zip(group, parts if len(group) > 1 else [label], strict=True))
    return [labels[name] for name in names]


def capitalized(phrase: str) -> str:
    return phrase[:1].upper() + phrase[1:]


def model_name(fit: Fit) -> str:
    l1_ratio, penalty = fit.settings.l1_ratio, fit.penalty
    if settings := [f"{name}={value:g}" for name, value in vars(penalty).items()]:
        mixed = [f"l1_ratio={l1_ratio:g}"] if l1_ratio < 1 else []
        return f"{capitalized(penalty._title)} ({', '.join(settings + mixed)})"
    if l1_ratio == 1:
        return "Lasso"
    if l1_ratio == 0:
        return "Ridge"
    return f"Elastic-net (l1_ratio={l1_ratio:g})"


def printable(text: str) -> str:
    """Escape control characters, which a terminal would otherwise obey."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def wrapped(paragraph: str) -> str:
    return textwrap.fill(printable(paragraph), LINE_WIDTH, break_long_words=False, break_on_hyphens=False)


def align_table(rows: Sequence[Sequence[str]], labels: int = 1) -> list[str]:
    """Lay out a table as lines of text. The first `labels` columns align left, and the others right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "   ".join(
            cell.ljust(widths[k]) if k < labels else cell.rjust(widths[k]) for k, cell in enumerate(row)
        ).rstrip()
        for row in cells
    ]


def response_name(fit: Fit) -> str:
    """Return a name for the response that suits a sentence about any one output."""
    names = fit.schema.roles["y"]
    if names and len(names) == 1:
        return names[0]
    return "the response" if fit.n_outputs > 1 and fit.schema.classes is None else "y"


def event_name(fit: Fit) -> str:
    """Name a survival model's event, by its status if the family or the command line was given one."""
    column = (fit.schema.roles["y"] or [""])[-1]
    if statuses := fit.family._event_statuses or fit.schema.codebook.events:
        return f"{column or 'the status'} being {' or '.join(map(str, statuses))}"
    return f"the event ({column})" if column else "the event"


def outcome_name(fit: Fit) -> str:
    names = fit.schema.roles["y"] or []
    if fit.family._predicts_survival:
        return event_name(fit)
    if fit.family._quantile_level:
        return fit.family._describe_prediction(response_name(fit), None)
    if fit.n_outputs > 1 and fit.schema.classes is None:
        return joined(names) if 0 < len(names) <= MAX_RESPONSES else counted(fit.n_outputs, "response")
    return response_name(fit)


def title(fit: Fit, noun: str) -> str:
    """Return a title such as "Lasso path for price, gaussian family"."""
    names = fit.schema.roles["y"] or []
    subject = ""
    if 0 < len(names) <= MAX_RESPONSES:
        subject = f" for {names[0]}" if len(names) == 1 else f" for ({', '.join(names)})"
    return f"{model_name(fit)} {noun}{subject}, {fit.family._title} family"


def output_title(fit: Fit, output: int) -> str:
    return f"{'response' if fit.schema.classes is None else 'class'} {fit.output_labels[output]}"


def role_name(fit: Fit, role: str, output: int = 0) -> str:
    """Return the name of the column that holds the offset, exposure or weights, or else the role itself."""
    names = fit.schema.roles[role]
    return names[output] if names else role


def weight_name(fit: Fit, with_offset: bool = False) -> str:
    """Name the quantity that the rows' weights add up to, such as "rows" or "years"."""
    parts = [role_name(fit, role) for role in ("weights", "exposure") if role in fit.schema.roles]
    if with_offset and "offset" in fit.schema.roles:
        parts.append(f"exp({role_name(fit, 'offset')})")
    return " × ".join(parts) or "rows"


def band_label(bins: Bins, run: range, rounded: bool = True, integers: bool = False) -> str:
    """Label one bin, or a run of ordered levels.

    With `rounded`, long cut points are shortened. With `integers`, a band that holds only one is labelled by it.
    """
    k = run.start
    if k >= bins.n_ranges:
        levels = bins.variable.levels or ()
        first, last = (levels[j] if j < len(levels) else MISSING_LEVEL for j in (k, run[-1]))
        return first if len(run) == 1 else f"{first} to {last}"
    if bins.n_ranges == 1:
        return "any value"
    if k == 0:
        return f"under {_cut(bins.cuts, 0, rounded)}"
    low = _cut(bins.cuts, k - 1, rounded)
    if k == len(bins.cuts):
        return f"{low} or more"
    is_one_integer = integers and bins.cuts[k - 1] % 1 == 0 and bins.cuts[k] - bins.cuts[k - 1] == 1
    return low if is_one_integer else f"{low} to under {_cut(bins.cuts, k, rounded)}"


def bin_labels(bins: Bins, lines: Ints, rounded: bool = True, integers: bool = False) -> list[str]:
    return [band_label(bins, range(k, k + 1), rounded, integers) for k in lines.tolist()]


def _cut(cuts: Floats, k: int, rounded: bool) -> str:
    """Format cut k. If it is rounded, it keeps enough digits to tell it from its neighbours."""
    cut = shortest_decimal(cuts.item(k))
    if not rounded or cut.is_integer() or float(f"{cut:.{SHORT_DIGITS}g}") == cut:
        return format_value(cut, round_trip_digits(cut))
    nearest = np.diff(cuts[max(k - 1, 0) : k + 2]).min(initial=abs(cut))
    return format_value(cut, digits_for_spread(cut, 10 * nearest))


class Section(NamedTuple):
    """One section of HTML output, with a plain-text title and blocks of HTML."""

    title: str
    blocks: list[str]


def sections_html(sections: Iterable[Section]) -> str:
    return "\n".join(f"<h4>{html_text(section.title)}</h4>\n" + "\n".join(section.blocks) for section in sections)


def html_text(text: str) -> str:
    """Escape text for HTML.

    Each dollar sign gets its own tag, because a notebook reads the text between two of them as mathematics.
    """
    return escape(printable(text)).replace("$", "<span>$</span>")


def html_paragraph(text: str) -> str:
    return f"<p>{html_text(text)}</p>"


def html_table(rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """Make an HTML table whose first row is the header. The first `labels` columns align left."""

    def line(row: Sequence[str], tag: str) -> str:
        sides = ["left" if k < labels else "right" for k in range(len(row))]
        cells = [
            f'<{tag} style="text-align:{side}">{html_text(cell)}</{tag}>' for side, cell in zip(sides, row, strict=True)
        ]
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in rows[1:])
    return f"<table><thead>{line(rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


def html_figure(draw: Callable[["Axes"], Any], description: str) -> str:
    """Draw one panel as inline SVG, ignoring the user's Matplotlib settings."""
    import matplotlib
    import matplotlib.style
    from matplotlib.figure import Figure

    stream = io.StringIO()
    settings = {"svg.fonttype": "none", "svg.hashsalt": description}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser supplies the fonts.
        drawn = Figure(FIGURE_INCHES, layout="constrained")
        draw(drawn.subplots())
        drawn.savefig(stream, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = stream.getvalue()
    return f'<figure role="img" aria-label="{escape(description)}">{svg[svg.index("<svg") :]}</figure>'
