"""Making a study's plan, and reading it as the arguments of a fit."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

import pyarrow as pa

from shardfit.api.options import Options, check_options
from shardfit.choices import ElasticNet, Subsample
from shardfit.control import Control
from shardfit.data.query.where import read_where
from shardfit.design.inputs import Inputs
from shardfit.engines.sites.folder import SITE_NAME, Address, StudyFolder
from shardfit.engines.sites.messages import Questionnaire, StudyPlan
from shardfit.engines.sites.states import planned_states
from shardfit.errors import DataError, FormulaError, OptionError, StorageError, listing, plain_text
from shardfit.estimators.methods import METHODS
from shardfit.estimators.problem import Settings
from shardfit.estimators.setup.survey import set_up_from_lead
from shardfit.families import Family
from shardfit.families.losses import Loss
from shardfit.formula.parsing import parse_formula
from shardfit.formula.parsing.effects import without_effects
from shardfit.formula.parsing.tokens import tokens_of

_COV_TYPES = ("model", "HC0", "HC1", "HC2", "HC3", "cluster", "local")


def plan(
    study: str | os.PathLike[str],
    formula: str | Sequence[str],
    *,
    sites: Sequence[str],
    family: str | Family = "gaussian",
    link: str | None = None,
    where: str | None = None,
    weights: str | None = None,
    weight_type: str = "prior",
    offset: str | None = None,
    method: str | Subsample = "exact",
    rounds: int | None = None,
    penalty: str | ElasticNet | None = None,
    cov_type: str = "model",
    cluster: str | Sequence[str] | None = None,
    control: Control | None = None,
) -> StudyPlan:
    """Begin a study: write its plan and its first request.

    study: a folder or URI that holds no study yet.
    formula: one, or a list. Several models share their uploads and one set of complete rows.
    sites: their names, as a list or separated by commas.

    The other arguments are those of `shardfit.fit`.
    """
    options = check_options(locals())
    family, settings, (_, *clusters) = options.family, options.settings, options.keys
    _refuse_what_needs_rows(family, settings)
    formulas = tuple(formula) if isinstance(formula, list | tuple) and formula else (formula,)
    for text in formulas:
        _check_formula(text)
    if where is not None:
        _check_where(where)
    if len(clusters) > 1:
        raise OptionError("Across sites, clusters lie within a site. Give one `cluster` column.")
    within = clusters[0] if clusters else None
    for role, name in {"weights": weights, "offset": offset, "cluster": within}.items():
        if not isinstance(name, str | None):
            raise OptionError(f"`{role}` must be a column's name, not {type(name).__name__}.")
    net = settings.penalty if isinstance(settings.penalty, ElasticNet) else None
    tolerance = settings.control.tolerance
    planned = StudyPlan(
        _site_names(sites),
        tuple(map(str, formulas)),
        family,
        where,
        weights,
        weight_type.casefold(),
        offset,
        settings.method,
        settings.rounds,
        settings.penalty if isinstance(settings.penalty, str) else None,
        net.alphas[0] if net else None,
        float(net.l1_ratio) if net else None,
        settings.cov_type,
        within,
        _start(settings.control.start),
        None if tolerance is None else float(tolerance),
        settings.control.max_rounds,
        datetime.now(timezone.utc).isoformat(),
    )
    folder = StudyFolder(study)
    if "plan.json" in folder.names or folder.exchanges("request") or folder.exchanges("reply"):
        raise StorageError(f"{folder.label} holds a study already. Give each plan a new folder.")
    folder.write(Address("plan"), planned)
    folder.write(Address("request", 1), Questionnaire(tuple(sorted(planned.sites))))
    return planned


def _options_of(planned: StudyPlan) -> Options:
    """Checked anew, since a plan is only a file."""
    net = None if planned.alpha is None else ElasticNet(planned.alpha, planned.l1_ratio or 0.0)
    control = Control(planned.start, planned.tolerance, planned.max_rounds)
    return check_options({**vars(planned), "penalty": net or planned.penalty, "control": control})


def settings_of(planned: StudyPlan) -> Settings:
    settings = _options_of(planned).settings
    _refuse_what_needs_rows(planned.family, settings)
    return settings


def sends_hessians(planned: StudyPlan) -> bool:
    """Whether every site sends matrices from the start, and not only the lead."""
    return METHODS[planned.method].set_up is not set_up_from_lead


def inputs_of(planned: StudyPlan, formula: str, columns: Any) -> Inputs:
    _refuse_unshared(formula)
    return _options_of(planned).inputs(columns, formula)


def describe(planned: StudyPlan) -> str:
    usual = {"weight_type": "prior", "cov_type": "model", "max_rounds": Control.max_rounds}
    facts = [("sites", ", ".join(planned.sites)), *(("formula", f) for f in planned.formulas)]
    facts += [
        (name, value.description if name == "family" else value)
        for name, value in vars(planned).items()
        if name not in ("sites", "formulas", "made") and value not in (None, usual.get(name))
    ]
    return "\n".join(
        plain_text(f"{name.replace('_', ' ').capitalize():13}{value}") for name, value in facts
    )


def _refuse_what_needs_rows(family: Family, settings: Settings) -> None:
    control, penalty = settings.control, settings.penalty
    if METHODS[settings.method].moves_rows:
        staying = listing((name for name, m in METHODS.items() if not m.moves_rows), limit=20)
        raise OptionError(
            f"The method `{settings.method}` moves rows, and no row may leave a site. Use one of "
            f'{staying}; for a rare outcome, "exact" with penalty="firth".'
        )
    if isinstance(family, Loss):
        raise OptionError("A `Loss` is code, which no site runs. Use one of the built-in families.")
    if isinstance(penalty, ElasticNet) and len(penalty.alphas) > 1:
        raise OptionError(
            "Cross-validation needs sums over folds, which sites do not send. Give one `alpha`."
        )
    if settings.cov_type not in _COV_TYPES:
        raise OptionError(
            f'Sites do not send what cov_type="{settings.cov_type}" needs. Use one of '
            f"{listing(_COV_TYPES)}."
        )
    if (control.scratch, control.cache_bytes) != (None, Control.cache_bytes):
        raise OptionError("Each site chooses `scratch` and `cache_bytes` itself, when it answers.")


def _site_names(sites: Sequence[str]) -> tuple[str, ...]:
    names = [name.strip() for name in sites.split(",")] if isinstance(sites, str) else list(sites)
    for name in names or [""]:
        if not (isinstance(name, str) and re.fullmatch(SITE_NAME, name)):
            raise OptionError(
                f"{name!r} cannot name a site, since it goes into file names. Use up to 64 "
                "letters from A to Z, digits, `_` and `-`."
            )
    name, count = Counter(name.casefold() for name in names).most_common(1)[0]
    if count > 1:
        raise OptionError(f"Two sites are named `{name}`. Give each a name of its own.")
    return tuple(names)


def _start(start: Any) -> tuple[float, ...] | dict[str, float] | None:
    try:
        if hasattr(start, "keys") and all(isinstance(name, str) for name in dict(start)):
            return {name: float(value) for name, value in dict(start).items()}
        return None if start is None else tuple(map(float, start))
    except (TypeError, ValueError):
        raise OptionError("`start` needs numbers, one for each term.") from None


def _refuse_unshared(formula: str) -> None:
    if any(token.text == "." for token in tokens_of(formula)):
        raise FormulaError("`.` would mean other columns at each site. Name the columns.")
    if without_effects(formula) != formula:
        raise FormulaError(
            "Effects after `|` regroup rows by level, and here no row may leave its site. Make "
            "them ordinary factors."
        )


def _check_where(text: str) -> None:
    """Only its grammar, since its meaning depends on the columns' types."""
    try:
        read_where(text, (), pa.field)
    except (FormulaError, DataError) as error:
        if "Cannot read" in str(error):
            raise


def _check_formula(text: Any) -> None:
    """As far as can be without the columns' types, which only the sites know."""
    if not isinstance(text, str):
        raise FormulaError(f"A formula must be text, not {type(text).__name__}.")
    _refuse_unshared(text)
    tokens = tokens_of(text)
    columns = {
        place: token.text.strip("`").replace("``", "`")
        for place, (token, after) in enumerate(zip(tokens, tokens[1:] + tokens[:1], strict=True))
        if token.kind == "quoted" or (token.kind == "name" and after.text not in ("(", "="))
    }
    texts: set[str] = set()
    latest = None
    for place, token in enumerate(tokens):  # A column is taken for text if text comes after it.
        if token.kind in ("string", "number"):
            texts |= {latest} if latest and token.kind == "string" else set()
            latest = None
        latest = columns.get(place, latest)
    names = sorted(set(columns.values()) - {"True", "False", "TRUE", "FALSE", "Inf", "None"})
    try:
        formula = parse_formula(
            text, names, lambda n: pa.field(n, pa.string() if n in texts else pa.float64()), ()
        )
    except FormulaError as error:
        # A wrong guess of a type may be at fault. The sites will tell.
        is_certain = str(error).startswith(("Cannot read", "Formulas have no function"))
        if is_certain or not (texts or re.search("text|date|time", str(error))):
            raise
    else:
        planned_states(formula)
