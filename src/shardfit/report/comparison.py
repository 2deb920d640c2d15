"""`shardfit.compare`: models side by side."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from shardfit.errors import LimitError, OptionError
from shardfit.report.display import Cells, html_paragraph, html_table, measure, text_table
from shardfit.results.record import FitRecord

_MOST_MODELS = 50
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
_QUANTITIES = ("estimate", "std_error", "p_value")
_MEASURES = {
    "deviance": "Deviance",
    "aic": "AIC",
    "r_squared": "R²",
    "within_r_squared": "Within R²",
    "group_sd": "Group SD",
    "concordance": "Concordance",
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """It prints as text, and a notebook shows it as HTML."""

    fits: dict[str, FitRecord]

    @property
    def table(self) -> pd.DataFrame:
        """The numbers: `term`, `quantity`, and a column for each model."""
        places = pd.MultiIndex.from_product([self._terms, _QUANTITIES], names=["term", "quantity"])
        columns = {
            name: _by_term(fit).reindex(self._terms).to_numpy().ravel()
            for name, fit in self.fits.items()
        }
        return pd.DataFrame(columns, index=places).reset_index(allow_duplicates=True)

    @property
    def stats(self) -> pd.DataFrame:
        """A row for each model."""
        return pd.DataFrame({"model": name, **vars(fit.stats)} for name, fit in self.fits.items())

    @property
    def text(self) -> str:
        return "\n".join([text_table(self._cells()), "", *self._remarks()])

    @property
    def html(self) -> str:
        return html_table(self._cells()) + "".join(map(html_paragraph, self._remarks()))

    @property
    def _terms(self) -> list[str]:
        return list(dict.fromkeys(name for fit in self.fits.values() for name in fit.model.names))

    def _cells(self) -> Cells:
        estimates = [_estimates(fit) for fit in self.fits.values()]
        facts = [_facts(fit) for fit in self.fits.values()]
        cells = [["", *self.fits]]
        for term in self._terms:
            first, second = zip(*(own.get(term, ("", "")) for own in estimates), strict=True)
            cells += [[term, *first], ["", *second]][: 1 + any(second)]
        cells.append([""] * len(cells[0]))
        shown = (name for name in facts[0] if any(own[name] for own in facts))
        return cells + [[name, *(own[name] for own in facts)] for name in shown]

    def _remarks(self) -> list[str]:
        remarks = [
            "Link scale; standard errors in brackets; * p < 0.05, ** p < 0.01, *** p < 0.001"
        ]
        samples = {(fit.stats.nobs, fit.stats.weight, _response(fit)) for fit in self.fits.values()}
        if len(samples) > 1:
            remarks.append("The rows or responses differ, so deviance and AIC cannot be compared.")
        return remarks

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def compare(fits: Iterable[FitRecord] | Mapping[Any, FitRecord]) -> Comparison:
    """Set fits side by side: a list, a dictionary that names them, or the result of `fit_by`."""
    if not isinstance(fits, Iterable) or isinstance(fits, str):
        raise OptionError(
            "`compare` takes a list or a dictionary of fits, as in `compare([a, b])`."
        )
    named = fits if isinstance(fits, Mapping) else {f"({n})": f for n, f in enumerate(fits, 1)}
    if len(named) > _MOST_MODELS:
        raise LimitError(f"{len(named):,} models are past the limit of {_MOST_MODELS}. Pick some.")
    own = {", ".join(map(str, k)) if isinstance(k, tuple) else str(k): named[k] for k in named}
    if not own or len(own) < len(named) or not all(isinstance(f, FitRecord) for f in own.values()):
        raise OptionError("`compare` needs one or more results of `fit`, with different names.")
    return Comparison(own)


def _by_term(fit: FitRecord) -> pd.DataFrame:
    return fit.coefficients[list(_QUANTITIES)].set_axis(fit.model.names)


def _estimates(fit: FitRecord) -> dict[str, tuple[str, str]]:
    cells = {}
    for term, estimate, error, p_value in _by_term(fit).itertuples():
        stars = next((stars for limit, stars in _STARS if p_value < limit), "")
        shown = "aliased" if term in fit.aliased else _figure(estimate, error)
        cells[term] = f"{shown}{stars:<3}", "" if math.isnan(error) else f"({_figure(error)})  "
    return cells


def _figure(value: float, error: float = 0.0) -> str:
    """An estimate near 0 needs no more digits than its standard error has."""
    return format(value, ".4f" if value == 0 or 1e-3 <= max(abs(value), error) < 1e6 else ".2e")


def _response(fit: FitRecord) -> str:
    return fit.model.design.formula.text.partition("~")[0].strip()


def _facts(fit: FitRecord) -> dict[str, str]:
    stats, formula = fit.stats, fit.model.design.formula
    errors = f"by {stats.cluster}" if stats.cluster else stats.cov_type
    facts = {
        "Response": _response(fit),
        "Family": fit.model.family.name,
        "Link": fit.model.family.link.name,
        "Absorbed": ", ".join(effect.name for effect in formula.effects if not effect.is_random),
        "Random": ", ".join(effect.name for effect in formula.effects if effect.is_random),
        "Strata": ", ".join(formula.strata_names),
        "Penalty": stats.penalty or "",
        "Method": stats.method * (stats.method != "exact"),
        "Errors": errors if fit.coefficients["std_error"].notna().any() else "",
        "Rows": f"{stats.nobs:,}",
    }
    values = {label: getattr(stats, name) for name, label in _MEASURES.items()}
    return facts | {n: "" if v is None or math.isnan(v) else measure(v) for n, v in values.items()}
