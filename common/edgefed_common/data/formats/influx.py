"""InfluxDB's CSV: tables that each have a header, and may have annotations above it."""

from collections.abc import Iterable, Iterator

from edgefed_common.data.formats.delimited import Record
from edgefed_common.data.formats.keyed import KeyedRow
from edgefed_common.data.limits import MAX_PIVOTED_READINGS
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.errors import InputError

_ANNOTATIONS = ("#group", "#datatype", "#default", "#constant")
_OF_THE_QUERY = frozenset({"", "result", "table", "_start", "_stop", "_measurement"})
_PIVOT = 'export it with pivot(rowKey: ["_time"], columnKey: ["_field"], valueColumn: "_value")'


def is_influx(first: list[Record]) -> bool:
    return any(_is_annotation(cells) or _is_header(cells) for _, cells in first)


def _is_annotation(cells: list[str]) -> bool:
    return cells[0].partition(" ")[0] in _ANNOTATIONS


def _is_header(cells: list[str]) -> bool:
    return "table" in cells[:3] and "_time" in cells


def influx_rows(
    records: Iterable[Record], name: str, label: str | None, notes: Notes
) -> Iterator[KeyedRow]:
    """Unless a query pivots, each row holds one field. Those of one moment are joined here."""
    left_out = _OF_THE_QUERY - {label}
    joined: dict[tuple[str, ...], tuple[int, dict[str, str]]] = {}
    readings = 0
    for line, row in _rows(records, notes):
        kept = {key: cell for key, cell in row.items() if key not in left_out}
        if not {"_field", "_value"} <= kept.keys():
            yield line, kept
            continue
        field, value = kept.pop("_field"), kept.pop("_value")
        key = (kept.get("_time", "").rstrip("Z"), row.get("_measurement", ""), *kept.values())
        _, cells = joined.setdefault(key, (line, kept))
        if cells.setdefault(field, value) != value:
            raise InputError(f"line {line} of {name} is a second value for its time; {_PIVOT}")
        if (readings := readings + 1) > MAX_PIVOTED_READINGS:
            raise InputError(
                f"{name} has one field a row, and over {MAX_PIVOTED_READINGS:,} rows; {_PIVOT}"
            )
    yield from (joined[key] for key in sorted(joined))


def _rows(records: Iterable[Record], notes: Notes) -> Iterator[tuple[int, dict[str, str]]]:
    names: list[str] = []
    defaults: list[str] = []
    annotated = False
    for line, cells in records:
        if not any(cells):
            continue
        if _is_annotation(cells):
            defaults = defaults if annotated else []
            annotated = True
            if cells[0] == "#default":
                defaults = ["", *cells[1:]]
        elif annotated or _is_header(cells) or cells == names:
            names, annotated = [cell.strip() for cell in cells], False
            defaults += [""] * (len(names) - len(defaults))
        elif len(cells) == len(names):
            given = zip(names, cells, defaults, strict=False)
            yield line, {key: cell or default for key, cell, default in given}
        else:
            notes.count(Blemish.RAGGED if names else Blemish.TITLE, line)
