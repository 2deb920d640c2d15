"""What every estimator is given."""

import functools
import re
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from shardfit.choices import BY_LEVERAGE, ElasticNet, Subsample
from shardfit.control import Control
from shardfit.design.likelihood import Likelihood
from shardfit.design.parameters import Parameters
from shardfit.errors import ConvergenceError, DataError, OptionError, suggestion
from shardfit.estimators.roughness import FOR_STANDARD_ERRORS, may_be_rough
from shardfit.estimators.setup.null_model import NullModel
from shardfit.families import Family
from shardfit.numerics import Array
from shardfit.numerics.information import Information
from shardfit.numerics.line_search import Objective, Point
from shardfit.numerics.newton import minimise
from shardfit.protocol.centers import Centers
from shardfit.protocol.engine import Portion
from shardfit.protocol.requests.derivatives import DerivativeSums
from shardfit.protocol.solver import NewtonSolver

# Below both of these a pass is nearly free, so the fit is taken to the limit of precision.
_CHEAP_ROWS = 500_000
_CHEAP_NUMBERS = 20_000_000

_Problem = TypeVar("_Problem", bound="Problem")


@dataclass(frozen=True)
class Settings:
    """The user's choices, checked."""

    method: str = "exact"
    subsample: Subsample = field(default_factory=Subsample)
    rounds: int | None = None  # Of gradients, with one published step after each.
    penalty: str | ElasticNet | None = None
    cov_type: str = "model"
    seed: int = 0
    control: Control = field(default_factory=Control)


@dataclass(frozen=True, eq=False)
class Stage:
    """What one portion of the first pass found."""

    portion: Portion
    weight: float
    reach: Array
    beta: Array
    sums: DerivativeSums  # At `beta`.
    null_constants: Array
    null_sums: Array


@dataclass(frozen=True, eq=False)
class Pilot:
    """A sample on the driver, in the problem's design, and its fit."""

    sample: Centers
    free: Array  # The parameters that the sample determines.
    rough: bool  # Whether Hessians in single precision can steer this design.
    beta: Array | None = None  # None if the sample has no fit.
    null_loss: float = np.inf  # For each unit of weight.
    pooled: DerivativeSums | None = None  # Of all the rows at `beta`, if the survey gave them.
    null_constants: Array = field(default_factory=lambda: np.zeros(1))  # The sample's null model.
    first_share: float | None = None  # Of the rows, if the first pass is to be made in stages.
    stages: tuple[Stage, ...] = ()  # Instead of `pooled`, if it was.


@dataclass(frozen=True, eq=False)
class Problem:
    """Surveyed centers with a settled design. Coefficients are in the design's basis."""

    centers: Centers
    settings: Settings
    solver: NewtonSolver  # Aliased columns are not free, and their coefficients stay zero.
    aliases: Array  # For each aliased column, the combination of columns that is zero.
    noise: Array  # For each column, a sum of squares that is only rounding.
    null: NullModel
    usual_reach: Array  # Each column's magnitude, outliers aside.
    pilot: Pilot | None = None
    # Where every pass is dear, and no sample can guide: a start, and a rule that stops early.
    local_start: Array | None = None
    loose_tolerance: float | None = None

    @property
    def family(self) -> Family:
        return self.solver.family

    @property
    def free(self) -> Array:
        return self.solver.free

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.family, self.centers.layout)

    @functools.cached_property
    def parameters(self) -> Parameters:
        return Parameters.of(self.family, self.centers.layout)

    @property
    def names(self) -> list[str]:
        return self.parameters.names

    @property
    def null_start(self) -> Array:
        return np.asarray(self.null.start() * self.free)

    @property
    def passes_are_cheap(self) -> bool:
        rows, columns = self.centers.census.stored_rows, len(self.centers.layout.dense_columns)
        return rows < _CHEAP_ROWS and rows * columns < _CHEAP_NUMBERS

    @property
    def is_exacting(self) -> bool:
        """Whether the last digits are worth a pass. A leverage near 1 magnifies them."""
        uses_leverage = self.settings.cov_type in BY_LEVERAGE
        return self.passes_are_cheap or bool(self.settings.control.tolerance) or uses_leverage

    @property
    def sample_is_whole(self) -> bool:
        """Whether the pilot's sample holds all the rows."""
        rows = self.centers.census.stored_rows
        return self.pilot is not None and self.pilot.sample.census.stored_rows == rows

    @property
    def may_step_roughly(self) -> bool:
        """Whether a Hessian that gives no standard errors may have single precision."""
        return self.pilot is not None and self.pilot.rough

    def may_end_roughly(self, information: Information) -> bool:
        """Whether standard errors may come from a Hessian like this one, in single precision."""
        return not self.is_exacting and may_be_rough(
            self.likelihood, information, self.free, FOR_STANDARD_ERRORS
        )

    @property
    def tolerance(self) -> float:
        given = self.settings.control.tolerance or self.loose_tolerance
        return given or (1e-9 if self.passes_are_cheap else 2e-6)

    @property
    def max_steps(self) -> int:
        return self.settings.control.max_rounds

    @property
    def response(self) -> str:
        return self.centers.inputs.formula.response[0].name

    def require_both_outcomes(self) -> None:
        """Otherwise even a penalty leaves an intercept nothing finite to estimate."""
        events, family = self.centers.roster.events.sum(), self.family
        is_all_events = family.is_binomial and events >= self.centers.weight
        if family.can_separate and (events == 0 or is_all_events):
            raise DataError(
                f"`{self.response}` is {int(events > 0)} in every usable row, so there is no "
                "finite estimate. Check the response and any filter."
            )

    def minimum(self, objective: Objective, first: Point, failure: str) -> Point:
        """By Newton's method, to the user's tolerance."""
        if best := minimise(objective, first, self.tolerance, self.max_steps):
            return best
        raise no_convergence(failure)

    def over(self: _Problem, centers: Centers, family: Family | None = None) -> _Problem:
        """The same model and design, for other centers or another family."""
        solver = replace(self.solver, family=family or self.family)
        null = NullModel(centers, solver.family, self.null.mean_offset)
        return replace(self, centers=centers, solver=solver, null=null, pilot=None)

    def extended(self, kind: type[_Problem], **more: Any) -> _Problem:
        """As a kind of problem that has further fields."""
        return kind(**{part.name: getattr(self, part.name) for part in fields(self)}, **more)

    @functools.cached_property
    def unmixing(self) -> sparse.csr_matrix:
        """From the design's basis to the parameters as they are reported."""
        columns = self.likelihood.each_predictor(self.centers.design.to_formula())
        return self.parameters.reported(columns)

    @functools.cached_property
    def to_formula(self) -> sparse.csr_matrix:
        """From fitted coefficients to those of the formula's columns, zero where aliased."""
        matrix, aliased = self.unmixing, np.flatnonzero(~self.free)
        if len(aliased) and matrix[aliased][:, np.flatnonzero(self.free)].count_nonzero():
            matrix = matrix - sparse.csr_matrix(self.formula_aliases()) @ matrix[aliased]
        return matrix

    def formula_aliases(self) -> Array:
        """`aliases` in the formula's columns, each with one aliased term, whatever the basis."""
        aliases = self.unmixing @ self.aliases
        return np.linalg.solve(aliases[~self.free].T, aliases.T).T

    def from_formula(self, coefficients: Array) -> Array:
        beta = np.atleast_1d(spsolve(self.unmixing.tocsc(), coefficients))
        return beta - self.aliases @ beta[~self.free]

    def given_start(self) -> Array | None:
        """The user's starting coefficients, or else the set-up's, if any."""
        start, names = self.settings.control.start, self.parameters.in_table(self.names)
        if start is None:
            return self.local_start
        if hasattr(start, "keys") and all(isinstance(name, str) for name in start.keys()):  # noqa: SIM118
            by_name: Any = dict(start)
            stems = set(map(_without_levels, names))  # Levels come and go between data sets.
            for name in (name for name in by_name if _without_levels(name) not in stems):
                raise OptionError(f"`start` names no term `{name}`. {suggestion(name, names)}")
            start = [by_name.get(name, 0.0) for name in names]
        try:
            values = np.array(start, dtype=float).reshape(len(names))
        except (TypeError, ValueError):
            raise OptionError(f"`start` needs {len(names)} numbers, one for each term.") from None
        coefficients = np.zeros(len(self.free))
        coefficients[self.parameters.shown] = np.nan_to_num(values, posinf=0, neginf=0)
        return self.from_formula(coefficients)


def _without_levels(name: str) -> str:
    """A level may itself hold brackets, so it ends only at the end or before a colon."""
    return re.sub(r"\[.*?\](?=:|$)", "[]", name, flags=re.DOTALL)


def no_convergence(failure: str) -> ConvergenceError:
    """`failure` says what failed, and then gives a first remedy."""
    return ConvergenceError(f"{failure}, or raise `Control(max_rounds=...)`.")
