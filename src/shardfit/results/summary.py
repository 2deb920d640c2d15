"""The summary of a fit, as text and as HTML."""

from __future__ import annotations

import math
import textwrap
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from shardfit.errors import listing
from shardfit.model.columns import Kind

if TYPE_CHECKING:
    from shardfit.results.fit import Fit

_WIDTH = 92
_LONGEST_FORMULA = 400
_SMALLEST_P = 1e-300


class Summary(str):
    """Text that also knows how to show itself in a notebook."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summarise(fit: Fit) -> Summary:
    facts, table, remarks = _facts(fit), _table(fit.coefficients), _remarks(fit)
    summary = Summary(_as_text(facts, table, remarks))
    summary.html = _as_html(facts, table, remarks)
    return summary


def _facts(fit: Fit) -> dict[str, str]:
    stats, design = fit.stats, fit.model.design
    formula = textwrap.shorten(design.formula.text, _LONGEST_FORMULA, placeholder=" ...")
    facts = {"Formula": formula, "Family": fit.model.family.description}
    if fit.model.weights:
        facts["Weights"] = (
            f"{fit.model.weights.name} ({'frequency' if fit.model.frequency else 'prior'})"
        )
    if design.formula.offsets:
        facts["Offset"] = " + ".join(offset.name for offset in design.formula.offsets)
    facts["Rows"] = f"{stats.nobs:,} used" + f", {stats.dropped:,} dropped (missing values)" * bool(
        stats.dropped
    )
    if stats.events is not None:
        rarer, rank = min(stats.events, stats.weight - stats.events), stats.nobs - stats.df_residual
        outcome = "events" if rarer == stats.events else "non-events"
        facts["Events"] = (
            f"{stats.events:,.0f} ({_event(fit)}); {rarer / max(rank, 1):,.1f} {outcome} per coefficient"
        )
    facts["Centers"] = f"{len(fit.centers):,} ({stats.engine} engine, {stats.route})"
    if stats.penalty:
        facts["Penalty"] = stats.penalty
    status = "converged" if stats.converged else "NOT converged"
    if math.isnan(stats.distance):
        status = "distance from the exact fit not measured"
    elif stats.method != "exact":
        status += f", {stats.distance:.2g} standard errors from the exact fit"
    facts["Method"] = f"{stats.method}, {len(fit.rounds)} rounds, {status}"
    return facts


def _event(fit: Fit) -> str:
    response, *failures = fit.model.design.formula.response
    if failures:
        return f"the sum of {response.name}"
    if response.is_factor:
        return f"{response.name} = {fit.model.design.levels[response.name][1]}"
    return f"{response.name} = {True if response.kind is Kind.BOOLEAN else 1}"


def _table(coefficients: pd.DataFrame) -> list[list[str]]:
    formats = {"term": str, "statistic": lambda value: _number(value, ".2f"), "p_value": _p_value}
    columns = [
        [name, *map(formats.get(name, _figure), coefficients[name].tolist())]
        for name in coefficients.columns
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def _number(value: float, form: str) -> str:
    return "NaN" if math.isnan(value) else format(value, form)


def _figure(value: float) -> str:
    return _number(value, ".5f" if value == 0 or 1e-3 <= abs(value) < 1e6 else ".3e")


def _p_value(value: float) -> str:
    return (
        f"<{_SMALLEST_P:g}"
        if value < _SMALLEST_P
        else _number(value, ".4f" if value >= 1e-3 else ".1e")
    )


def _measure(value: float) -> str:
    return _number(value, ",.1f" if abs(value) >= 1000 else ".5g")


def _remarks(fit: Fit) -> list[str]:
    stats, design = fit.stats, fit.model.design
    remarks = []
    if fit.coefficients["p_value"].notna().any():
        kind = {"model": "model-based", "cluster": f"clustered (by {stats.cluster})"}
        remarks.append(
            f"Wald {'z' if math.isinf(fit.model.df) else 't'} statistics; 95% intervals; link "
            f"scale; {kind.get(stats.cov_type, stats.cov_type)} standard errors"
        )
    reduced = {name for product in design.formula.products for name in product.reduced}
    references = [
        f"{name} = {design.levels[name][at]}"
        for name, at in design.layout.references.items()
        if name in reduced
    ]
    if references:
        remarks.append(f"Reference levels: {', '.join(references)}")
    if not math.isnan(stats.deviance):
        remarks.append(
            f"Deviance {_measure(stats.deviance)} on {stats.df_residual:,} degrees of freedom "
            f"(null {_measure(stats.null_deviance)})"
        )
    if fit.model.family.estimates_dispersion and not math.isnan(stats.dispersion):
        remarks.append(f"Dispersion {_measure(stats.dispersion)}")
    if not math.isnan(stats.aic):
        remarks.append(f"AIC {_measure(stats.aic)}")
    if fit.aliased:
        remarks.append(f"Aliased with earlier terms, and dropped: {listing(fit.aliased, 50)}")
    return [*remarks, *fit.notes, *fit.cautions]


def _as_text(facts: dict[str, str], table: list[list[str]], remarks: list[str]) -> str:
    table = [[_printable(cell) for cell in row] for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = [_wrapped(f"{name:<8} {value}", indent=9) for name, value in facts.items()]
    rows = [
        "  ".join([term.ljust(first), *map(str.rjust, cells, widths)]) for term, *cells in table
    ]
    return "\n".join([*lines, "", *rows, "", *(_wrapped(remark, indent=2) for remark in remarks)])


def _wrapped(text: str, indent: int) -> str:
    return textwrap.fill(
        _printable(text), _WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False
    )


def _printable(text: str) -> str:
    """A level may hold control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _as_html(facts: dict[str, str], table: list[list[str]], remarks: list[str]) -> str:
    def row(cells: list[str], tags: list[str], numeric: bool) -> str:
        sides = ["left", *["right" if numeric else "left"] * (len(cells) - 1)]
        parts = zip(cells, tags, sides, strict=True)
        return (
            "<tr>"
            + "".join(f'<{t} style="text-align:{s}">{escape(c)}</{t}>' for c, t, s in parts)
            + "</tr>"
        )

    header, *body = table
    return "".join(
        [
            '<div class="shardfit-summary"><table class="facts">',
            *(row(list(fact), ["th", "td"], False) for fact in facts.items()),
            '</table><table class="terms">',
            row(header, ["th"] * len(header), True),
            *(row(cells, ["td"] * len(cells), True) for cells in body),
            "</table>",
            *(f"<p>{escape(remark)}</p>" for remark in remarks),
            "</div>",
        ]
    )
