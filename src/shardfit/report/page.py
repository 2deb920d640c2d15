"""The report: one page with no scripts and no links, whose figures are embedded."""

import base64
import os
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from shardfit.data.storage.stores import ArrowStore, writing
from shardfit.engines.overlap import Origin
from shardfit.errors import OptionError, StorageError, listing, suggestion
from shardfit.inference.diagnostics import has_exposure
from shardfit.inference.wald_tests import wald_tests
from shardfit.report.diagnostics import Diagnostics
from shardfit.report.display import (
    html_facts,
    html_paragraph,
    scrolling_table,
)
from shardfit.report.levels import level_sections
from shardfit.report.pricing import Pricing
from shardfit.report.selection import leading_rows, local_fits, term_list
from shardfit.report.style import CSS
from shardfit.report.summary import facts_of, left_out, marked_coefficients, remarks_of
from shardfit.results.record import FitRecord
from shardfit.scoring.model import withheld_because
from shardfit.version import __version__

OF_DATA = ("calibration", "lift", "one_way", "residuals")
OF_TERMS = ("coefficients", "ratios", "one_way")
TAKE_DATA = (*OF_DATA, "survival")
PLOTS = ("coefficients", "ratios", *TAKE_DATA, "convergence", "communication", "centers")
_MOST_RATES = 5_000
_MOST_OPEN_LEVELS = 25  # A longer term of the rating table is folded.
_MOST_LOCAL_TERMS = 6
_MOST_TESTED = 2_000  # Coefficients; the time that joint tests take grows with their cube.


@dataclass(frozen=True, repr=False)
class Report:
    """A page that a notebook shows, and that `save` writes as one file."""

    title: str
    body: str
    origin: Origin | None = None  # Of the fit's data, which the page must not replace or join.

    @property
    def html(self) -> str:
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<title>{escape(self.title)}</title></head><body>{self._repr_html_()}</body></html>\n"
        )

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        target = Path(os.path.realpath(path))
        (self.origin or Origin()).refuse_to_touch(target.parent, [target.name])
        with writing(os.fspath(path)):
            if target.exists() and not (overwrite and target.is_file()):
                aside = ", or replace it with `overwrite=True`" * target.is_file()
                raise StorageError(f"{path} already exists. Choose another path{aside}.")
            ArrowStore(target.parent).write(target.name, self.html.encode())

    def __repr__(self) -> str:
        return f"<shardfit report of {self.title!r}; write it with .save(path)>"

    def _repr_html_(self) -> str:
        return f'<style>{CSS}</style><div class="shardfit">{self.body}</div>'


def check_plot(kind: str, has_data: bool, has_terms: bool) -> None:
    if kind not in PLOTS:
        raise OptionError(f"There is no plot `{kind}`. {suggestion(str(kind), PLOTS)}")
    if kind not in TAKE_DATA if has_data else kind in OF_DATA:
        raise OptionError(
            f"Each of {listing(OF_DATA)} needs `data`, and the others take none, "
            "except that `survival` may."
        )
    if has_terms and kind not in OF_TERMS:
        raise OptionError(f"Only {listing(OF_TERMS)} take `terms`. Leave it out.")


def plot(fit: FitRecord, kind: str, found: Any = None, terms: Any = None) -> Any:
    """`found` is what the rows gave: their diagnostics, or a one-way table."""
    from shardfit.report import plots, pricing_plots, survival_plot

    if kind == "survival":
        return survival_plot.survival(fit.model)
    if kind == "one_way":
        return pricing_plots.one_way(found, "rate" if has_exposure(fit.model) else "mean")
    if kind == "lift":
        return pricing_plots.lift(found)
    draw = getattr(plots, kind)
    return draw(fit, term_list(terms)) if kind in OF_TERMS else draw(found or fit)


def bare_report(fit: FitRecord) -> Report:
    """Only the summary, for which nothing is read or drawn."""
    return _page(fit, [*_overview(fit), *_estimates(fit)])


def full_report(
    fit: FitRecord, diagnostics: Diagnostics | str, pricing: Pricing | None = None
) -> Report:
    """`diagnostics` may be a sentence that says why there are none."""
    figure = _figure(fit, "ratios" if pricing else "coefficients")
    sections = [*_overview(fit), figure, *_estimates(fit), *_tests(fit), *level_sections(fit)]
    sections += _pricing(fit, pricing) if pricing else ()
    if fit.model.family.is_survival:
        sections += _survival(fit)
    else:
        sections += _diagnostics(fit, diagnostics, lift=pricing is not None)
    return _page(fit, [*sections, *_rounds(fit), *_centers(fit)])


def _page(fit: FitRecord, parts: list[str]) -> Report:
    response = fit.model.design.formula.text.partition("~")[0]
    title = f"Model of {textwrap.shorten(response, 80, placeholder=' ...')}"
    footer = f"<footer>Made by shardfit {__version__}.</footer>"
    return Report(title, "\n".join([f"<h1>{escape(title)}</h1>", *parts, footer]), fit.origin)


def _figure(fit: FitRecord, kind: str, found: Any = None) -> str:
    try:
        svg = plot(fit, kind, found)._repr_svg_()
    except OptionError as absence:
        return html_paragraph(str(absence))
    except Exception as error:  # One figure must not cost the reader all the others.
        return f'<p class="caution">The {kind} plot failed: {escape(repr(error))}</p>'
    encoded = base64.b64encode(svg.encode()).decode()
    return f'<img alt="Plot of {kind}" src="data:image/svg+xml;base64,{encoded}">'


def _overview(fit: FitRecord) -> Iterator[str]:
    yield html_facts(facts_of(fit))
    yield from (f'<p class="caution">{escape(caution)}</p>' for caution in fit.cautions)
    yield "<h2>Coefficients</h2>"


def _estimates(fit: FitRecord) -> Iterator[str]:
    table, shown = marked_coefficients(fit), leading_rows(fit)
    yield scrolling_table(table[shown], most=len(table))
    if not shown.all():
        yield html_paragraph(left_out(fit, shown))
        yield scrolling_table(table, f"All {len(table):,} coefficients", most=len(table))
    yield from (html_paragraph(remark) for remark in remarks_of(fit) if remark not in fit.cautions)
    for name, table in fit.tables.items():
        if name == "proportional_hazards":
            yield "<h3>Test of proportional hazards</h3>"
            yield html_paragraph("A small p-value says that the term's effect changes over time.")
            yield scrolling_table(table)
        else:
            yield scrolling_table(table, name.replace("_", " ").capitalize())


def _tests(fit: FitRecord) -> Iterator[str]:
    terms = fit.model.terms
    if len(set(terms)) < len(terms) <= _MOST_TESTED and not withheld_because(fit.model):
        yield "<h3>Wald test of each term, given the others</h3>"
        yield scrolling_table(wald_tests(fit))


def _survival(fit: FitRecord) -> Iterator[str]:
    yield "<h2>Survival</h2>"
    yield _figure(fit, "survival")


def _pricing(fit: FitRecord, pricing: Pricing) -> Iterator[str]:
    yield "<h2>Rating table</h2>"
    if isinstance(table := pricing.rating_table, str):
        yield html_paragraph(table)
    else:
        yield html_paragraph(
            "A predicted rate is the base rate times one relativity from each term. One that is "
            "per unit is first raised to the power of the term's value."
        )
        is_long = table.groupby("variable")["level"].transform("size") > _MOST_OPEN_LEVELS
        yield scrolling_table(table[~is_long], most=_MOST_RATES)
        for name, rows in table[is_long].groupby("variable", sort=False):
            yield scrolling_table(rows.iloc[:, 1:], f"{name}: {len(rows):,} levels", _MOST_RATES)
    yield "<h2>Observed and predicted, by variable</h2>"
    yield _figure(fit, "one_way", pricing.one_way)


def _diagnostics(fit: FitRecord, diagnostics: Diagnostics | str, lift: bool) -> Iterator[str]:
    yield "<h2>Calibration</h2>"
    if isinstance(diagnostics, str):
        yield html_paragraph(diagnostics)
        return
    yield html_facts(diagnostics.facts())
    yield _figure(fit, "calibration", diagnostics)
    rates = diagnostics.scale == "rate"
    order, size = ("predicted rate", "exposure") if rates else ("prediction", "weight")
    yield html_paragraph(
        f"Rows are grouped by their {order} into bins of about equal {size}. If the model is "
        "right, about 19 in 20 of the gaps on the right lie within their shaded range."
    )
    yield scrolling_table(diagnostics.calibration, "The bins as a table")
    if (lift or rates) and diagnostics.lorenz is not None:
        yield "<h2>Lift</h2>"
        yield _figure(fit, "lift", diagnostics)


def _rounds(fit: FitRecord) -> Iterator[str]:
    rounds = fit.rounds
    yield "<h2>Convergence and communication</h2>"
    yield html_paragraph(
        f"In {len(rounds):,} rounds and {rounds['seconds'].sum():,.2f} seconds, the driver sent "
        f"{rounds['bytes_sent'].sum():,} bytes and received {rounds['bytes_received'].sum():,}."
    )
    yield _figure(fit, "convergence")
    yield _figure(fit, "communication")
    yield scrolling_table(rounds, "The rounds as a table")


def _centers(fit: FitRecord) -> Iterator[str]:
    table, terms = fit.centers, local_fits(fit, _MOST_LOCAL_TERMS)
    yield "<h2>Centers</h2>"
    if len(table) == 1:
        yield html_paragraph(
            "All rows are in one center. To compare groups, give `centers` a column."
        )
        return
    low, middle, high = table["rows"].quantile([0, 0.5, 1])
    yield html_paragraph(
        f"{len(table):,} centers of {low:,.0f} to {high:,.0f} rows (median {middle:,.0f})."
        + " Local estimates are shown for the strongest terms." * bool(terms)
        + " Orange lines mark the value over all centers." * (bool(terms) or "events" in table)
    )
    yield _figure(fit, "centers")
    own = table.columns[: len(table.columns) - len(fit.coefficients) * bool(terms)]
    largest = table[[*own, *terms.values()]].nlargest(len(table), "rows")
    yield scrolling_table(largest.astype({"center": str}), "The centers as a table, largest first")
