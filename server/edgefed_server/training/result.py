"""What a training session leaves: the three exported files, each of them scored, and a summary."""

import gzip
import platform
import re
from importlib.metadata import version
from typing import get_args

import msgspec
from msgspec.structs import replace

from edgefed_common.layout import Floats
from edgefed_common.tasks.measures import fields_of
from edgefed_common.toolchain import PRECISIONS, Precision
from edgefed_server.events import Level, Notices
from edgefed_server.lineage import Lineage, with_lineage
from edgefed_server.records import ClientResult, ExportedModel, FileResult, PrivacyResult, Summary
from edgefed_server.scores import pool
from edgefed_server.training.aggregation import Aggregator
from edgefed_server.training.diagnosis import diagnose
from edgefed_server.training.evaluation import Evaluator, tallies
from edgefed_server.training.state import State

_PACKAGES = ("edgefed", "flwr", "numpy", "keras", "tensorflow", "ai-edge-litert")


def export(
    evaluator: Evaluator, state: State, model: Floats, number: int, privacy: PrivacyResult | None
) -> tuple[ExportedModel, Notices]:
    """The model, and all that a user should know of it, the worst first."""
    cohort = evaluator.cohort
    schema, toolchain, task = cohort.setup.schema, cohort.host.toolchain, cohort.task
    floats = toolchain.export(cohort.setup.compiled, model)
    int8, present = evaluator.int8(floats.float32)
    files: dict[Precision, bytes] = {
        "float32": floats.float32,
        "float16": floats.float16 if task.quantized else floats.float32,
        "int8": int8,
    }
    by_device, results, tests = {}, {}, {}
    for precision, tflite in files.items():
        by_device[precision] = tallies(scores := cohort.score(present, tflite, schema))
        present = list(scores.good)  # One that hangs costs one deadline, not three.
        test = tests[precision] = evaluator.on_test_rows(tflite, schema)
        results[precision] = FileResult(
            bytes=len(tflite),
            gzip_bytes=len(gzip.compress(tflite)),
            test=task.score(test) if test else None,
            clients=pool(by_device[precision], task, cohort.settings.max_weight_ratio),
        )
    exported = ExportedModel(
        schema=schema,
        results=results,
        round=number,
        epsilon=privacy.epsilon if privacy else None,
        privacy=privacy,
        secure_aggregation=cohort.settings.secure_aggregation,
        keras=with_lineage(floats.keras, Lineage(schema=schema, privacy=privacy)),
        files=files,
        by_device=by_device,
    )
    aborted = state.ending and state.ending.status == "aborted"
    found = {} if aborted else diagnose(cohort, state, exported, tests["float32"])
    found |= cohort.notices | dict.fromkeys(cohort.setup.notices, "note")
    notices = dict(sorted(found.items(), key=lambda item: -get_args(Level).index(item[1])))
    words = {
        word for text in notices if notices[text] != "note" for word in re.split("[ ,:]", text)
    }
    suspects = sorted({*cohort.left_out, *words.intersection(cohort.members)})
    objections = tuple(text for text in notices if notices[text] == "objection")
    return replace(exported, objections=objections, suspects=tuple(suspects)), notices


def summarise(
    aggregator: Aggregator, state: State, model: ExportedModel, notices: Notices, seconds: float
) -> Summary:
    assert state.ending is not None
    cohort, results, privacy = aggregator.cohort, model.results, aggregator.privacy()
    setup, settings = cohort.setup, cohort.settings
    last = settings.select == "last" or not aggregator.steered_by_scores
    return Summary(
        status=state.ending.status,
        reason=state.ending.reason,
        rounds_run=max(state.round, 0),
        best_round=model.round,
        chosen_by="last round" if last else "test data" if settings.test_data else "held-out rows",
        parameters=len(state.model.array()),
        data=setup.data,
        test_accuracy={p: s.accuracy if (s := results[p].test) else None for p in PRECISIONS},
        client_accuracy={p: s.accuracy if (s := results[p].clients) else None for p in PRECISIONS},
        epsilon=model.epsilon,
        delta=settings.dp_delta if privacy else None,
        privacy=privacy,
        files=results,
        clients={
            name: ClientResult(
                rows=cohort.members[name].survey.training_rows,
                held_out_rows=round(tally.rows),
                loss=tally.loss / tally.rows if tally.rows else None,
                **fields_of(cohort.task.leading(tally) if tally.rows else None),
            )
            for name, tally in model.by_device["float32"].items()
            if name in cohort.members
        },
        left_out=dict(cohort.left_out),
        windows=list(state.windows),
        notices=[*notices],
        warnings=[text for text, level in notices.items() if level != "note"],
        energy_estimated=state.energy_estimated,
        started=setup.started,
        seconds=round(seconds, 3),
        versions={"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
        settings=msgspec.to_builtins(settings),
    )
