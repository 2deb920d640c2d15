"""From an estimate to the tables of a fit."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from shardfit.design.design import Design
from shardfit.design.vetting import describe_dropped
from shardfit.errors import listing
from shardfit.estimators.estimate import Estimate
from shardfit.estimators.exact.separation import remedies
from shardfit.estimators.problem import Problem
from shardfit.estimators.setup.aliasing import ties
from shardfit.inference.conclusion import Conclusion, in_formula_terms
from shardfit.inference.wald import wald_columns
from shardfit.numerics import Array
from shardfit.results.record import FitRecord, Stats
from shardfit.scoring.model import FittedModel

_OFF_THE_EDGE = {
    (True, "log"): ' For risk ratios with intervals, use family="poisson" and cov_type="HC1".',
    (True, "identity"): ' For risk differences with intervals, use "gaussian" and cov_type="HC1".',
}


def assemble(estimate: Estimate, conclusion: Conclusion) -> FitRecord:
    problem = estimate.problem
    inputs, names = problem.centers.inputs, problem.names
    stats = _stats(problem, estimate, conclusion)
    df = _degrees_of_freedom(estimate, conclusion, stats)
    limits = estimate.separation.limits if estimate.separation else {}

    given = estimate.coefficients
    values = problem.to_formula @ estimate.beta if given is None else given.copy()
    values[~problem.free] = np.nan
    values[list(limits)] = list(limits.values())
    covariance = in_formula_terms(problem, conclusion.covariance)
    blank, notes = ~np.isfinite(values), [*estimate.notes, *conclusion.notes]
    for withheld in conclusion.withheld:
        if terms := [names[column] for column in np.flatnonzero(withheld.terms & ~blank)]:
            notes.append(f"No standard error for {listing(terms)}: {withheld.reason}")
        blank |= withheld.terms
    covariance[blank] = covariance[:, blank] = np.nan
    errors = np.sqrt(covariance.diagonal().clip(0))
    tied = ties(problem)
    notes += _tie_notes(problem, tied)
    separated = [names[column] for column in limits]
    cautions = [conclusion.doubt] if conclusion.doubt else []
    cautions += estimate.effects.cautions if estimate.effects else ()
    census = problem.centers.census
    (cautions if census.formula_dropped_rows else notes).extend(describe_dropped(census))
    if separated:
        cautions.append(
            f"Separation: {listing(separated)} predict{'s' * (len(separated) == 1)} some rows "
            "perfectly, so there is no finite estimate; the other terms take their limiting "
            f"values. Merge rare levels, or {remedies(problem)}."
            + _separated_references(problem.centers.design, set(limits))
        )
    if estimate.edge:
        cautions.append(
            f"The best fit lies on the edge of what {estimate.family.description} allows: "
            f"{estimate.edge.rows}. Estimates tied to those rows have no standard errors."
            + _OFF_THE_EDGE.get((estimate.family.is_binomial, estimate.family.link.name), "")
        )

    model = FittedModel(
        problem.centers.design.with_effects(estimate.effects.fitted if estimate.effects else ()),
        estimate.family,
        estimate.beta,
        conclusion.covariance,
        estimate.separation.directions if estimate.separation else (),
        float(df),
        inputs.weights,
        inputs.frequency,
        conclusion.unmeasured,
        estimate.baseline,
    )
    rounds = [{"round": i, **asdict(r)} for i, r in enumerate(problem.centers.ledger.rounds, 1)]
    parameters, shown = problem.parameters, problem.parameters.shown
    index, labels = pd.Index(model.names), {"term": parameters.in_table(parameters.columns)}
    if any(parameters.outcomes):
        labels = {"outcome": parameters.in_table(parameters.outcomes), **labels}
    if not np.array_equal(shown, np.arange(len(names))):
        values, errors, covariance = values[shown], errors[shown], covariance[np.ix_(shown, shown)]
    return FitRecord(
        coefficients=pd.DataFrame({**labels, **wald_columns(values, errors, df)}),
        covariance=pd.DataFrame(covariance, index=index, columns=index, copy=False),
        stats=stats,
        aliased=[names[at] for at in shown if not problem.free[at]],
        separated=separated,
        tied=[names[column] for column in np.flatnonzero(tied.any(axis=1))],
        rounds=pd.DataFrame(rounds),
        centers=_centers(problem, estimate),
        tables={name: pd.DataFrame(columns) for name, columns in estimate.tables.items()},
        notes=notes,
        cautions=cautions,
        model=model,
    )


def _tie_notes(problem: Problem, tied: Array) -> list[str]:
    """One sentence for each term of the formula that lost columns."""
    aliased, notes = ~problem.free, []
    names, terms = np.array(problem.names), np.array(problem.parameters.terms)
    for term in dict.fromkeys(terms[aliased]):
        own = tied & (terms[aliased] == term)
        if kept := list(dict.fromkeys(terms[own.any(axis=1)].tolist())):
            notes.append(
                f"Tied to the aliased {listing(names[aliased][own.any(axis=0)].tolist())}: the "
                f"marked rows of {listing(kept, 50)}. Each estimate is its own effect plus a "
                "multiple of the aliased effects, which the data cannot tell apart, so it and "
                "its p-value would change if another column were dropped"
            )
    return notes


def _degrees_of_freedom(estimate: Estimate, conclusion: Conclusion, stats: Stats) -> float:
    if conclusion.doubt:
        return np.nan
    absorbs = estimate.problem.centers.inputs.formula.absorbs
    if absorbs and not estimate.family.estimates_dispersion and estimate.family.is_likelihood:
        return np.inf  # As in fixest, whatever the kind of errors.
    if conclusion.clusters:
        return conclusion.clusters - 1
    uses_t = estimate.family.estimates_dispersion and (absorbs or conclusion.cov_type == "model")
    return stats.df_residual if uses_t else np.inf


def _separated_references(design: Design, separated: set[int]) -> str:
    """A separated reference level has no term, so it shows in all of its factor's others."""
    layout = design.layout
    if layout.intercept not in separated:
        return ""
    plain = (g for g in layout.groups if len(g.factors) == 1 and not g.numbers)
    names = [
        g.factors[0] for g in plain if separated >= {c for _, c in g.cells()} and -1 in g.columns
    ]
    return "".join(
        f" The cause may be `{design.levels[name][layout.references[name]]}`, the reference level "
        f"of `{name}`; another reference would leave the other levels finite."
        for name in names
    )


def _stats(problem: Problem, estimate: Estimate, conclusion: Conclusion) -> Stats:
    centers, settings = problem.centers, problem.settings
    (rows, weight, events), effects = estimate.totals.tolist(), estimate.effects
    nobs, within = int(rows), effects.within_r_squared if effects else None
    return Stats(
        nobs=nobs,
        dropped=int(centers.census.dropped) + (effects.removed if effects else 0),
        df_residual=nobs - estimate.rank,
        deviance=float(conclusion.deviance),
        null_deviance=float(conclusion.null_deviance),
        aic=float(conclusion.aic),
        dispersion=float(conclusion.dispersion),
        theta=estimate.family.parameters.get("theta"),
        converged=conclusion.doubt is None,
        distance=float(conclusion.distance),
        engine=centers.engine.name,
        route=centers.engine.route,
        method=settings.method,
        penalty=estimate.penalty,
        cov_type=conclusion.cov_type,
        cluster=", ".join(each.name for each in centers.inputs.clusters.values()) or None,
        weight=weight,
        events=events if _has_events(estimate) else None,
        clusters=conclusion.clusters,
        on_edge=estimate.edge is not None,
        r_squared=None if within is None else 1 - conclusion.deviance / conclusion.null_deviance,
        within_r_squared=within,
        group_sd=effects.group_sd if effects else None,
        **estimate.measures,
    )


def _has_events(estimate: Estimate) -> bool:
    return estimate.family.is_binomial or estimate.family.is_survival


def _centers(problem: Problem, estimate: Estimate) -> pd.DataFrame:
    roster = problem.centers.roster
    columns = {"center": roster.labels, "rows": roster.rows.astype(np.int64)}
    if _has_events(estimate):
        whole = np.allclose(roster.events, roster.events.round(), rtol=1e-12, atol=1e-9)
        columns["events"] = roster.events.round().astype(np.int64) if whole else roster.events
    columns.update(estimate.center_columns)
    if estimate.local_fits is not None:
        fits = problem.to_formula @ estimate.local_fits.T
        fits[~problem.free] = np.nan
        for name, values in zip(
            problem.parameters.in_table(problem.names), fits[problem.parameters.shown], strict=True
        ):
            columns[f"{name} (term)" if name in columns else name] = values
    return pd.DataFrame(columns)
