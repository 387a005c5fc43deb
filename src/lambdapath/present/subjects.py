"""What the parts of a fit are called: its response, its outputs, its weights, and the lines of a variable."""

from lambdapath.present.words import model_name, value_of_variable
from lambdapath.results.effects import Side
from lambdapath.results.records import Fit

MOST_RESPONSES = 3  # named in a title


def response_name(fit: Fit) -> str:
    """For a sentence about any one output."""
    names = fit.schema.roles["y"]
    if names and len(names) == 1:
        return names[0]
    return "the response" if fit.n_outputs > 1 and fit.schema.classes is None else "y"


def title(fit: Fit, noun: str) -> str:
    """As in "Lasso path for price, gaussian family"."""
    names = fit.schema.roles["y"] or []
    subject = ""
    if 0 < len(names) <= MOST_RESPONSES:
        subject = f" for {names[0]}" if len(names) == 1 else f" for ({', '.join(names)})"
    return f"{model_name(fit.settings.l1_ratio)} {noun}{subject}, {fit.family.name} family"


def output_title(fit: Fit, output: int) -> str:
    return f"{'response' if fit.schema.classes is None else 'class'} {fit.output_labels[output]}"


def role_name(fit: Fit, role: str, output: int = 0) -> str:
    names = fit.schema.roles[role]
    return names[output] if names else role


def weight_name(fit: Fit, with_offset: bool = False) -> str:
    """What the rows' weights add up to."""
    factors = [role_name(fit, role) for role in ("weights", "exposure") if role in fit.schema.roles]
    if with_offset and "offset" in fit.schema.roles:
        factors.append(f"exp({role_name(fit, 'offset')})")
    return " × ".join(factors) or "rows"


def band_label(side: Side, lines: range) -> str:
    """Of one line, or of a run of ordered levels."""
    if lines.start >= side.n_ranges:
        first, last = (side.levels[k - side.n_ranges] for k in (lines[0], lines[-1]))
        return first if len(lines) == 1 else f"{first} to {last}"
    k = lines.start
    if side.n_ranges == 1:
        return "any value"
    if k == 0:
        return f"under {value_of_variable(side.cuts[0])}"
    low = value_of_variable(side.cuts[k - 1])
    return f"{low} or more" if k == len(side.cuts) else f"{low} to under {value_of_variable(side.cuts[k])}"


def line_labels(side: Side) -> list[str]:
    return [band_label(side, range(k, k + 1)) for k in range(len(side))]
