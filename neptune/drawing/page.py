"""The one builder of HTML pages, and tables that print to the terminal as well.

A page is one file that loads nothing. Every string given to it is escaped, and its content policy lets no script run
but our own.
"""

import base64
import hashlib
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import rich.box
import rich.console
import rich.table
import rich.text

from neptune import __version__
from neptune.drawing.serializing import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    """Rows whose first cell names them. Cells are shown with `str`."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def print_summary(lines: Iterable[str], tables: Iterable[Table], notes: Iterable[str]) -> None:
    """Print to standard output. A terminal folds wide tables; a file gets them whole."""
    console = rich.console.Console()
    if not console.is_terminal:
        console.width = 10_000
    for line in lines:
        console.print(_literal(line), soft_wrap=True)
    for table in tables:
        shown = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, show_header=any(table.header))
        for column, name in enumerate(table.header):
            shown.add_column(_literal(name), justify="right" if column else "left", overflow="fold")
        for row in table.rows:
            shown.add_row(*map(_literal, row))
        console.print(rich.text.Text("\n") + _literal(table.title), style="bold", soft_wrap=True)
        console.print(shown)
    for note in notes:
        console.print(rich.text.Text("\n") + _literal(note), soft_wrap=True)


def printable(value: object) -> str:
    """Text with its control characters spelt out, as they would steer a terminal or break an SVG."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))


def _literal(value: object) -> rich.text.Text:
    return rich.text.Text(printable(value))


def _asset(name: str) -> str:
    return files("neptune.drawing").joinpath(name).read_text(encoding="utf-8")


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(printable(text))}</{name}>"


class Page:
    """Add blocks from top to bottom, then `write`."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title = title
        self._subtitle = subtitle
        self._blocks: list[str] = []
        self._headings: list[str] = []
        self._script = ""

    def heading(self, text: str) -> None:
        self._blocks.append(f'<h2 id="section-{len(self._headings)}">{escape(printable(text))}</h2>')
        self._headings.append(text)

    def text(self, text: str) -> None:
        self._blocks.append(_tag("p", text))

    def notes(self, notes: Iterable[str]) -> None:
        """Findings and warnings that stand out."""
        self._blocks += [_tag("aside", note) for note in notes]

    def tables(self, tables: Iterable[Table]) -> None:
        self._blocks.append(f'<div class="tables">{"".join(map(_table_html, tables))}</div>')

    def figures(self, figures: Iterable[tuple["Figure", str]], *, small: bool = False) -> None:
        """A grid of figures, each with its caption."""
        items = "".join(_figure_html(figure, caption) for figure, caption in figures)
        self._blocks.append(f'<div class="figures{" small" * small}">{items}</div>')

    def viewer(self, scene: dict[str, Any]) -> None:
        """The rotatable event display, from `display.scene`. A page has at most one."""
        self._script = _asset("viewer.js")
        data = escape(json.dumps(plain(scene), separators=(",", ":")))
        self._blocks.append(f'<div id="viewer" data-scene="{data}">{_asset("viewer.html")}</div>')

    def html(self, *, bare: bool = False) -> str:
        """The document. `bare` leaves out its header and footer, for embedding."""
        digest = base64.b64encode(hashlib.sha256(self._script.encode()).digest()).decode()
        policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
        links = "".join(
            f'<a href="#section-{number}">{escape(printable(text))}</a>' for number, text in enumerate(self._headings)
        )
        body = "\n".join(self._blocks)
        if not bare:
            header = f"<header>{_tag('h1', self._title)}{_tag('p', self._subtitle)}<nav>{links}</nav></header>"
            body = f"{header}\n<main>{body}</main>\n<footer>Written by neptune {__version__}</footer>"
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">\n'
            f"{_tag('title', self._title)}<style>{_asset('page.css')}</style></head>\n"
            f"<body>{body}{f'<script>{self._script}</script>' * bool(self._script)}</body></html>\n"
        )

    def write(self, path: Path) -> None:
        path.write_text(self.html(), encoding="utf-8")


def _table_html(table: Table) -> str:
    header = f"<thead><tr>{''.join(_tag('th', name) for name in table.header)}</tr></thead>" * any(table.header)
    rows = "".join(f"<tr>{''.join(_tag('td', cell) for cell in row)}</tr>" for row in table.rows)
    return f"<div><table>{_tag('caption', table.title)}{header}<tbody>{rows}</tbody></table></div>"


def _figure_html(figure: "Figure", caption: str) -> str:
    # As an image, an SVG can run nothing, and its ids cannot clash with those of the next.
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=170, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    description = caption or figure.axes[0].get_xlabel()
    return f'<figure><img alt="{escape(printable(description))}" src="{source}">{_tag("figcaption", caption)}</figure>'
