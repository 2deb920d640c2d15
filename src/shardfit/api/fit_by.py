"""`shardfit.fit_by`."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardfit.api.argument_order import data_first
from shardfit.api.csv_factors import allowing_labels
from shardfit.api.fit import fit_rows
from shardfit.api.fitted import Fit
from shardfit.api.group_fits import GroupFits
from shardfit.api.options import check_engine, check_options
from shardfit.api.progress import group_bar
from shardfit.choices import ElasticNet, Subsample
from shardfit.control import Control
from shardfit.data.csv.options import CsvOptions
from shardfit.data.source import Piece
from shardfit.design.inputs import Inputs
from shardfit.design.vetting import NO_ROWS
from shardfit.engines.base import Dataset, Executor, Subset
from shardfit.engines.choice import open_dataset
from shardfit.engines.local.engine import LocalEngine
from shardfit.engines.prepared import origin_of
from shardfit.engines.splitting import Splitter, group_sizes
from shardfit.errors import DataError, OptionError, ShardfitError, ShardfitWarning, StorageError
from shardfit.estimators.problem import Settings
from shardfit.families import Family
from shardfit.formula.columns import require_column
from shardfit.formula.formula import Variable, in_order
from shardfit.formula.parsing import column_variable
from shardfit.formula.recoding import Key
from shardfit.numerics.blas import one_blas_thread
from shardfit.protocol.ledger import Ledger
from shardfit.results.groups import GroupRecord
from shardfit.scoring.groups import key_text

_TASK_CACHE_BYTES = 128 << 20  # Each core of a Spark worker fits a group at the same time.


@data_first
def fit_by(
    data: Any,
    formula: str,
    by: str | Sequence[str],
    *,
    where: str | None = None,
    family: str | Family = "gaussian",
    link: str | None = None,
    weights: str | None = None,
    weight_type: str = "prior",
    offset: str | None = None,
    method: str | Subsample = "exact",
    centers: str | int | None = None,
    rounds: int | None = None,
    penalty: str | ElasticNet | None = None,
    cov_type: str = "model",
    cluster: str | Sequence[str] | None = None,
    engine: str | None = None,
    control: Control | None = None,
    csv: CsvOptions | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> GroupFits:
    """Fit the model to each group of rows, as `fit` would. A group that fails stops no other.

    by: the column, or the list of columns, whose values make the groups.
    The other arguments are those of `fit`.
    """
    options = check_options(locals())
    settings, names = options.settings, _check_by(by)
    dataset = open_dataset(Subset(data, where), check_engine(engine), csv, settings.control)

    def run() -> GroupRecord:
        keys = tuple(_by_variable(dataset, name) for name in names)
        inputs = options.inputs(dataset, formula, names)
        columns = list(dict.fromkeys([*inputs.columns, *names]))
        with contextlib.closing(dataset.open(columns)) as opened:
            return _fit_groups(opened, keys, len(columns), inputs, settings, where, progress)

    record = allowing_labels(run, dataset, formula, (*options.keys, *names))
    fits = GroupFits(**vars(replace(record, origin=origin_of(data))))
    for caution in fits.cautions:
        warnings.warn(caution, ShardfitWarning, stacklevel=3)
    return fits


def _check_by(by: Any) -> list[str]:
    names = list(by) if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(n, str) for n in names) or len(set(names)) < len(names):
        raise OptionError(f"`by` must be a column's name, or a list of different ones, not {by!r}.")
    return names


def _by_variable(dataset: Dataset, name: str) -> Variable:
    require_column(name, dataset.names, "by")
    return column_variable(name, dataset.field(name), role="by")


def _fit_groups(
    engine: Executor,
    by: tuple[Variable, ...],
    columns: int,
    inputs: Inputs,
    settings: Settings,
    where: str | None,
    progress: bool | None,
) -> GroupRecord:
    if not (sizes := _sorted(by, group_sizes(engine, by))):
        raise DataError(NO_ROWS)
    is_here = isinstance(engine, LocalEngine)
    if not is_here:  # A task keeps its group's rows on its own disk.
        cache = min(settings.control.cache_bytes, _TASK_CACHE_BYTES)
        settings = replace(
            settings, control=replace(settings.control, scratch=None, cache_bytes=cache)
        )
    with group_bar(progress if is_here else False, len(sizes)) as advance:
        reading = {
            "engine": engine.name,
            "route": engine.route,
            "route_reason": engine.route_reason,
        }
        fit_one = _GroupFitter(inputs, settings, {**reading, "where": where}, advance)
        results = Splitter.of(by, sizes, columns).run(engine, fit_one)
    outcomes = {key: results[number] for number, key in enumerate(sizes)}
    fits = {key: fit for key, fit in outcomes.items() if not isinstance(fit, str)}
    if not fits:
        key, reason = next(iter(outcomes.items()))
        raise DataError(f"No group could be fitted. In the first, {key_text(by, key)}: {reason}")
    failures = {key: (sizes[key], why) for key, why in outcomes.items() if key not in fits}
    return GroupRecord.of(by, fits, failures)


def _sorted(by: tuple[Variable, ...], sizes: dict[Key, int]) -> dict[Key, int]:
    """As a factor's levels are, with the missing value last."""
    ranks = []
    for at, variable in enumerate(by):
        levels = in_order(variable, {v for key in sizes if (v := key[at]) is not None}, {})
        ranks.append({level: rank for rank, level in enumerate([*levels, None])})
    order = sorted(sizes, key=lambda key: [rank[v] for rank, v in zip(ranks, key, strict=True)])
    return {key: sizes[key] for key in order}


@dataclass(frozen=True)
class _GroupFitter:
    """Gives a group's fit, or why it has none."""

    inputs: Inputs
    settings: Settings
    reading: dict[str, Any]  # The stats that say how all the groups' rows were read.
    advance: Callable[[], object]

    def __call__(self, pieces: Sequence[Piece]) -> Fit | str:
        rows = LocalEngine(pieces, len(self.inputs.columns), ["0"], self.settings.control)
        try:
            with contextlib.closing(rows), one_blas_thread():
                fit = fit_rows(rows, self.inputs, self.settings, Ledger())
        except StorageError:  # A full disk is no fault of the group's.
            raise
        except (ShardfitError, ArithmeticError, ValueError) as error:
            return str(error)
        finally:
            self.advance()
        return replace(fit, stats=replace(fit.stats, **self.reading))
