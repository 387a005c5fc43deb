"""Phrases shared by the summaries and the explanation."""

import unicodedata


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def model_name(l1_ratio: float) -> str:
    return {1: "Lasso", 0: "Ridge"}.get(l1_ratio, f"Elastic-net (l1_ratio={l1_ratio:g})")  # type: ignore[call-overload]


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def units_note(l1_ratio: float, response_sd: float) -> str | None:
    """For a Gaussian mix without `scale_y`, where y's units have changed what the mix means."""
    if not 0 < l1_ratio < 1 or response_sd == 0 or 0.1 <= response_sd <= 10:
        return None
    effective = l1_ratio / (l1_ratio + (1 - l1_ratio) * response_sd)
    return (
        f"This mix depends on y's units: with sd(y) = {response_sd:.3g} it acts like l1_ratio={effective:.3g} on a "
        f"standardized y, nearly {'ridge' if response_sd > 1 else 'the lasso'}. Pass scale_y=True to free it "
        "from units."
    )
