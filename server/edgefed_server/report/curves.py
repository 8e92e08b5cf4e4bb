"""The charts of a training session, finished or running."""

from collections.abc import Sequence

from edgefed_common.tasks.measures import Measure, leading_measure
from edgefed_server.records import RoundRecord, Window
from edgefed_server.report.charts import Band, Chart, Colour, Series, lay_out
from edgefed_server.report.figures import figure, percent

_MOST_SHADED_WINDOWS = 40
_MOST_POINTS = 2000
# The untrained model of round 0 would squeeze a longer run's curve into one corner.
_ROUNDS_THAT_SHOW_THE_START = 10


def learning_curves(
    rounds: Sequence[RoundRecord],
    windows: Sequence[Window],
    window_size: int,
    best_round: int | None,
) -> list[Chart]:
    done = rounds[-1].round if rounds else 0
    skips_start = done > _ROUNDS_THAT_SHOW_THE_START and best_round != 0
    shown = [record for record in rounds if record.round or not skips_start]
    charts = []
    for measure in (leading_measure(rounds, "client_", "server_"), Measure("loss", "loss")):
        client, server = f"client_{measure.key}", f"server_{measure.key}"
        factor, unit, written = (100, "%", percent) if measure.share else (1, "", figure)
        note = ""
        if skips_start:
            starts = [getattr(rounds[0], field) for field in (server, client)]
            note = next((f"from {written(at)} at round 0" for at in starts if at is not None), "")
        charts.append(
            lay_out(
                measure.title,
                [
                    _series("held-out rows", shown, client, factor),
                    _series("test rows", shown, server, factor, "second"),
                ],
                done,
                unit=unit,
                bands=_bands(windows, window_size),
                best_round=best_round,
                note=note,
            )
        )
    return [chart for chart in charts if chart]


def resource_curves(rounds: Sequence[RoundRecord], energy_estimated: bool) -> list[Chart]:
    """Round 0 trains nothing, so it is left out."""
    trained = [record for record in rounds if record.round]
    energy = "Estimated energy" if energy_estimated else "Energy"
    measures = {
        "Round time, s": [_series("", trained, "round_seconds")],
        "CPU time a client, s": [_series("", trained, "cpu_seconds")],
        "RAM a client, MB": [_series("", trained, "ram_mb")],
        "Traffic, MB": [
            _series("to clients", trained, "bytes_down", 1e-6),
            _series("from clients", trained, "bytes_up", 1e-6, "second"),
        ],
        f"{energy}, J": [_series("", trained, "energy_joules")],
    }
    if any(record.clients_failed for record in trained):
        measures["Clients"] = [
            _series("answered", trained, "clients_ok"),
            _series("failed", trained, "clients_failed", 1, "second"),
        ]
    last = trained[-1].round if trained else 0
    charts = [lay_out(title, series, last, from_zero=True) for title, series in measures.items()]
    return [chart for chart in charts if chart]


def _series(
    label: str,
    rounds: Sequence[RoundRecord],
    field: str,
    factor: float = 1,
    colour: Colour = "first",
) -> Series:
    """Of more rounds than a chart has pixels, every Nth is drawn, counting back from the last."""
    drawn = reversed(rounds[:: -(1 + len(rounds) // _MOST_POINTS)])
    values = {record.round: getattr(record, field) for record in drawn}
    return Series(
        label, {number: value and value * factor for number, value in values.items()}, colour
    )


def _bands(windows: Sequence[Window], size: int) -> list[Band]:
    """Every other window is shaded, counting back from the last check; of very many, the last."""
    if not windows:
        return []
    last = windows[-1]
    earliest = (
        windows[0].round - size if len(windows) <= _MOST_SHADED_WINDOWS else last.round - size
    )
    ends = range(last.round - size if last.worse else last.round, earliest - 1, -2 * max(size, 1))
    bands = [Band(end - size, end, worse=False) for end in ends]
    return [*bands, Band(last.round - size, last.round, worse=True)] if last.worse else bands
