"""Finding and proving directions along which the likelihood rises forever.

That is separation (Albert and Anderson 1984). The other rows still determine some coefficients.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lstsq

from shardfit.errors import SeparationError, listing
from shardfit.estimators.estimate import Separation
from shardfit.estimators.problem import Problem
from shardfit.estimators.setup.rank import rounding_noise
from shardfit.families.family import UNMOVED
from shardfit.numerics import Array
from shardfit.numerics.line_search import Point
from shardfit.numerics.linear import independent_columns, null_space, submatrix
from shardfit.numerics.newton import runs_away
from shardfit.protocol.requests.separation import Escape, EscapeCone, EscapeCounts, Remaining

_PROJECTIONS = 2  # The second removes what the first one's rougher threshold left.
_NEGLIGIBLE = 1e-6  # Of a unit vector: above the rounding of the rows that centers send.
_MOST_CONE_WORK = 10**10  # Multiplications: some seconds. Further terms get no sign.


@dataclass(frozen=True)
class Proof:
    """The directions proven so far, and what the rows that remain can determine."""

    directions: tuple[Array, ...]
    free: Array
    undetermined: Array  # A basis of the directions that move no remaining row.
    lost: Array  # The coefficients that were free before, one for each of those directions.

    def undetermined_part(self, beta: Array) -> Array:
        return self.undetermined @ beta[self.lost]


def is_suspected(problem: Problem, point: Point, previous: Point | None) -> bool:
    """Steps stop shrinking while the loss settles. Fitted values near 0 or 1 prove nothing."""
    if previous is None or not problem.family.can_separate:
        return False
    return (
        runs_away(point.change, previous.change)
        and point.decrement < previous.decrement
        and (point.decrement < 0.01 * point.loss or point.loss < problem.centers.row_weight)
    )


def prove(problem: Problem, beta: Array, step: Array, known: Proof | None) -> Proof | None:
    """Take from the step all that moves other rows, then check that it harms no row."""
    earlier, noise = known.directions if known else (), problem.noise
    if (basis := problem.centers.design.basis).mixing is None and basis.stand_ins is None:
        # The largest values may be those that escape, so they must not set the rest's rounding.
        noise = problem.likelihood.each_parameter(rounding_noise(problem.centers, basis.shift), 0.0)

    def ask(direction: Array, threshold: float) -> tuple[EscapeCounts, Proof]:
        request = Remaining(Escape(problem.family, beta, direction, threshold), earlier)
        escapes = problem.centers.ask(request)
        gram, fitted = escapes.others.information().matrix(), problem.free
        free = fitted.copy()
        free[fitted] = independent_columns(submatrix(gram, fitted), noise[fitted])
        lost = fitted & ~free
        return escapes, Proof((*earlier, direction), free, null_space(gram, free, lost), lost)

    _, proof = ask(step, min(0.05, np.abs(step * problem.solver.reach).max() / 10))
    if proof.free.sum() >= (known or problem).free.sum():
        return None
    direction = step
    for _ in range(_PROJECTIONS):
        direction = proof.undetermined_part(direction)
        # A direction sized for an outlier would move the other rows too little to be noticed.
        direction /= min(1.0, np.abs(direction) @ problem.usual_reach) or 1.0
        escapes, proof = ask(direction, UNMOVED)
        if escapes.harmed_rows or not escapes.escaping_rows:
            return None
        if not escapes.other_rows:
            raise complete_separation(problem)
        # What the other rows determine is a remnant, which must not be what moved any row.
        remnant = direction - proof.undetermined_part(direction)
        if np.abs(remnant) @ problem.usual_reach < UNMOVED:
            return proof
    return None


def complete_separation(problem: Problem) -> SeparationError:
    names = np.array(problem.names)[problem.free].tolist()
    return SeparationError(
        f"Complete separation: every row's `{problem.response}` is predicted perfectly, so "
        f"{listing(names)} have no finite estimate. Check that the response varies and that no "
        f"term gives it away; or {remedies(problem)}.",
        names,
    )


def remedies(problem: Problem) -> str:
    firth = 'penalty="firth" or ' * problem.family.is_logistic
    if problem.family.is_survival or problem.family.cut_points:
        return "leave those terms out"
    return f"use {firth}an ElasticNet penalty for finite estimates"


def describe(problem: Problem, proof: Proof) -> Separation:
    """Name the terms that the directions move, with their limits."""
    size = np.maximum(problem.solver.reach, np.finfo(float).tiny)
    basis = proof.undetermined / np.abs(proof.undetermined * size[:, None]).max(axis=0)
    basis[np.abs(basis * size[:, None]) < _NEGLIGIBLE * 1e-3] = 0.0
    by_term = problem.to_formula @ basis
    # What is left of a term after cancellation is judged against what went into it.
    by_term[np.abs(by_term) < _NEGLIGIBLE * (abs(problem.to_formula) @ np.abs(basis))] = 0.0
    terms = np.flatnonzero(by_term.any(axis=1) & problem.free)
    cone = problem.centers.ask(EscapeCone(problem.family, proof.directions, basis))
    signs = _signs(np.array(list(cone.rows.values())), by_term[terms])
    limits = np.where(signs == 0, np.nan, np.copysign(np.inf, signs))
    return Separation(
        proof.directions, proof.free, dict(zip(terms.tolist(), limits.tolist(), strict=True))
    )


def _signs(constraints: Array, terms: Array) -> Array:
    """The sign of each term over all directions v with `constraints @ v >= 0`; 0 if it varies.

    By Farkas's lemma it is positive just when the term is a sum of constraints.
    """
    from scipy.optimize import nnls

    terms = terms / np.linalg.norm(terms, axis=1, keepdims=True)
    mixes = lstsq(constraints.T, terms.T)[0].T
    spanned = np.abs(mixes @ constraints - terms).max(axis=1) < _NEGLIGIBLE
    signs = spanned * (1.0 * (mixes > -_NEGLIGIBLE).all(axis=1) - (mixes < _NEGLIGIBLE).all(axis=1))
    if len(constraints) > constraints.shape[1]:  # The mix is then not unique.
        affordable = _MOST_CONE_WORK // (constraints.size * constraints.shape[1])
        for term in np.flatnonzero(spanned & (signs == 0))[:affordable]:
            for sign in (-1.0, 1.0):
                # The residual that nnls reports is not reliable for dependent constraints.
                mix = nnls(constraints.T, sign * terms[term])[0]
                if np.abs(mix @ constraints - sign * terms[term]).max() < _NEGLIGIBLE:
                    signs[term] = sign
    return signs
