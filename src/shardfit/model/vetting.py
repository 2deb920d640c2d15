"""Judging a census: the levels that it found, and the faults that stop a fit."""

from shardfit.errors import DataError, LimitError, listing, suggestion
from shardfit.limits import MAX_SINGLE_ROW_LEVELS
from shardfit.model.census import Census, Fault
from shardfit.model.columns import Level
from shardfit.model.expressions import level_order_of
from shardfit.model.formula import Variable
from shardfit.model.inputs import Inputs
from shardfit.model.layout import Levels

NO_ROWS = "There are no usable rows: the data is empty. Check the path and any filter."


def levels_found(inputs: Inputs, census: Census) -> Levels:
    """Each factor's levels among the complete rows: in their given order, else sorted."""
    levels = {}
    for variable in (v for v in inputs.variables if v.is_factor):
        found = census.levels.get(variable.name, set())
        order = level_order_of(variable, inputs.states)
        if order is not None and (unlisted := found.difference(order)):
            raise DataError(
                f"`{variable.name}` has the values {listing(sorted(unlisted))}, which its list "
                "of levels lacks. Add them to the list, or filter those rows out."
            )
        levels[variable.name] = tuple(
            sorted(found) if order is None else filter(found.__contains__, order)
        )
    return levels


def vet(inputs: Inputs, census: Census) -> None:
    for (name, fault), (count, example) in census.faults.items():
        raise DataError(_describe(inputs, name, fault, count, example))
    if not census.stored_rows:
        raise DataError(_no_rows(inputs, census))
    levels = levels_found(inputs, census)
    for variable in inputs.formula.response:
        if variable.is_factor:
            _vet_response(variable.name, levels[variable.name])
    for variable in inputs.formula.predictors:
        if variable.is_factor:
            _vet_factor(variable, levels[variable.name], census.stored_rows)


def _describe(inputs: Inputs, name: str, fault: Fault, count: int, example: float) -> str:
    rows = f"{count:,} row{'s' * (count != 1)}"
    is_offset = any(offset.name == name for offset in inputs.formula.offsets)
    remedy = "correct them." if is_offset else "use a transform that stays finite, such as log1p."
    return {
        Fault.INFINITE: f"`{name}` is infinite in {rows}, as a log of 0 or a division by 0 would "
        "be. Filter those rows, or " + remedy,
        Fault.RESPONSE: f"The response `{name}` is out of range in {rows}, such as the value "
        f"{example:.15g}; {inputs.family.response_rule}. Recode or filter those rows, or choose "
        "another family.",
        Fault.NEGATIVE: f"`{name}` is negative in {rows}, such as {example:.15g}; weights and "
        "counts must be 0 or more. Correct or filter those rows.",
        Fault.FRACTION: f"`{name}` is not a whole number in {rows}, such as {example:.15g}; "
        'frequency weights count rows. Round them, or use weight_type="prior".',
    }[fault]


def _no_rows(inputs: Inputs, census: Census) -> str:
    if census.missing:
        name = max(census.missing, key=census.missing.__getitem__)
        return (
            f"There are no usable rows: {census.dropped:,.0f} have missing values, and `{name}` is "
            f"missing in {census.missing[name]:,}. Leave that column out, or fill it in."
        )
    if inputs.weights:
        return (
            f"There are no usable rows: the data is empty, or `{inputs.weights.name}` is 0 in "
            "every row. Check the weights and any filter."
        )
    return NO_ROWS


def _vet_response(name: str, levels: tuple[Level, ...]) -> None:
    if len(levels) != 2:
        raise DataError(
            f"The response `{name}` must have exactly two values, but has {len(levels):,}: "
            f"{listing(levels)}. Recode it, for instance as I({name} == {levels[-1]!r})."
        )


def _vet_factor(variable: Variable, levels: tuple[Level, ...], rows: float) -> None:
    name = variable.name
    if len(levels) < 2:
        raise DataError(
            f"The factor `{name}` has only one level, `{levels[0]}`, among the usable rows. "
            "Leave it out of the formula."
        )
    if len(levels) >= rows > MAX_SINGLE_ROW_LEVELS:
        raise LimitError(
            f"`{name}` has {len(levels):,} levels, one for every row, so it is an ID and not a "
            "factor. Leave it out of the formula."
        )
    if variable.reference is not None and variable.reference not in levels:
        raise DataError(
            f"`{name}` has no level {variable.reference!r} among the usable rows to serve as its "
            f"reference. {suggestion(str(variable.reference), map(str, levels))}"
        )
