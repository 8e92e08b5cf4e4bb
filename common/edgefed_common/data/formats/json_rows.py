"""The rows of JSON Lines, and of the JSON documents that are plainly a table."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from edgefed_common.data.cells import cell_of
from edgefed_common.data.formats.files import DataFile
from edgefed_common.data.formats.keyed import KeyedRow
from edgefed_common.data.formats.text import open_text
from edgefed_common.data.limits import MAX_JSON_BYTES
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.errors import InputError

_SEVERAL_LINES = re.compile(r"\[\s*[{\n]|\[\[|\{ *\r?\n")
_OBJECT_LINE = re.compile(r'\s*+(?:([^\s,;"{]++) )?(\{\s*+["\'].*)', re.S)
"""`mosquitto_sub -v` puts the topic first."""
_ADVICE = "save it with one object a line, or as CSV"


def are_objects(sample: list[str]) -> bool:
    return 3 * sum(bool(_OBJECT_LINE.match(line)) for line in sample) > len(sample)


def object_rows(lines: Iterable[str], notes: Notes) -> Iterator[KeyedRow]:
    for number, line in enumerate(lines, 1):
        if found := _OBJECT_LINE.match(line):
            try:
                cells = _flat(_parsed(found[2].rstrip().rstrip(",")))
            except (ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
                notes.count(Blemish.BAD_JSON, number)
                yield number, None
            else:
                yield number, {"topic": found[1], **cells} if found[1] else cells
        elif line.strip():
            yield number, {}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # MicroPython prints single quotes, and a sketch may leave a last comma.
        with warnings.catch_warnings(action="ignore"):
            return dict(ast.literal_eval(text))


def document_rows(file: DataFile, encoding: str | None) -> Iterator[KeyedRow] | None:
    """The rows of a file that is one JSON value, or None for any other file."""
    name = file.path.name
    head = file.head.decode(encoding or "utf-8", "replace").lstrip("\ufeff").strip()
    sure = _SEVERAL_LINES.match(head) and '"' in head
    if not sure and (not head.startswith("{") or "\n" in head):
        return None
    try:
        if file.size_bytes > MAX_JSON_BYTES:
            raise ValueError(f"a document is limited to {MAX_JSON_BYTES >> 20} MiB")
        with open_text(file, encoding) as text:
            objects = _objects(json.loads(text.read().lstrip("\ufeff")))
        return iter([(number, _flat(row)) for number, row in enumerate(objects, 1)])
    except (ValueError, RecursionError) as error:
        if not sure:  # Its first line is longer than the head, or is torn.
            return None
        cause = private(f": {error}")
        raise QuotingError(f"cannot read {name} as JSON" + cause + f"; {_ADVICE}") from None
    except (LookupError, TypeError, AttributeError, OverflowError):
        raise InputError(f"{name} is JSON, but no list of objects; {_ADVICE}") from None


def _objects(document: Any) -> list[dict[str, Any]]:
    if isinstance(document, dict):
        payload = document.get("payload", document)
        if isinstance(payload, dict) and "sensors" in payload and "values" in payload:
            return _edge_impulse(payload)
        lists = [value for value in document.values() if _is_table(value)]
        # With numbers among its names, a lone object is more likely a table by columns.
        if not lists and not any(re.search(r"\.\d+\b|^\d+\.\D", key) for key in _flat(document)):
            return [document]
        document = lists[0] if len(lists) == 1 else None
    if not _is_table(document):
        raise TypeError
    return list(document)


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, dict) for x in value)


def _edge_impulse(payload: dict[str, Any]) -> list[dict[str, Any]]:
    names = ["timestamp", *(str(sensor["name"]) for sensor in payload["sensors"])]
    step_ms = float(payload.get("interval_ms", 1))
    rows = (values if isinstance(values, list) else [values] for values in payload["values"])
    return [dict(zip(names, [n * step_ms, *row], strict=True)) for n, row in enumerate(rows)]


def _flat(value: Any, prefix: str = "") -> dict[str, str]:
    """Nested values are named by their paths, as `accel.x` and `spectrum.0`."""
    cells = {}
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, dict | list):
            cells.update(_flat(inner, f"{prefix}{key}."))
        else:
            cells[f"{prefix}{key}"] = "null" if inner is None else cell_of(inner)
    return cells
