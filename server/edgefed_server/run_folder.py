"""The folder that a training session fills, and reading it back."""

import csv
import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import msgspec

from edgefed_common.data import csv_cell
from edgefed_common.errors import InputError
from edgefed_common.files import check_writable, write_atomically
from edgefed_common.schema import NEWEST_FORMAT, Schema
from edgefed_common.stored import read_json, to_json
from edgefed_common.tasks.measures import ACCURACY, LEADING, Measure
from edgefed_common.toolchain import PRECISIONS, Precision
from edgefed_server.records import RUN_FORMAT, ClientRecord, RoundRecord, Summary

Record = TypeVar("Record", RoundRecord, ClientRecord)

SUMMARY = "summary.json"
SCHEMA = "model.json"
KERAS = "model.keras"
TFLITE: dict[Precision, str] = {precision: f"model.{precision}.tflite" for precision in PRECISIONS}
CURVES = "curves.png"
REPORT = "report.html"

_TABLES: dict[str, type[msgspec.Struct]] = {"metrics.csv": RoundRecord, "clients.csv": ClientRecord}
_RESULTS = (SUMMARY, SCHEMA, KERAS, *TFLITE.values(), CURVES, REPORT)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint"

    def check_free(self, overwrite: bool) -> None:
        """Refuse, before any work is done, a folder that cannot take a new run."""
        check_writable(self.path)
        if self.path.exists() and any(self.path.iterdir()) and not overwrite:
            raise InputError(f"{self.path} is not empty; choose another --out, or add --overwrite")

    def start(self, measure: Measure = ACCURACY) -> None:
        """Make the folder ready. An earlier run's files go, and any others stay."""
        self.path.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self.checkpoint, ignore_errors=True)
        for name in _RESULTS:
            (self.path / name).unlink(missing_ok=True)
        self._write_tables(measure, (), ())

    def append(
        self, record: RoundRecord, clients: list[ClientRecord], measure: Measure = ACCURACY
    ) -> None:
        for name, records in (("metrics.csv", [record]), ("clients.csv", clients)):
            with (self.path / name).open("ab") as file:
                file.write(_csv(map(attrgetter(*columns_of(_TABLES[name], measure)), records)))
                file.flush()
                os.fsync(file.fileno())

    def table_lengths(self) -> dict[str, int]:
        return {name: (self.path / name).stat().st_size for name in _TABLES}

    def cut_back(
        self, history: Sequence[RoundRecord], lengths: dict[str, int], measure: Measure = ACCURACY
    ) -> bool:
        """Forget what came after the last checkpoint. Returns whether all before it is there.

        Both tables are written anew, which mends them and gives them this release's columns.
        """
        (self.path / SUMMARY).unlink(missing_ok=True)
        table, length = self.path / "clients.csv", lengths["clients.csv"]
        content = table.read_bytes() if table.exists() else b""
        whole = len(content) >= length and b"\0" not in content[:length]
        clients = []
        for line in csv.reader(
            content.decode(errors="replace").replace("\0", "\n").splitlines()[1:]
        ):
            try:
                client = _record(
                    zip(columns_of(ClientRecord, measure), line, strict=False), ClientRecord
                )
            except msgspec.ValidationError:
                continue
            if client.round < len(history):
                clients.append(client)
        self._write_tables(measure, history, clients)
        return whole and {client.round for client in clients} >= {
            record.round for record in history if record.clients_ok
        }

    def _write_tables(self, measure: Measure, *tables: Sequence[msgspec.Struct]) -> None:
        for (name, record_type), records in zip(_TABLES.items(), tables, strict=True):
            columns = columns_of(record_type, measure)
            rows = map(attrgetter(*columns), records)
            write_atomically(self.path / name, _csv([columns, *rows]))

    def write_model(self, schema: Schema, keras: bytes, files: dict[Precision, bytes]) -> None:
        write_atomically(self.path / KERAS, keras)
        for precision, content in files.items():
            write_atomically(self.path / TFLITE[precision], content)
        write_atomically(self.path / SCHEMA, schema_json(schema))

    def write_summary(self, summary: Summary) -> None:
        write_atomically(self.path / SUMMARY, to_json(summary))

    def model(self, precision: Precision) -> bytes:
        return self._file(f"model.{precision}.tflite").read_bytes()

    def schema(self) -> Schema:
        return read_json(self._file(SCHEMA), Schema, NEWEST_FORMAT)

    def summary(self) -> Summary:
        return read_json(self._file(SUMMARY), Summary, RUN_FORMAT)

    def rounds(self) -> list[RoundRecord]:
        return list(self._read_csv("metrics.csv", RoundRecord))

    def clients(self) -> Iterator[ClientRecord]:
        return self._read_csv("clients.csv", ClientRecord)

    def _file(self, name: str) -> Path:
        if not self.path.is_dir():
            raise InputError(f"there is no run folder {self.path}")
        if not (self.path / name).is_file():
            raise InputError(f"{self.path} is not the folder of a finished run: it has no {name}")
        return self.path / name

    def _read_csv(self, name: str, record_type: type[Record]) -> Iterator[Record]:
        with self._file(name).open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                yield _record(row.items(), record_type)


def columns_of(record_type: type[msgspec.Struct], measure: Measure) -> list[str]:
    """A table has no columns for the measures of other tasks."""
    others = tuple(other.key for other in LEADING if other != measure)
    return [name for name in record_type.__struct_fields__ if not name.endswith(others)]


def _record(cells: Iterable[tuple[str, str]], record_type: type[Record]) -> Record:
    filled = {column: cell for column, cell in cells if cell}
    return msgspec.convert(filled, record_type, strict=False)


def schema_json(schema: Schema) -> bytes:
    return to_json({"format": schema.file_format, **msgspec.structs.asdict(schema)})


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue().encode()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.7g}"
    return csv_cell(value) if isinstance(value, str) else value
