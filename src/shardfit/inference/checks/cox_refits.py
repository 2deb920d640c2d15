"""Refits of a Cox model under linear constraints. Each has passes of its own."""

import numpy as np
from scipy import linalg

from shardfit.errors import OptionError
from shardfit.estimators.cox.ranges import risk_sets_of
from shardfit.estimators.problem import Problem, Settings
from shardfit.estimators.setup.null_model import NullModel
from shardfit.inference.checks.refits import least_loss
from shardfit.inference.checks.rows import OWN_REMEDY, require_same
from shardfit.inference.diagnostics import inputs_of, vet_new_rows
from shardfit.numerics import Array
from shardfit.numerics.line_search import Point, Search
from shardfit.numerics.linear import null_space
from shardfit.numerics.newton import newton
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.engine import Engine
from shardfit.protocol.ledger import Ledger
from shardfit.protocol.requests.survey import Ranges
from shardfit.protocol.solver import NewtonSolver
from shardfit.results.record import FitRecord

_SETTLED = 1e-6  # The decrement, in the statistic's units. `least_loss` makes up most of the rest.
_MOST_STEPS = 100  # Enough to follow a separated term to its limit.


class CoxRefits:
    def __init__(self, fit: FitRecord, engine: Engine, ledger: Ledger) -> None:
        model, raw = fit.model, RawCenters(engine, inputs_of(fit.model), ledger)
        if model.baseline is None:
            raise OptionError("A Cox model across sites cannot be refitted. Use `wald_tests`.")
        centers, replies = raw.survey(model.design, extent=Ranges())
        vet_new_rows(model, centers.census, OWN_REMEDY)
        free, reach = ~np.isin(model.parameters.names, fit.aliased), replies["extent"].reach()
        free[0] = False  # The baseline hazard takes the intercept.
        self._sets, self._loss = risk_sets_of(centers), fit.stats.deviance / 2
        loss = self._sets.derivatives(model.beta * free).loss
        require_same(fit, centers.roster.rows.sum(), centers.weight, 2 * loss)
        self._null = self._sets.derivatives(np.zeros(len(free)))
        aliases = null_space(self._null.derivatives()[1], free, ~free)
        solver, null = NewtonSolver(model.family, free, reach), NullModel(centers, model.family, 0)
        self.problem = Problem(centers, Settings(), solver, aliases, reach**2, null, reach)

    def statistics(self, constraints: list[Array]) -> list[float]:
        return list(map(self._statistic, constraints))

    def _statistic(self, constraints: Array) -> float:
        solver, free = self.problem.solver, self.problem.free
        columns = np.eye(len(free))[:, free] / solver.reach[free]
        rows = constraints @ columns
        if not len(rows):
            return 0.0
        allowed = columns @ linalg.null_space(rows / np.linalg.norm(rows, axis=1, keepdims=True))

        def objective(beta: Array) -> Point:
            sums = self._sets.derivatives(beta) if beta.any() else self._null
            gradient, hessian = sums.derivatives()
            if not np.isfinite(sums.loss + hessian.sum()):
                return Point.invalid(beta)
            step = -allowed @ np.linalg.pinv(allowed.T @ hessian @ allowed) @ allowed.T @ gradient
            change = float(np.abs(step) @ solver.reach)
            return Point(beta, sums.loss, gradient, None, step, change)

        def is_done(point: Point, previous: Point | None) -> bool:
            return point.decrement < _SETTLED * self.problem.centers.row_weight

        best = Search(newton(objective(np.zeros(len(free))), is_done, _MOST_STEPS)).run(objective)
        return np.nan if best is None else max(2 * (least_loss(best) - self._loss), 0.0)
