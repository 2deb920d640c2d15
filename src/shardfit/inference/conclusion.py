"""What every method reports: the covariance, measures of fit, and the distance from exact."""

from dataclasses import dataclass, replace

import numpy as np

from shardfit.errors import ConvergenceError
from shardfit.estimators.estimate import Estimate, Pooled
from shardfit.estimators.few_rounds.local_covariance import small_lead
from shardfit.estimators.pooled import pooled_at, require_valid
from shardfit.estimators.problem import Problem
from shardfit.inference.covariance import Sandwich, sandwich, sketch
from shardfit.inference.level_errors import level_errors
from shardfit.numerics import Array
from shardfit.numerics.linear import solve_free
from shardfit.protocol.requests.gradients import Gradient
from shardfit.scoring.model import is_unmeasured

# In standard errors. A 95% interval that is off by a half still covers 92%.
_FARTHEST_TERM = 0.5
_FARTHEST_SAMPLED_TERM = 2.0  # For a covariance that counts the method's own noise.
_NO_VARIANCE = 1e-13  # Of the model-based variance: only rounding.
_OFF_EDGE = 1e-6  # Of the largest move across an edge: far above what its margin leaves.


@dataclass(frozen=True)
class Withheld:
    """Terms that keep their estimate but get no standard error, test or interval."""

    terms: Array  # A mask over the formula's columns.
    reason: str  # Completes "No standard error for `a` and `b`: ".


@dataclass(frozen=True)
class Conclusion:
    covariance: Array  # In the design's basis; zero where a coefficient is not free.
    cov_type: str
    deviance: float = np.nan
    null_deviance: float = np.nan
    aic: float = np.nan
    dispersion: float = np.nan
    distance: float = 0.0
    doubt: str | None = None  # Why all intervals would mislead, if they would.
    clusters: int | None = None
    withheld: tuple[Withheld, ...] = ()
    unmeasured: Array | None = None  # As in `FittedModel`.
    notes: tuple[str, ...] = ()


def conclude(estimate: Estimate) -> Conclusion:
    problem = estimate.problem
    if problem.settings.cov_type == "local" and estimate.inverse_hessian is not None:
        return _from_gradients(problem, estimate)
    family, cov_type = estimate.family, problem.settings.cov_type
    if cov_type == "model" and not family.is_likelihood:
        cov_type = "HC0"

    pooled = estimate.pooled or pooled_at(estimate)
    rows, rank, effects = estimate.totals[0], estimate.rank, estimate.effects
    dispersion = 1.0
    if family.estimates_dispersion:
        is_least_squares = family.name == "gaussian"  # Its deviance is known more precisely.
        pearson = pooled.deviance if is_least_squares else pooled.pearson
        dispersion = pearson / (rows - rank) if rows > rank else np.nan
    if effects and effects.dispersion is not None:
        dispersion = effects.dispersion
    if estimate.has_standard_errors:
        found = _with_errors(problem, estimate, pooled, cov_type, dispersion)
        if (aic := effects.aic if effects else None) is None:
            aic = family.aic(pooled.aic_sums, pooled.deviance, rows, rank)
        found = replace(found, aic=aic)
    else:
        found = Conclusion(np.full((len(estimate.beta),) * 2, np.nan), cov_type)
    null_deviance = estimate.null_deviance or problem.null.deviance()
    return replace(
        found, deviance=pooled.deviance, null_deviance=null_deviance, dispersion=dispersion
    )


def in_formula_terms(problem: Problem, covariance: Array) -> Array:
    return (problem.to_formula @ (problem.to_formula @ covariance).T).T


def _variances(problem: Problem, covariance: Array) -> Array:
    """Of the formula's terms."""
    return np.asarray(problem.to_formula.multiply(problem.to_formula @ covariance).sum(1)).ravel()


def _with_errors(
    problem: Problem, estimate: Estimate, pooled: Pooled, cov_type: str, dispersion: float
) -> Conclusion:
    free = (estimate.separation or problem).free
    bread = pooled.information.inverse_block(free)
    if bread is None:
        raise ConvergenceError(
            "The information matrix is singular at the estimate, so there are no standard "
            'errors. Use method="exact", or leave out nearly collinear terms.'
        )
    step, is_singular = bread @ pooled.gradient, False
    if estimate.covariance is not None:
        found = Conclusion(estimate.covariance, cov_type)
    elif estimate.effects:
        covariance, clusters, notes = level_errors(estimate, bread, cov_type, dispersion)
        found = Conclusion(covariance, cov_type, clusters=clusters, notes=notes)
    elif cov_type == "model":
        found = Conclusion(np.multiply(bread, dispersion, out=bread), cov_type)
    else:
        robust = sandwich(problem, estimate, pooled, bread, cov_type)
        is_singular = robust.unmeasured is not None or (robust.clusters or np.inf) <= free.sum()
        found = Conclusion(
            robust.covariance,
            cov_type,
            clusters=robust.clusters,
            withheld=_beyond(robust, problem, bread) if robust.may_be_singular else (),
            unmeasured=robust.unmeasured,
        )
    if estimate.edge:
        found = _along_edge(found, problem, bread @ estimate.edge.normals.T)
    if not step.any():
        return found
    whitened = None if is_singular else solve_free(found.covariance, step, free)
    whitened = pooled.gradient / dispersion if whitened is None else whitened
    has_own = estimate.covariance is not None
    farthest = _FARTHEST_SAMPLED_TERM if has_own else _FARTHEST_TERM
    return _judged(found, problem, estimate, step, whitened, farthest)


def _beyond(robust: Sandwich, problem: Problem, bread: Array) -> tuple[Withheld, ...]:
    """The terms whose variance a sandwich cannot estimate."""
    variances, cluster = _variances(problem, robust.covariance), problem.centers.inputs.clusters
    unit = " or ".join(f"cluster of `{each.name}`" for each in cluster.values()) or "row"
    withheld = []
    if robust.unmeasured is not None:
        reason = (
            f"each rests on a single {unit}, whose own error the fit absorbs. The other terms "
            "are not affected. If a reference level is the cause, choose another."
        )
        lone = is_unmeasured(variances, problem.to_formula @ robust.unmeasured)
        withheld.append(Withheld(lone, reason))
    is_zero = variances <= _NO_VARIANCE * robust.dispersion * _variances(problem, bread)
    if len(cluster) > 1:
        withheld.append(
            Withheld(
                variances < 0, "the two-way variance is negative, as it can be with few clusters."
            )
        )
    return (
        *withheld,
        Withheld(is_zero, f"the residuals show no variation from one {unit} to the next."),
    )


def _along_edge(found: Conclusion, problem: Problem, across: Array) -> Conclusion:
    """An estimate that moves with a binding row's mean has no normal distribution."""
    across = sketch(across / np.abs(across * problem.solver.reach[:, None]).max(axis=0))
    moves = np.abs(problem.to_formula @ across).max(axis=1)
    sizes = abs(problem.to_formula) @ (1 / problem.solver.reach.clip(np.finfo(float).tiny))
    tied = Withheld(moves > _OFF_EDGE * sizes, "each is tied to the rows on the edge.")
    across *= np.sqrt(found.covariance.diagonal() * problem.solver.reach**2).max()
    unmeasured = across if found.unmeasured is None else np.hstack([found.unmeasured, across])
    return replace(found, withheld=(tied, *found.withheld), unmeasured=unmeasured)


def _from_gradients(problem: Problem, estimate: Estimate) -> Conclusion:
    """With no pooled Hessian, the method's own curvature turns a last gradient into a step."""
    assert estimate.covariance is not None
    dispersion = np.nan if estimate.family.estimates_dispersion else 1.0
    found = Conclusion(estimate.covariance, "local", dispersion=dispersion)
    last = problem.centers.ask(Gradient(estimate.family, estimate.beta))
    require_valid(estimate, last.loss)
    step = estimate.inverse_hessian @ last.gradient
    whitened = solve_free(found.covariance, step, problem.free)
    whitened = np.nan * step if whitened is None else whitened
    found = _judged(found, problem, estimate, step, whitened, _FARTHEST_TERM)
    return replace(found, doubt=estimate.doubt or found.doubt or small_lead(estimate))


def _judged(
    found: Conclusion,
    problem: Problem,
    estimate: Estimate,
    step: Array,
    whitened: Array,
    farthest: float,
) -> Conclusion:
    """With the length of the `step` to the exact fit, and a doubt if that is too long."""
    found = replace(found, distance=float(np.sqrt(abs(step @ whitened))))
    judged = problem.free.copy()
    judged[list(estimate.separation.limits if estimate.separation else ())] = False
    limit = np.sqrt(judged.sum())
    for withheld in found.withheld:
        judged &= ~withheld.terms
    errors = np.sqrt(_variances(problem, found.covariance)[judged])
    gaps = np.abs(problem.to_formula @ step)[judged] / errors
    if found.distance > limit:
        cause = (
            f"is {found.distance:.3g} standard errors from the exact fit (the limit is {limit:.3g})"
        )
    elif gaps.max(initial=0.0) > farthest:
        term = np.array(problem.names)[judged][gaps.argmax()]
        cause = (
            f"of `{term}` is {gaps.max():.3g} standard errors from the exact one (the limit is "
            f"{farthest:g})"
        )
    else:
        return found
    doubt = (
        f"The `{problem.settings.method}` estimate {cause}, so p-values and intervals would "
        'mislead and are withheld. Use method="exact".'
    )
    return replace(found, doubt=doubt)
