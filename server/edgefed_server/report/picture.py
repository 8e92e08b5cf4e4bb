"""curves.png.

It is drawn with Pillow because importing matplotlib would cost every run a second and leave the
server 40 MB larger for good. Only matplotlib's font file is used.
"""

import io
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from edgefed_server.report.charts import Chart

_WIDTH, _MARGIN, _TITLE_HEIGHT = 1400, 20, 64
_ROW_HEIGHTS = (440, 290)
_MOST_IN_A_ROW = 4
# Pillow's lines have hard edges, so each chart is drawn this much larger and then shrunk.
_ZOOM = 2

_INK, _FAINT, _GRID = "#1b2430", "#5b6675", "#e1e5eb"
_COLOURS = {"first": "#2563c9", "second": "#d9730d"}
_BEST, _WINDOW, _WORSE_WINDOW = "#1a7f4b", "#f0f2f6", "#fbe0de"


def draw_picture(title: str, groups: Sequence[Sequence[Chart]]) -> bytes:
    """The first group of charts is drawn large, and the second small beneath it."""
    rows = []
    for charts, height in zip(groups, _ROW_HEIGHTS, strict=True):
        across = len(charts) if len(charts) <= _MOST_IN_A_ROW else _MOST_IN_A_ROW - 1
        for start in range(0, len(charts), across or 1):
            rows.append((charts[start : start + across], (_WIDTH - 2 * _MARGIN) // across, height))

    full_height = _TITLE_HEIGHT + sum(height for _, _, height in rows) + _MARGIN
    image = Image.new("RGB", (_WIDTH, full_height), "white")
    heading = " ".join(title.split()) + ("" if rows else "; nothing was measured")
    heading = heading if len(heading) <= 95 else f"{heading[:40]}\u2026{heading[-54:]}"
    ImageDraw.Draw(image).text((_MARGIN + 12, 22), heading, _INK, _font(24))
    top = _TITLE_HEIGHT
    for charts, width, height in rows:
        for index, chart in enumerate(charts):
            image.paste(_draw_chart(chart, width, height), (_MARGIN + index * width, top))
        top += height

    content, about = io.BytesIO(), PngInfo()
    about.add_itxt("Title", title)
    image.save(content, "PNG", pnginfo=about)
    return content.getvalue()


def _draw_chart(chart: Chart, width: int, height: int) -> Image.Image:
    image = Image.new("RGB", (width * _ZOOM, height * _ZOOM), "white")
    draw = ImageDraw.Draw(image)
    small, large = _font(13 * _ZOOM), _font(17 * _ZOOM)
    left, right = 66 * _ZOOM, (width - 24) * _ZOOM
    top, bottom = 64 * _ZOOM, (height - 54) * _ZOOM

    def place(x: float, y: float) -> tuple[float, float]:
        return left + x * (right - left), top + y * (bottom - top)

    for band in chart.bands:
        shade = _WORSE_WINDOW if band.worse else _WINDOW
        draw.rectangle([place(band.start, 0), place(band.end, 1)], shade)
    for tick in chart.y_ticks:
        draw.line([place(0, tick.at), place(1, tick.at)], _GRID, _ZOOM)
        draw.text((left - 8 * _ZOOM, place(0, tick.at)[1]), tick.label, _FAINT, small, "rm")
    for tick in chart.x_ticks:
        draw.text((place(tick.at, 1)[0], bottom + 8 * _ZOOM), tick.label, _FAINT, small, "mt")
    draw.text(((left + right) / 2, bottom + 28 * _ZOOM), "round", _FAINT, small, "mt")
    if chart.best:
        for dash in range(0, 60, 2):
            ends = [place(chart.best.at, step / 59) for step in (dash, dash + 1)]
            draw.line(ends, _BEST, 2 * _ZOOM)
    for line in chart.lines:
        for piece in line.pieces:
            points = [place(*point) for point in piece]
            draw.line(points, _COLOURS[line.colour], 2 * _ZOOM, joint="curve")
            if len(points) == 1:
                draw.circle(points[0], 3 * _ZOOM, _COLOURS[line.colour])

    draw.text((12 * _ZOOM, 24 * _ZOOM), chart.title, _INK, large, "ls")
    draw.text((right, 24 * _ZOOM), chart.note, _FAINT, small, "rs")
    x, y = 12.0 * _ZOOM, 42 * _ZOOM
    for label, colour, thickness in _legend(chart):
        draw.line([(x, y), (x + 16 * _ZOOM, y)], colour, thickness * _ZOOM)
        draw.text((x + 21 * _ZOOM, y), label, _FAINT, small, "lm")
        x += small.getlength(label) + 36 * _ZOOM
    return image.reduce(_ZOOM)


def _legend(chart: Chart) -> list[tuple[str, str, int]]:
    keys = [(line.label, _COLOURS[line.colour], 3) for line in chart.lines if line.label]
    if chart.best:
        keys.append((f"exported: {chart.best.label}", _BEST, 3))
    if chart.bands:
        worse = chart.bands[-1].worse
        keys.append(
            ("worse window", _WORSE_WINDOW, 12) if worse else ("stopping windows", _GRID, 12)
        )
    return keys


@cache
def _font(pixels: int) -> ImageFont.FreeTypeFont:
    file = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(file), pixels)
