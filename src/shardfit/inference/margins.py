"""Deciding which effect each column has, and averaging those over the data."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shardfit.errors import DataError, LimitError, OptionError, suggestion
from shardfit.formula.columns import Kind, Level
from shardfit.formula.expressions import Call, Column, Constant, Lookup, arguments_of, columns_of
from shardfit.formula.formula import Variable
from shardfit.inference.diagnostics import inputs_of
from shardfit.inference.marginal_effects import Change, ColumnsOf, MarginalEffects, Slope
from shardfit.inference.slopes import is_smooth
from shardfit.inference.wald import wald_columns
from shardfit.limits import MAX_EFFECTS
from shardfit.protocol.centers import RawCenters
from shardfit.protocol.engine import Engine
from shardfit.protocol.ledger import Ledger
from shardfit.scoring.model import TOLERABLE_SHARE, FittedModel, critical_value, is_unmeasured
from shardfit.scoring.new_rows import column_kinds


class Margins:
    """The effects of some columns, planned before any row is read."""

    def __init__(
        self,
        model: FittedModel,
        aliased: Collection[str],
        columns: str | Sequence[str] | None,
        level: float,
    ) -> None:
        if model.family.is_joint or model.family.is_survival:
            raise OptionError(
                f"A {model.family.name} model has no single mean, so it has no marginal effects. "
                "Use `ratios`, or compare predictions."
            )
        critical_value(level, model.df)
        self._model, self._aliased, self._level = model, set(aliased), level
        self._to_formula = model.design.basis.to_formula(model.design.layout)
        self._kinds = column_kinds(model.design.formula.predictors)
        self._readers: dict[str, dict[str, Variable]] = {}
        for variable in (*model.design.formula.predictors, *model.design.formula.offsets):
            for column in columns_of(variable.expression):
                self._readers.setdefault(column, {})[variable.name] = variable
        self._effects: dict[str, Slope | Change | None] = {}
        count = 0
        for column in self._chosen(columns):
            effect = self._effect(column)
            self._effects[effect.name if effect else column] = effect
            count += len(effect.labels) if effect else 0
            if count > MAX_EFFECTS:
                raise LimitError(
                    f"With `{column}` there are more than {MAX_EFFECTS:,} marginal effects, the "
                    "limit. Name fewer in `columns` (`--column`)."
                )
        bare = replace(model, covariance=np.empty((0, 0)))
        self.sums = MarginalEffects(bare, [effect for effect in self._effects.values() if effect])

    def _chosen(self, columns: str | Sequence[str] | None) -> list[str]:
        if isinstance(columns, str):
            columns = [columns]
        chosen = list(dict.fromkeys(self._kinds if columns is None else columns))
        if not chosen:
            raise OptionError("There is no predictor, so there are no marginal effects.")
        for name in set(chosen) - self._kinds.keys():
            raise OptionError(f"`{name}` is no predictor. {suggestion(str(name), self._kinds)}")
        return chosen

    def _effect(self, column: str) -> Slope | Change | None:
        variables, kind = list(self._readers[column].values()), self._kinds[column]
        first, *others = variables
        bare = [v for v in variables if v.is_factor and isinstance(v.expression, Column)]
        if bare and not (others and kind in (Kind.DATE, Kind.TIMESTAMP)):
            return Change(column, self._terms(variables), self._levels(bare[0]))
        if kind is Kind.BOOLEAN and (others or isinstance(first.expression, Column)):
            return Change(column, self._terms(variables), (False, True))
        has_values = any(not self._levels(variable) for variable in variables)
        is_number = kind not in (Kind.BOOLEAN, Kind.TEXT)
        if is_number and has_values and all(is_smooth(v, column) for v in variables):
            return Slope(column, [self._terms([variable]) for variable in variables])
        # Such as cut(x, 3) or I(x > 0): it can be set freely only if nothing else reads x.
        alone = all(len(self._readers[name]) == 1 for name in columns_of(first.expression))
        if alone and (levels := self._levels(first)):
            recodes = first.is_factor and isinstance(first.expression, Lookup)
            is_column = recodes and arguments_of(first.expression) == (Column(column),)
            return Change(column if is_column else first.name, self._terms([first]), levels)
        return None

    def _terms(self, variables: Sequence[Variable]) -> ColumnsOf:
        return ColumnsOf.of(self._model, self._to_formula, variables, self._aliased)

    def _levels(self, variable: Variable) -> Sequence[Level]:
        """Empty for a number, unless it has only two values."""
        match variable.expression:
            case Call(
                "ifelse", (_, Constant(int() | float() as yes), Constant(int() | float() as no))
            ):
                if not variable.is_factor:
                    return (no, yes)
        if not variable.is_factor:
            return (False, True) if variable.kind is Kind.BOOLEAN else ()
        design = self._model.design
        levels, reference = design.levels[variable.name], design.layout.references[variable.name]
        return (levels[reference], *levels[:reference], *levels[reference + 1 :])

    def over(self, engine: Engine) -> dict[str, Any]:
        """The table's columns. Standard errors are by the delta method, with the rows fixed."""
        model, effects = self._model, self.sums.effects
        total = RawCenters(engine, inputs_of(model), Ledger()).ask(self.sums)
        if not total.rows:
            raise DataError("There are no complete rows to average over. Check the data.")
        estimate, gradients = total.values / total.rows, total.gradients / total.rows
        with np.errstate(invalid="ignore"):
            error = np.sqrt(((gradients @ model.covariance) * gradients).sum(axis=1).clip(0))
        is_slope = np.array([isinstance(e, Slope) for e in effects for _ in e.labels], bool)
        causes = [total.aliased > 0, total.separated > 0, ~np.isfinite(estimate)]
        notes = np.select(causes, ["aliased", "separated", "no finite derivative"], "")
        estimate[(notes != "") & (is_slope | (notes != "separated"))] = np.nan
        if model.unmeasured is not None:
            is_lone = is_unmeasured(error**2, gradients @ model.unmeasured, TOLERABLE_SHARE)
            notes = np.where(is_lone & (notes == ""), "rests on one cluster or row", notes)
        error[notes != ""] = np.nan
        steps = [name for name, effect in self._effects.items() if effect is None]
        blank = np.full(len(steps), np.nan)
        return {
            "column": [effect.name for effect in effects for _ in effect.labels] + steps,
            "effect": [label for effect in effects for label in effect.labels] + [""] * len(steps),
            **wald_columns(
                np.append(estimate, blank), np.append(error, blank), model.df, self._level
            ),
            "note": notes.tolist() + ["enters through a step"] * len(steps),
        }
