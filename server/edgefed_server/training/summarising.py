"""summary.json's content."""

import platform
from importlib.metadata import version

import msgspec

from edgefed_common.toolchain import PRECISIONS
from edgefed_server.records import ClientResult, PrivacyResult, Summary
from edgefed_server.scores import accuracy_of, rows_of
from edgefed_server.training.checkpoint import Setup, State
from edgefed_server.training.endings import chosen_by
from edgefed_server.training.host import ExportedModel
from edgefed_server.training.roll import Roll

_PACKAGES = ("edgefed", "flwr", "numpy", "keras", "tensorflow", "ai-edge-litert")
_NOTABLE_INT8_LOSS = 0.02


def summarise(
    setup: Setup,
    state: State,
    roll: Roll,
    model: ExportedModel,
    privacy: PrivacyResult | None,
    seconds: float,
) -> Summary:
    assert state.ending is not None
    results = model.results
    return Summary(
        status=state.ending.status,
        reason=state.ending.reason,
        rounds_run=max(state.round, 0),
        best_round=model.round,
        chosen_by=chosen_by(setup.settings),
        parameters=len(state.model.array()),
        data=setup.data,
        test_accuracy={p: s.accuracy if (s := results[p].test) else None for p in PRECISIONS},
        client_accuracy={p: s.accuracy if (s := results[p].clients) else None for p in PRECISIONS},
        epsilon=model.epsilon,
        delta=setup.settings.dp_delta if privacy else None,
        privacy=privacy,
        files=results,
        clients={
            name: ClientResult(
                rows=roll.members[name].survey.training_rows,
                held_out_rows=rows_of(reply),
                loss=reply.loss if reply.confusion else None,
                accuracy=accuracy_of(reply) if reply.confusion else None,
            )
            for name, reply in model.by_device["float32"].items()
        },
        left_out=dict(roll.left_out),
        windows=list(state.windows),
        notices=[*setup.notices, *_doubts(state, model)],
        energy_estimated=state.energy_estimated,
        started=setup.started,
        seconds=round(seconds, 3),
        versions={"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
        settings=msgspec.to_builtins(setup.settings),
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
