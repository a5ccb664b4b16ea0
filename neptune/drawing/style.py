"""The colours of figures, and users' text in them."""

from typing import Any

from neptune.drawing.page import printable

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#222222")
"""Mostly Okabe and Ito's, which colour-blind readers can tell apart."""


def color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def line_style(index: int) -> dict[str, Any]:
    return {"color": color(index), "linestyle": ("-", "-.", ":")[index // len(_COLORS) % 3]}


def literal(text: str, limit: int = 48) -> str:
    """Users' text, short enough for a figure and safe from matplotlib's formulas."""
    text = printable(text)
    short = text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
    # A legend skips labels that start with an underscore.
    return " " * short.startswith("_") + short.replace("$", r"\$")
