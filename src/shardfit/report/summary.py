"""The summary of a fit, as text and as HTML."""

import math
import textwrap
from collections import Counter

import pandas as pd

from shardfit.errors import listing, plain_text
from shardfit.families.categorical import Categorical
from shardfit.formula.columns import Kind
from shardfit.formula.expressions import Call
from shardfit.numerics import Array
from shardfit.report.display import (
    Cells,
    cells_of,
    html_facts,
    html_paragraph,
    html_table,
    measure,
    text_table,
)
from shardfit.report.levels import criterion
from shardfit.report.pointers import pointers
from shardfit.report.selection import leading_rows
from shardfit.results.record import FitRecord

_WIDTH = 92
_LONGEST_FORMULA = 400


class Summary(str):
    """Text that also knows how to show itself in a notebook."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summarise(fit: FitRecord, full: bool = False) -> Summary:
    """The printed table, which a notebook shows as HTML.

    Past 100 rows it shows only the strongest levels of each large term, unless it is `full`.
    """
    table, remarks = marked_coefficients(fit), remarks_of(fit)
    if not full and not (shown := leading_rows(fit)).all():
        table, more = table[shown], "`summary(full=True)` or `coefficients` has them all."
        remarks.insert(0, f"{left_out(fit, shown)} {more}")
    return laid_out(facts_of(fit), cells_of(table), remarks)


def left_out(fit: FitRecord, shown: Array) -> str:
    counts = Counter(term for term, is_in in zip(fit.model.terms, shown, strict=True) if not is_in)
    each = ", ".join(f"{count:,} of {term}" for term, count in counts.items())
    return f"Only the strongest rows of large terms are shown. Left out: {each}."


def laid_out(facts: dict[str, str], table: Cells, remarks: list[str]) -> Summary:
    above = [_wrapped(f"{name:<8} {value}", indent=9) for name, value in facts.items()]
    below = [_wrapped(remark, indent=2) for remark in remarks]
    summary = Summary("\n".join([*above, "", text_table(table), "", *below]))
    body = html_facts(facts) + html_table(table) + "".join(map(html_paragraph, remarks))
    summary.html = f'<div class="shardfit-summary">{body}</div>'
    return summary


def marked_coefficients(fit: FitRecord) -> pd.DataFrame:
    marks = dict.fromkeys(fit.tied, "tied") | dict.fromkeys(fit.aliased, "aliased")
    return fit.coefficients.assign(note=[marks.get(name, "") for name in fit.model.names])


def facts_of(fit: FitRecord) -> dict[str, str]:
    stats, design = fit.stats, fit.model.design
    formula = textwrap.shorten(design.formula.text, _LONGEST_FORMULA, placeholder=" ...")
    facts = {"Formula": formula, "Family": fit.model.family.description}
    if fit.model.weights:
        facts["Weights"] = (
            f"{fit.model.weights.name} ({'frequency' if fit.model.frequency else 'prior'})"
        )
    if design.formula.offsets:
        facts["Offset"] = " + ".join(offset.name for offset in design.formula.offsets)
    if design.formula.strata:
        facts["Strata"] = ", ".join(design.formula.strata_names)
    if isinstance(family := fit.model.family, Categorical):
        facts["Outcomes"] = _outcomes(family)
    if design.effects:
        sizes = (f"{each.effect.name} ({each.count:,} levels)" for each in design.effects)
        facts["Absorbed" if design.formula.absorbs else "Random"] = ", ".join(sizes)
    if stats.group_sd is not None:
        facts["Random"] += f", intercepts with standard deviation {measure(stats.group_sd)}"
    if stats.where:
        facts["Where"] = stats.where
    facts["Rows"] = f"{stats.nobs:,} used" + f", {stats.dropped:,} dropped" * bool(stats.dropped)
    if stats.events is not None:
        others = math.inf if family.is_survival else stats.weight - stats.events
        rarer, rank = min(stats.events, others), stats.nobs - stats.df_residual
        outcome = "events" if rarer == stats.events else "non-events"
        facts["Events"] = (
            f"{stats.events:,.0f} ({_event(fit)}); "
            f"{rarer / max(rank, 1):,.1f} {outcome} per coefficient"
        )
    facts["Centers"] = f"{len(fit.centers):,} ({stats.engine} engine, {stats.route})"
    if stats.clusters:
        ways = " in the coarser of two ways" * (", " in (stats.cluster or ""))
        facts["Clusters"] = f"{stats.clusters:,}{ways} ({stats.cluster})"
    if stats.penalty:
        facts["Penalty"] = stats.penalty
    status = "converged" if stats.converged else "NOT converged"
    if math.isnan(stats.distance):
        status = "distance from the exact fit not measured"
    elif stats.method != "exact":
        status += f", {stats.distance:.2g} standard errors from the exact fit"
    facts["Method"] = f"{stats.method}, {len(fit.rounds)} rounds, {status}"
    return facts


def _outcomes(family: Categorical) -> str:
    if family.cut_points:
        return " < ".join(family.outcomes) + "; a positive term favours the higher"
    first, *others = family.outcomes
    reference = " (the reference)" * (first not in family.predictor_names)
    return ", ".join([first + reference, *others])


def _event(fit: FitRecord) -> str:
    response, *failures = fit.model.design.formula.response
    if failures:
        return f"the sum of {response.name}"
    if isinstance(response.expression, Call) and response.kind is Kind.BOOLEAN:
        return response.name
    if response.is_factor:
        return f"{response.name} = {fit.model.design.levels[response.name][1]}"
    return f"{response.name} = {True if response.kind is Kind.BOOLEAN else 1}"


def remarks_of(fit: FitRecord) -> list[str]:
    stats, design = fit.stats, fit.model.design
    remarks = [f"Read by Spark, not directly. {stats.route_reason}"] if stats.route_reason else []
    if fit.coefficients["p_value"].notna().any():
        kind = {"model": "model-based", "cluster": f"clustered (by {stats.cluster})"}
        kind["CR3"] = f"cluster jackknife (by {stats.cluster})"
        df = f" on {fit.model.df:,.0f} degrees of freedom" * bool(
            stats.clusters and fit.model.df < math.inf
        )
        remarks.append(
            f"Wald {'z' if math.isinf(fit.model.df) else 't'} statistics{df}; 95% intervals; link "
            f"scale; {kind.get(stats.cov_type, stats.cov_type)} standard errors"
        )
    reduced = {name for product in design.formula.products for name in product.reduced}
    references = [
        f"{name} = {design.levels[name][at]}"
        for name, at in design.layout.references.items()
        if name in reduced and name not in design.layout.contrasts
    ]
    if references:
        remarks.append(f"Reference levels: {', '.join(references)}")
    if stats.concordance is not None:
        test = fit.tables["proportional_hazards"].iloc[-1]
        remarks += [
            f"Partial log-likelihood {measure(-stats.deviance / 2)} (null "
            f"{measure(-stats.null_deviance / 2)}), with Efron's ties",
            f"Concordance {stats.concordance:.3f}",
            f"Test of proportional hazards: chi-squared {measure(test.statistic)} on {test.df} "
            f"degrees of freedom, p = {test.p_value:.2g}; a small p speaks against them",
        ]
    elif not math.isnan(stats.deviance):
        remarks.append(
            f"Deviance {measure(stats.deviance)} on {stats.df_residual:,} degrees of freedom "
            f"(null {measure(stats.null_deviance)})"
        )
    if stats.r_squared is not None:
        remarks.append(f"R² {stats.r_squared:.4f}; within R² {stats.within_r_squared:.4f}")
    if fit.model.family.estimates_dispersion and not math.isnan(stats.dispersion):
        remarks.append(f"Dispersion {measure(stats.dispersion)}")
    if not math.isnan(stats.aic):
        remarks.append(f"AIC {measure(stats.aic)}")
    if stats.group_sd is not None:
        remarks.append(criterion(fit))
    if fit.aliased and not design.formula.absorbs:  # There the notes give each one's cause.
        remarks.append(f"Aliased with earlier terms, and dropped: {listing(fit.aliased, 50)}")
    return [*remarks, *fit.notes, *pointers(fit), *fit.cautions]


def _wrapped(text: str, indent: int) -> str:
    return textwrap.fill(
        plain_text(text), _WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False
    )
