"""What `predict` prints: a CSV line for each answer, to a file's rows or to a pipe's."""

import csv
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from edgefed_common.data import Table, csv_cell, read_table
from edgefed_common.data.pipe import Pipe
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.prediction import Predictor

_FORMATS = {"confidence": ".4f"}


def write_answers(current: Callable[[], Predictor], path: Path | str, out: TextIO) -> None:
    """A header, then the answers in order. The path `-` is standard input.

    `current` is asked again whenever lines arrive, so a pipe that stays open can change models.
    """
    writer, columns = csv.writer(out, lineterminator="\n"), None
    answered, last = False, None
    for predictor, table in _tables(current, str(path)):
        chunks = predictor.feed_table(table)
        if columns is None:
            writer.writerow(columns := predictor.columns)
        if columns != predictor.columns:
            raise EdgefedError("the model's new version answers with other columns; start again")
        for answers in chunks:
            answered = answered or bool(answers)
            writer.writerows([_cell(key, answer[key]) for key in columns] for answer in answers)
        out.flush()
        last = predictor
    if last and not answered and (front_end := last.schema.front_end):
        raise InputError(
            f"no series has the {front_end.window:,} rows that one window takes, before a new "
            "file or series, or a gap or a step back in time"
        )


def _tables(current: Callable[[], Predictor], path: str) -> Iterator[tuple[Predictor, Table]]:
    predictor = current()
    if path != "-":
        yield predictor, read_table(path, predictor.options, schema=predictor.schema)
        return
    pipe = Pipe(sys.stdin.buffer)
    while pipe.wait():
        predictor = current()
        for table in pipe.tables(predictor.schema, predictor.options):
            yield predictor, table


def _cell(column: str, value: Any) -> str:
    if isinstance(value, list):
        return csv_cell(";".join(value))
    if isinstance(value, str):
        return csv_cell(value)
    return format(value, _FORMATS.get(column, ".7g" if isinstance(value, float) else "d"))
