"""Having every agent score a live model on its newest rows. Nothing is trained."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from edgefed_common import messages
from edgefed_common.data.names import fold
from edgefed_common.data.survey import flaw
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.tasks import Tally, task_of
from edgefed_common.wording import by_reason, listed, plural, printable, quoted
from edgefed_server.evaluations import DeviceEvaluation, Evaluation
from edgefed_server.monitoring.drift import changes
from edgefed_server.registry.catalog import Catalog
from edgefed_server.registry.versions import Version
from edgefed_server.run_folder import TFLITE, RunFolder
from edgefed_server.schema import needs_of
from edgefed_server.scores import total
from edgefed_server.training import Host
from edgefed_server.training.screening import screen_score
from edgefed_server.training.transport import ask


def check_privacy(live: Version, settings: Settings) -> None:
    protected = live.epsilon and not (live.privacy and live.privacy.unprotected_statistics)
    if protected and not settings.allow_unprotected_statistics:
        raise InputError(
            f"{live.name} was trained privately, and no noise protects the scores and statistics "
            "that an evaluation takes from the devices; accept that with "
            "--allow-unprotected-statistics"
        )
    if live.secure_aggregation and not settings.allow_unprotected_statistics:
        raise InputError(
            f"{live.name} was trained with --secure-aggregation, and an evaluation shows the "
            "server each device's own scores and statistics; accept that with "
            "--allow-unprotected-statistics"
        )


def evaluate_fleet(
    host: Host, registry: Catalog, name: str, settings: Settings, most_rows: int
) -> Evaluation:
    live = registry.version(name, registry.known(name).live.version)
    check_privacy(live, settings)
    schema, task, dataset = live.schema, task_of(live.schema), settings.dataset or _dataset(live)
    header: dict[str, Any] = {"version": messages.VERSION, "session": secrets.token_hex(8)}
    nodes, left_out = _able(host, settings, schema, messages.ModelsRequest(**header))
    attachment = msgspec.msgpack.encode(schema)
    request = messages.ReviewRequest(
        **header,
        dataset=dataset,
        task=schema.task,
        windowing=schema.front_end and schema.front_end.windowing,
        schema=messages.digest(attachment),
        model=registry.read(live, TFLITE["float32"]),
        rows=most_rows,
    )
    replies = ask(
        host, nodes, request, messages.ReviewReply, [attachment], settings.round_timeout_s
    )
    if host.stop.is_set():
        raise EdgefedError("it was told to stop")
    judged = replies.screened(lambda _, reply: _judged(reply, schema))
    left_out = dict(sorted((left_out | judged.failed).items()))
    if not judged.good:
        causes = "; ".join(by_reason(left_out)[:3]) or "none has joined"
        raise EdgefedError(f"no device could evaluate {name} ({causes})")
    tallies = {device: tally for device, (tally, _) in judged.good.items()}
    tally = total(tallies, settings.max_weight_ratio)
    return Evaluation(
        model=name,
        version=live.version,
        dataset=dataset,
        time=time.time(),
        score=task.score(tally) if tally.rows else None,
        published_score=live.results["float32"].score,
        cautions=list(_cautions(tally, tallies, {n: replies.good[n] for n in tallies}, schema)),
        devices={device: found for device, (_, found) in judged.good.items()},
        left_out=left_out,
    )


def _dataset(live: Version) -> str | None:
    """The one that it was trained on, if its run folder is still there to say."""
    with suppress(EdgefedError, OSError):
        return RunFolder(Path(live.run)).summary().settings.get("dataset") if live.run else None
    return None


def _able(
    host: Host, settings: Settings, schema: Schema, request: messages.ModelsRequest
) -> tuple[dict[str, int], dict[str, str]]:
    """The nodes of the agents that can feed this model its rows, and why the others cannot."""
    nodes = {
        name: node
        for node, name in host.enrolled().items()
        if not settings.devices or name in settings.devices
    }
    answers = ask(host, nodes, request, messages.ModelsReply, (), settings.round_timeout_s)
    reasons = answers.failed | dict.fromkeys(
        answers.declined, "its agent is too old to evaluate a model; upgrade it"
    )
    for name, reply in answers.good.items():
        if lacking := sorted({*needs_of(schema)} - {*reply.abilities}):
            reasons[name] = f"its agent is too old for this model ({listed(lacking)}); upgrade it"
    return {name: node for name, node in nodes.items() if name not in reasons}, reasons


def _judged(reply: messages.ReviewReply, schema: Schema) -> tuple[Tally, DeviceEvaluation]:
    """Raises ValueError for a reply that cannot be right."""
    now, then, task = reply.survey, reply.then, task_of(schema)
    if reason := flaw(now) or (then and flaw(then)):
        raise ValueError(f"it {reason}")
    tally = screen_score(reply.score, replace(now, held_out_rows=now.rows), task).tally
    # The end of a file that has not grown may differ from the whole, as in one sorted by class.
    comparable = reply.new or then is None or now.rows >= then.rows
    try:
        features = changes(now, then, schema, comparable)
    except InputError as error:
        raise ValueError(f"it {error}") from None
    return tally, DeviceEvaluation(
        rows=now.rows,
        new=reply.new,
        score=task.score(tally) if tally.rows else None,
        compared_with="own rows" if then else "training data",
        drifted=[feature.name for feature in features if feature.drift],
        features=features,
    )


def _cautions(
    tally: Tally,
    tallies: Mapping[str, Tally],
    replies: Mapping[str, messages.ReviewReply],
    schema: Schema,
) -> Iterator[str]:
    task = task_of(schema)
    if not tally.rows:
        yield "no device had a row to score"
    elif lack := task.too_little(tally):
        yield f"the score rests on {lack}"
    whose = defaultdict(list)
    for name, own in tallies.items():
        for text in task.cautions(own):
            whose[text].append(name)
    yield from (f"{listed(names)}: {text}" for text, names in whose.items())
    known = set(map(fold, schema.classes))
    for name, reply in replies.items():
        unknown = {c: n for c, n in reply.survey.class_counts.items() if n and fold(c) not in known}
        if known and unknown:
            yield printable(
                f"{name} has {plural(sum(unknown.values()), 'row')} of classes that the model "
                f"lacks, which the score leaves out: {quoted(list(unknown))}"
            )
