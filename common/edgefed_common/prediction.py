"""Classifying a file's rows with an exported model."""

import csv
import logging
from pathlib import Path
from typing import TextIO

from edgefed_common.data import DataOptions, csv_cell, read_table
from edgefed_common.litert import classify
from edgefed_common.schema import Schema

log = logging.getLogger(__name__)


def write_predictions(
    model: bytes, schema: Schema, path: Path | str, options: DataOptions, out: TextIO
) -> None:
    """A header, then a line for each row of the file, in order."""
    table = read_table(path, options, schema=schema)
    chunks = table.scaled(schema)
    for warning in table.warnings:
        log.warning("note: %s", warning)
    labels = [csv_cell(name) for name in schema.classes]
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["prediction", "confidence"])
    for x in chunks:
        writer.writerows((labels[row.argmax()], f"{row.max():.4f}") for row in classify(model, x))
