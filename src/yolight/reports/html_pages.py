"""Renders self-contained HTML pages: no scripts, no network requests, and all text escaped."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from yolight.system.drawing import get_class_colour
from yolight.system.files import write_text_atomically

PLOT_WIDTH, PLOT_HEIGHT = 360, 220  # of a chart's plotting area, in SVG units
MAX_TICK_INTERVALS = 6  # on one axis


class Series(NamedTuple):
    """One data series of a `Chart`."""

    name: str
    colour: str  # a CSS colour
    points: Any  # [N, 2]
    style: str = "line"  # or "dots", or "rings"


@dataclass
class Chart:
    """A chart for the `render_chart` macro of `templates/page.html`.

    The first and last tick of each axis are its limits.
    """

    x_title: str
    y_title: str
    series: list[Series]
    x_ticks: Any
    y_ticks: Any
    is_logarithmic: bool = False

    def project_x(self, value: float) -> float:
        """Return the SVG x coordinate of a data value."""
        return round(PLOT_WIDTH * self._normalise_value(value, self.x_ticks), 1)

    def project_y(self, value: float) -> float:
        """Return the SVG y coordinate of a data value."""
        return round(PLOT_HEIGHT * (1 - self._normalise_value(value, self.y_ticks)), 1)

    def _normalise_value(self, value: float, ticks: Any) -> float:
        """Return the position of `value` along its axis, clipped to [0, 1]."""
        low, high = ticks[0], ticks[-1]
        if self.is_logarithmic:
            value, low, high = np.log(np.maximum([value, low, high], 1e-9))
        return min(1.0, max(0.0, float((value - low) / (high - low))))


def compute_ticks(max_value: float) -> list[float]:
    """Return evenly spaced round numbers, from 0 to the first that reaches `max_value`."""
    max_value = max(max_value, 1e-6)
    unit = 10 ** np.floor(np.log10(max_value / 5))
    step = next(
        unit * factor for factor in (1, 2, 5, 10) if MAX_TICK_INTERVALS * unit * factor >= max_value
    )
    return [step * index for index in range(int(np.ceil(max_value / step)) + 1)]


def get_css_colour(class_id: int) -> str:
    """Return the colour of a class as `#rrggbb`, darkened for a white background."""
    return "#" + bytes(round(channel * 0.82) for channel in get_class_colour(class_id)).hex()


def write_page(path: Path, template_name: str, **context: Any) -> None:
    """Render a file of `templates/` to `path`. Every page needs `title` and `notes`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("yolight.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals.update(
        get_css_colour=get_css_colour, PLOT_WIDTH=PLOT_WIDTH, PLOT_HEIGHT=PLOT_HEIGHT
    )
    write_text_atomically(path, environment.get_template(template_name).render(context))
