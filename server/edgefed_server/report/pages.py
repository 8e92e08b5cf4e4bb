"""The templates that the report and the dashboard are rendered from. All text is escaped."""

import re
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from edgefed_common.tasks.measures import leading, leading_measure
from edgefed_common.wording import plural
from edgefed_server.report import figures
from edgefed_server.report.charts import Point


def render(template: str, **values: object) -> str:
    return templates().get_template(template).render(values)


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("edgefed_server.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=figures.count,
        percent=figures.percent,
        figure=figures.figure,
        size=figures.size,
        duration=figures.duration,
        roughly=figures.roughly,
        counted=plural,
        prose=_prose,
        share=lambda share: f"{share * 100:.4g}%",
        svg_path=_svg_path,
    )
    environment.globals.update(leading=leading, leading_measure=leading_measure)
    return environment


def _prose(text: str) -> Markup:
    """A message as the commands print it, with what stands between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _svg_path(pieces: list[list[Point]]) -> str:
    """On a grid of 1,000 by 1,000. The closing `h0` makes a piece of one point show as a dot."""
    return "".join(
        "M" + " ".join(f"{x * 1000:.1f},{y * 1000:.0f}" for x, y in piece) + "h0"
        for piece in pieces
    )
