"""What all figures share. They use no pyplot, so they need no display and leave no global state."""

import io
import warnings
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shardfit.errors import plain_text
from shardfit.results.signed import SIGNATURE

BLUE, ORANGE, GREY = "#1f5f99", "#d9822b", "#8a939c"
LONGEST_LABEL = 44
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


class Plot(Figure):
    """A figure that a notebook shows without any backend being set."""

    def _repr_svg_(self) -> str:
        svg = io.StringIO()
        # The browser draws the text, and has fonts for scripts that matplotlib's font lacks.
        with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            about = {"Date": None, "Creator": None, "Description": SIGNATURE}
            self.savefig(svg, format="svg", metadata=about)
        return svg.getvalue()


def new_figure(
    width: float, height: float, count: int = 1, across: int = 4, **sharing: Any
) -> tuple[Plot, list[Axes]]:
    figure, across = Plot(figsize=(width, height), layout="constrained"), min(count, across)
    grid = figure.subplots(-(-count // across), across, squeeze=False, **sharing).ravel().tolist()
    for axes in grid[count:]:
        axes.remove()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelsize=9)
        axes.grid(color="#e8ebee", linewidth=0.7)
        axes.set_axisbelow(True)
    return figure, grid[:count]


def short_label(name: object, longest: int = LONGEST_LABEL) -> str:
    text, half = plain_text(str(name)), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"
