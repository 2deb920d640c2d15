"""From unseen rows to a problem: levels, well-conditioned coordinates and aliased columns."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from shardfit.engines.centers import Centers
from shardfit.errors import DataError, FormulaError
from shardfit.estimators.null_model import NullModel
from shardfit.estimators.problem import Problem, Settings
from shardfit.model.basis import LEANING, Basis
from shardfit.model.design import Design
from shardfit.model.families import Family
from shardfit.model.layout import Levels
from shardfit.model.vetting import levels_found, vet
from shardfit.numerics import Array
from shardfit.numerics.linear import independent_columns, null_space
from shardfit.requests.objective import Space
from shardfit.requests.survey import CrossProduct, Extent, Projection, Spread

_R_TOLERANCE = 1e-11  # R drops a column that has less than this share of its size to itself.
_PROJECTION_ROUNDING = 1e-9
# How far out a value is, in units of its column's spread.
_USUAL = 30.0
_WILD = 1e5


@dataclass(frozen=True)
class Scales:
    """The sizes of the columns."""

    reach: Array  # In the design's basis.
    magnitude: Array  # As the formula makes them.
    mean_offset: float
    spread: Array  # Like `reach`, but of the usual values.

    @property
    def wild(self) -> Array:
        """The columns whose outliers drown their other values in a cross-product."""
        return np.asarray(self.reach > _WILD * self.spread)

    def may_share_outliers(self, centers: Centers) -> bool:
        """If so, only all the rows' cross-product can tell which columns are nearly collinear."""
        return bool(self.wild[centers.layout.dense_columns].sum() > 1)

    def noise(self, centers: Centers) -> Array:
        return rounding_noise(centers, self.magnitude)


def rounding_noise(centers: Centers, magnitude: Array) -> Array:
    """For columns of these sizes, a sum of squares that is only rounding."""
    return centers.census.stored_rows * (_R_TOLERANCE * magnitude) ** 2


def design_with(centers: Centers, levels: Levels | None) -> Design:
    """Until the rows have been seen, factors have no levels."""
    inputs = centers.inputs
    blank = {variable.name: () for variable in inputs.variables if variable.is_factor}
    return Design(inputs.formula, inputs.states, levels or blank)


def measure(centers: Centers, levels: Levels | None = None, strict: bool = True) -> Extent:
    """Survey the rows under the given levels, or under those that they turn out to have."""
    extent: Extent = centers.survey(design_with(centers, levels), extent=Spread())["extent"]
    if strict:
        vet(centers.inputs, centers.census)
    if levels is None and (found := levels_found(centers.inputs, centers.census)):
        return measure(centers, found, strict)
    return extent


def centre(centers: Centers, extent: Extent) -> Scales:
    basis = Basis.centred(centers.layout, extent.middles)
    centers.rebase(centers.design.in_basis(basis))
    reach, offset = extent.reach(basis.shift), extent.offset / extent.rows
    return Scales(reach, extent.reach(), offset, extent.spread(basis.shift))


def decorrelate(centers: Centers, scales: Scales) -> tuple[Scales, Array]:
    """Mix nearly collinear columns, if there are any. Also gives the cross-product."""
    gram = centers.ask(CrossProduct()).matrix()
    basis = centers.design.basis.decorrelated(
        centers.layout, gram, scales.noise(centers), scales.wild
    )
    if basis.mixing is None:
        return scales, gram
    centers.rebase(centers.design.in_basis(basis))
    extent = centers.ask(Spread())
    scales = replace(scales, reach=extent.reach(), spread=extent.spread())
    return scales, centers.ask(CrossProduct()).matrix()


def find_aliases(gram: Array, noise: Array) -> tuple[Array, Array]:
    """Which columns are free, and for each of the others a combination that is zero."""
    free = independent_columns(gram, noise)
    return free, np.empty((len(free), 0)) if free.all() else null_space(gram, free, ~free)


def pose(
    centers: Centers, family: Family, settings: Settings, scales: Scales, rank: tuple[Array, Array]
) -> Problem:
    for name, count in Counter(centers.layout.names).items():
        if count > 1:
            raise FormulaError(f"Two terms would both be named `{name}`. Rename the column.")
    free, aliases = rank
    _refuse_drowned(centers, scales, aliases)
    null = NullModel(centers, family, scales.mean_offset)
    space = Space(family, free, scales.reach)
    usual = np.minimum(scales.reach, _USUAL * scales.spread)
    return Problem(centers, settings, space, aliases, scales.noise(centers), null, usual)


def _refuse_drowned(centers: Centers, scales: Scales, aliases: Array) -> None:
    """Dummies cannot be mixed, so a level that marks the outliers may pass for their column."""
    parts = np.abs(aliases) * scales.reach[:, None]
    leaning = (parts > LEANING * parts.max(axis=0, initial=0.0)) & scales.wild[:, None]
    if not (suspects := np.flatnonzero(leaning.any(axis=0))).size:
        return
    left = centers.ask(Projection(aliases[:, suspects])).diagonal()
    floor = rounding_noise(centers, scales.magnitude @ np.abs(aliases[:, suspects]))
    for suspect in suspects[left > floor]:
        names, column = centers.layout.names, leaning[:, suspect].argmax()
        other = np.where(np.arange(len(names)) == column, 0.0, parts[:, suspect]).argmax()
        raise DataError(
            f"`{names[column]}` has values as large as {scales.magnitude[column]:.3g}, so far "
            f"from its others that it cannot be told from `{names[other]}`. If they are a code "
            "for unknown, replace them with 0 or with missing values."
        )


def pose_pooled(centers: Centers, family: Family, settings: Settings) -> Problem:
    """Set up from all rows' cross-product, without moving any row."""
    scales, gram = decorrelate(centers, centre(centers, measure(centers)))
    return pose(centers, family, settings, scales, find_aliases(gram, scales.noise(centers)))


def pose_frugally(centers: Centers, family: Family, settings: Settings) -> Problem:
    """Set up with only the lead sending a cross-product. The others check what it lacks."""
    scales = centre(centers, measure(centers))
    if scales.may_share_outliers(centers):  # Before asking the lead, which may regroup all rows.
        return pose_pooled(centers, family, settings)
    noise = scales.noise(centers)
    free, suspects = find_aliases(centers.ask_lead(CrossProduct()).matrix(), noise)
    if free.all():
        return pose(centers, family, settings, scales, (free, suspects))
    if scales.wild.any():
        return pose_pooled(centers, family, settings)
    sizes = _PROJECTION_ROUNDING * (scales.reach @ np.abs(suspects))
    floor = np.maximum(noise[~free], centers.census.stored_rows * sizes**2)
    cleared, combinations = find_aliases(centers.ask(Projection(suspects)), floor)
    free[~free] = cleared
    return pose(centers, family, settings, scales, (free, suspects @ combinations))
