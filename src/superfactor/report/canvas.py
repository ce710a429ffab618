"""The shared plot style, and conversion of plots to inline SVG.

matplotlib is slow to import, so only these functions import it, when a plot is drawn.
"""

import functools
import io
import re
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate

if TYPE_CHECKING:
    from matplotlib.axes import Axes


#: Okabe and Ito's colours, which readers with colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, GRAY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555c64"
COLORS = (BLUE, ORANGE, GREEN, PINK, GRAY)
#: Markers and dashes encode the same series as the colours, for greyscale printing.
MARKERS = "os^Dv"
DASHES = ("-", "--", "-.", ":")
#: Sizes in inches, proportional to the page layout, so that all plots have the same font size.
FULL_WIDTH, HALF_SIZE = 9.6, (4.55, 4.0)
#: The width of a full-width plot's variant for narrow windows.
NARROW_WIDTH = 4.2

STYLE: dict[str, Any] = {
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e3e6ea",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # A condition may be named "$5 or $10".
    "svg.fonttype": "none",  # The browser renders the text, in any script, and it is searchable.
    "svg.hashsalt": "superfactor",  # Makes the output deterministic.
}


def create_axes(size: tuple[float, float] = HALF_SIZE) -> Axes:
    from matplotlib.figure import Figure

    return Figure(figsize=size).add_subplot()


def render_as_svg[**Arguments](draw: Callable[Arguments, Axes]) -> Callable[Arguments, str]:
    """Wrap `draw` to use `STYLE`, ignoring the user's settings, and to return inline SVG."""

    @functools.wraps(draw)
    def render_svg(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        import matplotlib.style

        buffer = io.StringIO()
        with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure = draw(*args, **kwargs).get_figure(root=True)
            assert figure is not None
            empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            figure.savefig(buffer, format="svg", metadata=empty_metadata)
        svg = buffer.getvalue()
        # HTML needs no prologue or namespaces, and ids may not repeat between its plots.
        svg = re.sub(
            r'(?s)^.*?<svg [^>]*(viewBox="[^"]*")[^>]*>', r'<svg role="img" \1>', svg, count=1
        )
        return re.sub(r'<g id="[^"]*"', "<g", svg)

    return render_svg


def render_responsive_svg[**Arguments](
    draw: Callable[Concatenate[float, Arguments], Axes],
) -> Callable[Arguments, str]:
    """Wrap `draw`, which takes a width first, to return a wide and a narrow SVG for CSS to pick."""

    def render_variants(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        wide, narrow = (
            render_as_svg(draw)(width, *args, **kwargs) for width in (FULL_WIDTH, NARROW_WIDTH)
        )
        # A browser ignores the definitions in a hidden SVG, so the variants cannot share ids.
        narrow = re.sub(r'<[^>]*?(?: id="|url\(#|href="#)', r"\g<0>narrow-", narrow)
        return f'<div class="wide">{wide}</div><div class="narrow">{narrow}</div>'

    return render_variants
