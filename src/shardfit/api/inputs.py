"""Matching the formula and the named columns to the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from shardfit.design.inputs import Inputs, RandomCenters
from shardfit.engines.base import Dataset
from shardfit.errors import DataError, FormulaError, OptionError
from shardfit.families import Family
from shardfit.families.categorical import Ordinal
from shardfit.formula.columns import Kind, require_column
from shardfit.formula.expressions import Lookup, Transform
from shardfit.formula.formula import Formula, Variable
from shardfit.formula.parsing import column_variable, parse_formula


def resolve_inputs(
    data: Dataset,
    text: str,
    family: Family,
    *,
    weights: str | None = None,
    frequency: bool = False,
    offset: str | None = None,
    centers: str | int | None = None,
    cluster: str | Sequence[str] | None = None,
    seed: int = 0,
    by: Sequence[str] = (),
) -> Inputs:
    by_column = centers if isinstance(centers, str) else None
    roles = {"weights": weights, "offset": offset, "centers": by_column}
    roles |= dict(zip(("cluster", "second cluster"), check_clusters(cluster), strict=False))
    named = {role: _column(data, name, role) for role, name in roles.items() if name is not None}
    reserved = [*by, *(variable.name for variable in named.values())]
    formula = parse_formula(text, data.names, data.field, reserved)
    if "offset" in named:
        formula = replace(formula, offsets=(*formula.offsets, named["offset"]))
    formula = _for_family(formula, family)
    random = None if isinstance(centers, str | None) else RandomCenters(int(centers), seed)
    return Inputs(
        formula,
        family,
        weights=named.get("weights"),
        frequency=frequency,
        centers=named.get("centers", random),
        cluster=named.get("cluster"),
        second_cluster=named.get("second cluster"),
    )


def check_clusters(cluster: Any) -> tuple[Any, ...]:
    if not isinstance(cluster, list | tuple):
        return () if cluster is None else (cluster,)
    if len(cluster) not in (1, 2) or list(cluster[:1]) == list(cluster[1:]):
        raise OptionError(f"`cluster` takes one column or two different ones, not {cluster!r}.")
    return tuple(cluster)


def _column(data: Dataset, name: Any, role: str) -> Variable:
    if not isinstance(name, str):
        raise OptionError(f"`{role}` must be a column's name, not {type(name).__name__}.")
    if name not in data.names and name.startswith("`") and name.endswith("`"):
        name = name[1:-1]
    if role == "offset" and name not in data.names and "(" in name:
        raise OptionError(f"`offset` takes a column's name. Add `offset({name})` to the formula.")
    require_column(name, data.names, role)
    variable = column_variable(name, data.field(name), role=role)
    if role in ("weights", "offset") and variable.kind is Kind.TEXT:
        raise DataError(f"The {role} column `{name}` holds text. Convert it to numbers.")
    return replace(variable, is_factor=False) if role in ("weights", "offset") else variable


def _for_family(formula: Formula, family: Family) -> Formula:
    first, *failures = formula.response
    if family.is_survival != bool(formula.times) or (formula.strata and not formula.times):
        raise FormulaError(
            'Surv() and strata() go with family="cox", and that needs a response such as '
            f"`Surv(time, event)`. Here the family is {family.name}."
        )
    if family.is_survival and len(formula.products) < 2:
        raise FormulaError("A Cox model has no intercept, so it needs a term. Add one.")
    if family.is_categorical and not failures:
        _check_categorical(formula, family)
        return replace(formula, response=(replace(first, is_factor=True),))
    if not family.is_binomial and (failures or first.is_factor):
        what = (
            "A cbind() response" if failures else f"The response `{first.name}` is a factor, which"
        )
        raise FormulaError(
            f'{what} needs family="binomial", "multinomial" or "ordinal", not {family.name}. '
            "Change that, or give a single numeric response. Cast any numbers stored as text."
        )
    return formula


def _check_categorical(formula: Formula, family: Family) -> None:
    response = formula.response[0]
    if isinstance(family, Ordinal):
        is_cut = isinstance(response.expression, Transform | Lookup)  # Or given labels.
        if response.kind is Kind.TEXT and not (response.level_order or is_cut):
            raise FormulaError(
                f"An ordinal model needs the order of `{response.name}`, and text has none. Write "
                f"`factor({response.name}, levels = c('low', 'mid', 'high'))` with its own levels, "
                "or make it an ordered categorical."
            )
        if not formula.has_intercept:
            raise FormulaError("The cut points take the intercept's place. Leave `0` or `- 1` out.")
    elif formula.offsets:
        raise FormulaError("One offset cannot serve several outcomes. Make it a term instead.")
