"""PNG plots in one style. Needs matplotlib, from the `train` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullFormatter

_STYLE = {
    "font.size": 11,
    "axes.titlesize": 11,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a label may be a user's text
}


@contextmanager
def figure(path: Path, title: str, panels: int = 1, stacked: bool = False) -> Iterator[list[Axes]]:
    """Panels side by side or stacked, saved to `path` when the block ends."""
    with rc_context(_STYLE):  # type: ignore[arg-type]
        size = (6, 1.6 + 2.2 * panels) if stacked else (1.5 + 4.5 * panels, 4.2)
        drawing = Figure(figsize=size, layout="constrained")
        drawing.suptitle(title)
        yield list(drawing.subplots(*(panels, 1) if stacked else (1, panels), squeeze=False).flat)
        for axis in (axis for axes in drawing.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), LogFormatter):  # its labels are math text
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
        path.parent.mkdir(parents=True, exist_ok=True)
        drawing.savefig(path, dpi=100, metadata={"Software": None})
