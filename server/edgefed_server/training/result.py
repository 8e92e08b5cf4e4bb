"""What a training session leaves: the three exported files, each of them scored, and a summary."""

import gzip
import platform
from importlib.metadata import version

import msgspec

from edgefed_common.layout import Floats
from edgefed_common.toolchain import PRECISIONS, Precision
from edgefed_server.records import ClientResult, ExportedModel, FileResult, PrivacyResult, Summary
from edgefed_server.scores import pool
from edgefed_server.training.aggregation import Aggregator
from edgefed_server.training.evaluation import Evaluator, tallies
from edgefed_server.training.state import State

_PACKAGES = ("edgefed", "flwr", "numpy", "keras", "tensorflow", "ai-edge-litert")
_NOTABLE_INT8_LOSS = 0.02


def export(
    evaluator: Evaluator, model: Floats, number: int, privacy: PrivacyResult | None
) -> ExportedModel:
    cohort = evaluator.cohort
    schema, toolchain, task = cohort.setup.schema, cohort.host.toolchain, cohort.task
    floats = toolchain.export(cohort.setup.compiled, model)
    ranges, present = evaluator.ranges(floats.float32)
    files: dict[Precision, bytes] = {
        "float32": floats.float32,
        "float16": floats.float16,
        "int8": toolchain.quantize(floats.float32, ranges),
    }
    by_device, results = {}, {}
    for precision, tflite in files.items():
        by_device[precision] = tallies(cohort.score(present, tflite, schema))
        present = list(by_device[precision])  # One that hangs costs one deadline, not three.
        test = evaluator.on_test_rows(tflite, schema)
        results[precision] = FileResult(
            bytes=len(tflite),
            gzip_bytes=len(gzip.compress(tflite)),
            test=task.score(test) if test else None,
            clients=pool(by_device[precision], task, cohort.settings.max_weight_ratio),
        )
    return ExportedModel(
        schema=schema,
        results=results,
        round=number,
        epsilon=privacy.epsilon if privacy else None,
        keras=floats.keras,
        files=files,
        by_device=by_device,
    )


def summarise(
    aggregator: Aggregator, state: State, model: ExportedModel, seconds: float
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
                accuracy=cohort.task.headline(tally) if tally.rows else None,
            )
            for name, tally in model.by_device["float32"].items()
        },
        left_out=dict(cohort.left_out),
        windows=list(state.windows),
        notices=[*setup.notices, *_doubts(state, model)],
        energy_estimated=state.energy_estimated,
        started=setup.started,
        seconds=round(seconds, 3),
        versions={"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
        settings=msgspec.to_builtins(settings),
    )


def _doubts(state: State, model: ExportedModel) -> list[str]:
    """What a user should know before trusting the result."""
    if state.ending is None or state.ending.status == "aborted":
        return []
    doubts = []
    floats, int8 = model.results["float32"].score, model.results["int8"].score
    if model.round == 0:
        doubts.append(
            "no round did better than the starting model, so that is the result; if it was "
            "untrained, try a lower --learning-rate"
        )
    elif floats and sum(map(any, zip(*floats.confusion, strict=True))) == 1 and floats.accuracy < 1:
        doubts.append(
            "the model gives one class for every row; try a lower --learning-rate, more rounds, "
            "or --class-weights balanced"
        )
    if floats and int8 and floats.accuracy - int8.accuracy > _NOTABLE_INT8_LOSS:
        lost = 100 * (floats.accuracy - int8.accuracy)
        doubts.append(f"int8 is {lost:.1f} points less accurate than float32; look for outliers")
    return doubts
