"""comparison.png, after Figures 2 and 3 of FLEdge (Woisetschläger et al., 2023).

The command draws it, not the daemon, which matplotlib would leave 40 MB larger for good.
"""

import io
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from edgefed_common.step_cost import PHASES
from edgefed_server.comparison.groups import Group
from edgefed_server.report.figures import figure as written

_COLOURS = dict(zip(PHASES, ("#e69f00", "#56b4e9", "#009e73", "#0072b2", "#cc79a7"), strict=True))
_UNDIVIDED, _EFFICIENCY = "#b8bfc9", "#009e73"
_BAR = 0.6


def draw_comparison(workloads: dict[str, list[Group]]) -> bytes:
    """A row for each workload: time on the left, and energy efficiency on the right."""
    heights = [1.0 + 0.55 * len(groups) for groups in workloads.values()]
    figure = Figure(figsize=(13, 0.5 + sum(heights)), layout="constrained")
    rows = figure.subplots(
        len(heights), 2, squeeze=False, sharey="row", height_ratios=heights, width_ratios=(3, 2)
    )
    for (left, right), (title, groups) in zip(rows, workloads.items(), strict=True):
        labels = [f"{textwrap.fill(group.device_type, 34)} (n={group.devices})" for group in groups]
        left.set_yticks(range(len(groups)), labels, parse_math=False)
        left.set_ylim(len(groups) - 0.5, -0.5)
        left.set_title(title, loc="left", parse_math=False)
        _draw_times(left, groups)
        _draw_efficiency(right, groups)
        for axes in (left, right):
            axes.spines[["top", "right"]].set_visible(False)
    keys = [
        *(Patch(color=colour, label=phase) for phase, colour in _COLOURS.items()),
        Patch(color=_UNDIVIDED, label="not divided"),
        Line2D([], [], color="black", marker="D", linestyle="", label="in real training"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=110)
    return content.getvalue()


def _draw_times(axes: Axes, groups: list[Group]) -> None:
    longest_ms = 0.0
    for place, group in enumerate(groups):
        end_ms = 0.0
        for phase, ms in group.phase_ms.items():
            axes.barh(place, ms, _BAR, end_ms, color=_COLOURS[phase])
            end_ms += ms
        if "forward" not in group.phase_ms:
            axes.barh(place, max(group.minibatch_ms - end_ms, 0), _BAR, end_ms, color=_UNDIVIDED)
        axes.plot(group.minibatch_ms, place, "D", color="black", markersize=5)
        end_ms = max(end_ms, group.minibatch_ms)
        _label(axes, f"{written(group.minibatch_ms)} ms", end_ms, place)
        longest_ms = max(longest_ms, end_ms)
    axes.set_xlim(0, 1.2 * longest_ms)
    axes.set_xlabel("ms a minibatch (lower is better)")


def _draw_efficiency(axes: Axes, groups: list[Group]) -> None:
    for place, group in enumerate(groups):
        if (value := group.samples_per_second_per_watt) is None:
            _label(axes, "not measured", 0, place)
            continue
        estimated = group.energy_estimated
        axes.barh(place, value, _BAR, color=_EFFICIENCY, ec="white", hatch="//" * estimated)
        _label(axes, written(value) + " (estimate)" * estimated, value, place)
    best = max(group.samples_per_second_per_watt or 0 for group in groups)
    axes.set_xlim(0, 1.5 * best or 1)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(EngFormatter())
    if not best:
        axes.set_xticks([])
    axes.set_xlabel("samples a second for each watt (higher is better)")


def _label(axes: Axes, text: str, x: float, y: float) -> None:
    axes.annotate(text, (x, y), xytext=(7, 0), textcoords="offset points", va="center")
