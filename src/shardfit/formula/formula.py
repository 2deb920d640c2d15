"""A parsed formula, as plain data that workers can use and JSON can hold."""

from collections.abc import Iterable
from dataclasses import dataclass

from shardfit.formula.columns import Kind, Level
from shardfit.formula.expressions import Lookup, States, Transform, Variable, columns_of
from shardfit.formula.transforms import Cut


@dataclass(frozen=True)
class Identifier(Variable):
    """A variable of an effect. It may have millions of values, so it is read as keys."""


@dataclass(frozen=True)
class Effect:
    """A factor after `|`, whose levels get no columns."""

    name: str
    variables: tuple[Identifier, ...]  # Several if they are crossed.
    is_random: bool = False


@dataclass(frozen=True)
class Product:
    """Adjacent design columns: a product of variables. The intercept has none."""

    term: str  # The formula's term, which may need several products.
    variables: tuple[str, ...]
    reduced: frozenset[str]  # The factors that leave out their reference level.


@dataclass(frozen=True)
class Formula:
    text: str
    response: tuple[Variable, ...]  # Two for cbind(successes, failures).
    predictors: tuple[Variable, ...]
    offsets: tuple[Variable, ...]
    products: tuple[Product, ...]
    times: tuple[Variable, ...] = ()  # Of `Surv`: a stop, or a start and a stop.
    strata: tuple[Variable, ...] = ()
    effects: tuple[Effect, ...] = ()

    @property
    def absorbs(self) -> bool:
        return any(not effect.is_random for effect in self.effects)

    @property
    def identifiers(self) -> tuple[Variable, ...]:
        return tuple(variable for effect in self.effects for variable in effect.variables)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (
            *self.response,
            *self.times,
            *self.predictors,
            *self.offsets,
            *self.strata,
            *self.identifiers,
        )

    @property
    def strata_names(self) -> list[str]:
        return [variable.name[len("strata(") : -1] for variable in self.strata]

    @property
    def has_intercept(self) -> bool:
        return any(not product.variables for product in self.products)


def columns_used(variables: tuple[Variable, ...]) -> list[str]:
    return list(dict.fromkeys(c for v in variables for c in columns_of(v.expression)))


def level_order_of(variable: Variable, states: States) -> tuple[Level, ...] | None:
    """All the levels that a factor may have, in order; None if the rows' values are sorted."""
    expression = variable.ordering or variable.expression
    if variable.level_order and not variable.ordering:
        return variable.level_order
    if isinstance(expression, Lookup) and (variable.ordering or expression.kind is Kind.TEXT):
        return expression.table(states).levels
    if isinstance(expression, Transform) and isinstance(rule := expression.rule, Cut):
        return rule.level_names(states.get(expression.key, {}))
    return None


def in_order(variable: Variable, levels: Iterable[Level], states: States) -> tuple[Level, ...]:
    """Some of a factor's levels, in its order."""
    order = dict.fromkeys((*variable.leading, *(level_order_of(variable, states) or ())))
    places = {level: at for at, level in enumerate(order)}
    return tuple(sorted(levels, key=lambda level: (places.get(level, len(places)), level)))
