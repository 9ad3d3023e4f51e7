"""The style and the rendering that all plots share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from isscodec.runtime.extras import import_extra
from isscodec.text import escape_unprintable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

IMAGE_FORMATS = ("png", "svg")
MAX_LABEL_LENGTH = 32  # characters; tuned to the width of one panel
STYLE = {
    "text.parse_math": False,  # stem and file names may contain dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "isscodec",  # makes the element identifiers reproducible
    "lines.markersize": 4,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "savefig.dpi": 150,
}


def require_matplotlib() -> None:
    """Raise UsageError if the `plot` extra is not installed."""
    import_extra("matplotlib", "plot", "plotting")


@contextmanager
def create_figure(width_inches: float, height_inches: float) -> Iterator["Figure"]:
    """A figure in STYLE, regardless of the user's matplotlibrc. Render it inside the block."""
    require_matplotlib()
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Figure((width_inches, height_inches), layout="constrained")


def render_figure(figure: "Figure", format: str) -> bytes:
    """The bytes of an image file in `format`, one of IMAGE_FORMATS, without a timestamp."""
    file = io.BytesIO()
    figure.savefig(file, format=format, metadata={"Date": None})
    return file.getvalue()


def format_label(name: str) -> str:
    """`name` with unprintable characters escaped, truncated to MAX_LABEL_LENGTH."""
    text = escape_unprintable(name)
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[: MAX_LABEL_LENGTH - 1]}…"
