"""What the summary and the report say of absorbed effects and random intercepts."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from shardfit.report.display import html_paragraph, scrolling_table
from shardfit.results.effects import effect_frame
from shardfit.results.record import FitRecord

_AT_EACH_END = 10  # Levels.
_SHARES = (0.05, 0.25, 0.5, 0.75, 0.95)


def criterion(fit: FitRecord) -> str:
    """How a random intercept was fitted."""
    if (family := fit.model.family).is_quadratic:
        return "Fitted by REML, whose AIC compares only models with the same fixed terms"
    if family.estimates_dispersion:
        return "Fitted by Laplace's approximation, with Pearson's dispersion"
    return "Fitted by Laplace's approximation, which gives the deviance and the AIC too"


def level_sections(fit: FitRecord) -> Iterator[str]:
    design = fit.model.design
    if not design.effects:
        return
    yield f"<h2>{'Absorbed effects' if design.formula.absorbs else 'Random intercept'}</h2>"
    yield html_paragraph(
        "Each effect after the first is measured from its own first level. A level with few "
        "rows has a noisy estimate."
        if design.formula.absorbs
        else "Each level is drawn toward 0, the more so the less its rows say. Its credibility "
        "is the weight that its own rows get. A new level is predicted at 0."
    )
    spreads = [
        [each.effect.name, each.count, *np.nanquantile(each.estimates, _SHARES).tolist()]
        for each in design.effects
    ]
    columns = ["effect", "levels", *(f"{share:.0%}" for share in _SHARES)]
    yield scrolling_table(pd.DataFrame(spreads, columns=columns))
    for each in design.effects:
        places = np.argsort(each.estimates)[: each.count]
        title = f"The levels of {each.effect.name}, lowest first"
        if len(places) > 2 * _AT_EACH_END:
            places = np.append(places[:_AT_EACH_END], places[-_AT_EACH_END:])
            title = f"The {_AT_EACH_END} lowest and highest levels of {each.effect.name}"
        table = effect_frame(each, places).astype({"level": str})
        if each.effect.is_random and fit.model.family.link.name == "log":
            table["relativity"] = np.exp(table["estimate"])
        yield scrolling_table(table, title)
