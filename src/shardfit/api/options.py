"""Checking the arguments of `fit`, alone and together, before any data is read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from shardfit.api.inputs import check_clusters, resolve_inputs
from shardfit.choices import (
    BY_CLUSTER,
    BY_LEVERAGE,
    COV_TYPES,
    ENGINES,
    WEIGHT_TYPES,
    ElasticNet,
    Subsample,
)
from shardfit.control import Control, require_count
from shardfit.design.inputs import Inputs
from shardfit.engines.base import Dataset
from shardfit.errors import LimitError, OptionError, listing, suggestion
from shardfit.estimators.methods import METHODS
from shardfit.estimators.problem import Settings
from shardfit.families import Family, NegativeBinomial, resolve_family
from shardfit.limits import MAX_CENTERS

_FIRTH = ("firth", "flic")


def one_of(name: str, value: Any, known: Sequence[str]) -> str:
    for option in known:
        if isinstance(value, str) and value.casefold() == option.casefold():
            return option
    raise OptionError(f"`{value}` is not a choice for `{name}`. {suggestion(str(value), known)}")


@dataclass(frozen=True)
class Options:
    """The checked arguments that say what to fit, and how."""

    family: Family
    settings: Settings
    roles: dict[str, Any]  # The keywords of `resolve_inputs`.
    keys: tuple[Any, ...]  # What names the centers and the clusters.

    def inputs(self, data: Dataset, formula: str, by: Sequence[str] = ()) -> Inputs:
        return resolve_inputs(data, formula, self.family, by=by, **self.roles)


def check_options(given: Mapping[str, Any]) -> Options:
    """`given` holds the arguments of `fit` by name. A study across sites lacks some."""
    family = resolve_family(given["family"], given.get("link"))
    settings, cluster, centers = _settings(**given), given["cluster"], given.get("centers")
    for is_broken, message in _rules(family, settings, cluster):
        if is_broken:
            raise OptionError(message)
    _check_centers(centers)
    keys = (centers, *check_clusters(cluster))
    frequency = one_of("weight_type", given["weight_type"], WEIGHT_TYPES) == "frequency"
    if frequency and given["weights"] is None:
        raise OptionError('weight_type="frequency" needs `weights`, the column of the counts.')
    roles = {name: given.get(name) for name in ("weights", "offset", "centers", "cluster")}
    return Options(family, settings, {**roles, "frequency": frequency, "seed": settings.seed}, keys)


def _settings(
    method: str | Subsample,
    rounds: int | None,
    penalty: str | ElasticNet | None,
    cov_type: str,
    control: Control | None,
    seed: int = 0,
    **_: Any,
) -> Settings:
    subsample = method if isinstance(method, Subsample) else Subsample()
    method = (
        "subsample" if isinstance(method, Subsample) else one_of("method", method, list(METHODS))
    )
    if penalty is not None and not isinstance(penalty, ElasticNet):
        if re.match("lasso|ridge|elastic|l1|l2", str(penalty), re.IGNORECASE):
            raise OptionError(
                f"For `{penalty}`, give penalty=shardfit.ElasticNet(alpha, l1_ratio), or `--alpha` "
                "and `--l1-ratio`. An `l1_ratio` of 1 is the lasso, and 0 is ridge."
            )
        penalty = one_of("penalty", penalty, _FIRTH)
    if not isinstance(control, Control | None):
        raise OptionError(f"`control` must be a shardfit.Control, not {type(control).__name__}.")
    require_count("seed", seed, least=0)
    if rounds is not None:
        require_count("rounds", rounds, least=1)
    cov_type = one_of("cov_type", cov_type, COV_TYPES)
    return Settings(method, subsample, rounds, penalty, cov_type, int(seed), control or Control())


def _rules(family: Family, settings: Settings, cluster: object) -> list[tuple[Any, str]]:
    method, penalty, cov_type = settings.method, settings.penalty, settings.cov_type
    needs = METHODS[method]
    estimates_theta = isinstance(family, NegativeBinomial) and family.theta is None
    return [
        (
            family.is_survival and (method != "exact" or penalty),
            'A Cox model takes only method="exact", and no penalty. Leave those out.',
        ),
        (
            penalty and not family.takes_penalty,
            "An ordinal model takes no penalty. Leave it out, or use a multinomial model.",
        ),
        (
            needs.needs_logistic and not family.is_logistic,
            f"The method `{method}` needs the binomial family with the logit link, not "
            f'{family.description}. Use method="exact" or "gm", which take every family.',
        ),
        (
            penalty in _FIRTH and not family.is_logistic,
            f"Firth's penalty needs the binomial family with the logit link, not "
            f'{family.description}. Use method="exact" with an ElasticNet penalty, or none.',
        ),
        (
            penalty and "penalty" not in needs.options,
            f'A penalty needs method="exact", not `{method}`.',
        ),
        (
            estimates_theta and "theta" not in needs.options,
            f'Estimating theta needs method="exact". To use `{method}`, give theta, as in '
            "NegativeBinomial(2.0).",
        ),
        (
            estimates_theta and penalty,
            "A penalised fit cannot estimate theta. Give it, as in NegativeBinomial(2.0).",
        ),
        (
            isinstance(penalty, ElasticNet) and cov_type != "model",
            "An ElasticNet fit has no valid standard errors of any kind. Leave `cov_type` out.",
        ),
        (
            settings.rounds is not None and "rounds" not in needs.options,
            f"`rounds` is for the methods {_taking('rounds')}, not `{method}`. Leave it out.",
        ),
        (
            settings.control.start is not None and "start" not in needs.options,
            f"The method `{method}` takes no starting values. Leave `start` out.",
        ),
        (
            needs.cov_types == ("model",) and cov_type != "model",
            f"The method `{method}` has its own standard errors. Leave `cov_type` out, or use "
            f'method="ipw" or "exact" for `{cov_type}`.',
        ),
        (
            cov_type not in needs.cov_types,
            f'cov_type="{cov_type}" needs one of the methods {_taking(cov_type)}, not `{method}`.',
        ),
        (
            family.is_survival and cov_type in BY_LEVERAGE,
            f'A Cox model has no leverages, which `{cov_type}` needs. Use "HC0" or "cluster".',
        ),
        (
            cov_type in BY_CLUSTER and cluster is None,
            f'cov_type="{cov_type}" needs `cluster`, the column that names each row\'s cluster.',
        ),
        (
            cov_type == "CR3" and len(check_clusters(cluster)) > 1,
            'cov_type="CR3" takes one `cluster` column. Give one, or use cov_type="cluster".',
        ),
        (
            cov_type not in BY_CLUSTER and cluster is not None,
            '`cluster` has no effect without cov_type="cluster" or "CR3". Give both, or neither.',
        ),
        (
            needs.needs_third_derivative and not family.has_third,
            f"The method `{method}` needs the loss's third derivative. Give `third`, or use `gm`.",
        ),
    ]


def _taking(choice: str) -> str:
    return listing(name for name, m in METHODS.items() if choice in (*m.options, *m.cov_types))


def _check_centers(centers: Any) -> None:
    if centers is None or isinstance(centers, str):
        return
    if not isinstance(centers, Integral):
        raise OptionError(f"`centers` must be a column name or a whole number, not {centers!r}.")
    require_count("centers", centers, least=1)
    if int(centers) > MAX_CENTERS:
        raise LimitError(f"`centers` is {centers:,}, past the limit of {MAX_CENTERS:,}. Use fewer.")


def check_engine(engine: str | None) -> str | None:
    return None if engine is None else one_of("engine", engine, ENGINES)
