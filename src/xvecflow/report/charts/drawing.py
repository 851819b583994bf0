"""What all charts share: colours, line styles, legends, and conversion to inline SVG."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette for colour-blind readers, less the yellow, which is faint on white.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK = COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222"),
)
GREY = "#8a9099"
SOLID, DASHED, DOTTED = (), (4.0, 1.6), (1.0, 1.6)
MARKERS = ("o", "s", "^", "v", "P")

# As wide as a phone, so that the lettering keeps its size there.
WIDTH_INCHES = 3.6
_LEFT_INCHES, _BOTTOM_INCHES, _EDGE_INCHES = 0.56, 0.46, 0.12

_STYLE: dict[str, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "#e6e8eb",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": "#444444",
    "ytick.labelcolor": "#444444",
    "lines.linewidth": 1.5,
    "lines.markersize": 5,
    "svg.fonttype": "none",
    # Without a salt, the ids in an SVG are random.
    "svg.hashsalt": "xvecflow",
}


@dataclass(frozen=True)
class Pen:
    """The style of a line, a marker or both. With neither, it is that of a filled area."""

    colour: str
    dashes: tuple[float, ...] | None = None
    marker: str | None = None

    def options(self) -> dict[str, Any]:
        """Return the arguments with which `Axes.plot` draws this."""
        line = "none" if self.dashes is None else (0, self.dashes) if self.dashes else "solid"
        return {"color": self.colour, "linestyle": line, "marker": self.marker or "none"}


def numbered_pen(number: int) -> Pen:
    """Return a pen for one of several systems, counted from 0."""
    lap, colour = divmod(number, len(COLOURS))
    return Pen(COLOURS[colour], DASHED if lap else SOLID, MARKERS[number % len(MARKERS)])


@dataclass(frozen=True)
class Chart:
    title: str
    image: str
    """A data URL."""
    description: str
    """What the image shows, for those who cannot see it."""
    key: list[tuple[str, Pen]]
    """The legend."""
    narrow_image: str | None = None
    """For phones, in place of a wide image."""


@contextmanager
def canvas(height: float = 2.6, width: float = WIDTH_INCHES) -> Iterator[Axes]:
    """Yield empty axes. Until the block ends, the user's matplotlibrc has no effect."""
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(width, height))
        figure.subplots_adjust(
            left=_LEFT_INCHES / width,
            bottom=_BOTTOM_INCHES / height,
            right=1 - _EDGE_INCHES / width,
            top=1 - _EDGE_INCHES / height,
        )
        yield figure.add_subplot()


def data_url(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    svg = io.BytesIO()
    unstamped = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.savefig(svg, format="svg", metadata=unstamped)
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
