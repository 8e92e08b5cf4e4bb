"""A finished run's folder as a model to publish."""

import logging
import zipfile
from pathlib import Path

from edgefed_common.errors import InputError
from edgefed_common.tasks import task_of
from edgefed_common.toolchain import PRECISIONS
from edgefed_server.records import ExportedModel
from edgefed_server.run_folder import KERAS, SCHEMA, TFLITE, RunFolder

log = logging.getLogger(__name__)


def model_of_run(path: Path) -> ExportedModel:
    folder = RunFolder(path)
    summary, schema = folder.summary(), folder.schema()
    files = {precision: folder.model(precision) for precision in PRECISIONS}
    if not (path / KERAS).is_file():
        raise InputError(f"{path} is not the folder of a finished run: it has no {KERAS}")
    if not zipfile.is_zipfile(path / KERAS):
        raise _changed(path / KERAS)
    for precision, content in files.items():
        result = summary.files.get(precision)
        if result is None or result.bytes != len(content):
            raise _changed(path / TFLITE[precision])
        scores = (score for score in (result.test, result.clients) if score)
        if any(len(score.confusion) != len(task_of(schema).kinds[0]) for score in scores):
            raise _changed(path / SCHEMA)
    if summary.status == "aborted":
        log.warning("%s was aborted: %s", path, summary.reason)
    for text in summary.warnings:
        log.warning("warning: %s", text)
    privacy = summary.whole_privacy()
    if privacy and privacy.seeded:
        privacy = None
        log.warning(
            "warning: %s is a simulation, whose noise came from --seed and can be taken away "
            "again, so it is published as not private",
            path,
        )
    return ExportedModel(
        schema=schema,
        keras=(path / KERAS).read_bytes(),
        files=files,
        results=summary.files,
        round=summary.best_round,
        epsilon=privacy.epsilon if privacy else None,
        privacy=privacy,
        secure_aggregation=bool(summary.settings.get("secure_aggregation")),
        run=str(path.absolute()),
    )


def _changed(path: Path) -> InputError:
    return InputError(f"{path} is not the file that summary.json describes; copy the run again")
