"""Numbers and tables as text and as HTML. Whatever a user named stays text in both."""

import math
from collections.abc import Mapping
from html import escape
from typing import Any

import pandas as pd

from shardfit.errors import plain_text

Cells = list[list[str]]  # The header, and then the rows.

_SMALLEST_P = 1e-300
_MOST_ROWS = 100  # Of any table but that of the coefficients.


def cells_of(table: pd.DataFrame) -> Cells:
    formats = {"statistic": lambda value: _number(value, ".2f"), "p_value": _p_value}
    formats |= dict.fromkeys(("deviance", "exposure"), measure)
    columns = [
        [str(name), *map(formats.get(name, _cell), values.tolist())]
        for name, values in table.items()
        if name != "note" or (values != "").any()
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def _number(value: float, form: str) -> str:
    return "NaN" if math.isnan(value) else format(value, form)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return _number(value, ".5f" if value == 0 or 1e-3 <= abs(value) < 1e6 else ".3e")
    return f"{value:,}" if type(value) is int else str(value)


def _p_value(value: float) -> str:
    if value < _SMALLEST_P:
        return f"<{_SMALLEST_P:g}"
    return _number(value, ".4f" if value >= 1e-3 else ".1e")


def measure(value: float) -> str:
    return _number(value, ",.1f" if abs(value) >= 1000 else ".5g")


def text_table(cells: Cells) -> str:
    cells = [[plain_text(cell) for cell in row] for row in cells]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    rows = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in cells)
    return "\n".join(row.rstrip() for row in rows)


def html_table(cells: Cells) -> str:
    def row(first: str, *rest: str, tag: str = "td") -> str:
        others = "".join(_html_cell(cell, tag, "right") for cell in rest)
        return f"<tr>{_html_cell(first, tag, 'left')}{others}</tr>"

    body = "".join(row(*each) for each in cells[1:])
    return f'<table class="terms">{row(*cells[0], tag="th")}{body}</table>'


def html_facts(facts: Mapping[str, str]) -> str:
    rows = (
        f"<tr>{_html_cell(name, 'th', 'left')}{_html_cell(value, 'td', 'left')}</tr>"
        for name, value in facts.items()
    )
    return f'<table class="facts">{"".join(rows)}</table>'


def _html_cell(text: str, tag: str, side: str) -> str:
    return f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'


def html_paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def scrolling_table(table: pd.DataFrame, folded: str | None = None, most: int = _MOST_ROWS) -> str:
    html = f'<div class="scroll">{html_table(cells_of(table.head(most)))}</div>'
    html += html_paragraph(f"The first {most:,} of {len(table):,} rows.") * (len(table) > most)
    return f"<details><summary>{escape(folded)}</summary>{html}</details>" if folded else html
