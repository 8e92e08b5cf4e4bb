"""What the server is doing at one moment, gathered for the page and for the metrics."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from edgefed_server.events import Event, Finished, LeftOut, Notice, RoundDone, Started, Waiting
from edgefed_server.provider.counts import Counts
from edgefed_server.provider.polls import Poll
from edgefed_server.records import RoundRecord, Summary, Window
from edgefed_server.registry.catalog import Catalog
from edgefed_server.registry.versions import ModelListing, Version
from edgefed_server.status import ServerStatus


@dataclass
class SessionView:
    """How far a training session has come."""

    started: Started | None = None
    waiting: Waiting | None = None
    rounds: list[RoundRecord] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    epsilon: float | None = None
    summary: Summary | None = None


@dataclass(frozen=True)
class AnswersView:
    """What ESP32s say of one version. The last three are of those that run it now."""

    version: int
    counts: Counts
    classes: Counter[str]
    suspect_devices: int
    crashed: int
    least_free_bytes: int | None

    @property
    def inference_s(self) -> float | None:
        return self.counts.per_answer(self.counts.time_us / 1e6)


@dataclass(frozen=True)
class ModelView:
    listing: ModelListing
    esp32s: Counter[int | None]
    """Those that still poll, by version. None gathers those with no model or an unlisted one."""
    answers: list[AnswersView]


@dataclass(frozen=True)
class Snapshot:
    status: ServerStatus
    progress: SessionView
    models: list[ModelView]


def take_snapshot(read_status: Callable[[], ServerStatus], registry: Catalog) -> Snapshot:
    status = read_status()
    polls = [poll for poll in status.esp32s if not status.is_silent(poll)]
    models = [
        ModelView(listing, _esp32s(listing, polls), _answers(listing, status, polls))
        for listing in registry.listing()
    ]
    return Snapshot(status, _progress(status.events), models)


def _esp32s(listing: ModelListing, polls: Iterable[Poll]) -> Counter[int | None]:
    # Polls are not authenticated, so a claimed version never becomes a row or a metric's label.
    listed = {version.version for version in listing.versions}
    claimed = (poll.model_version for poll in polls if poll.model == listing.name)
    return Counter(number if number in listed else None for number in claimed)


def _answers(listing: ModelListing, status: ServerStatus, polls: list[Poll]) -> list[AnswersView]:
    counted = {one.version: one.counts for one in status.esp32_answers if one.model == listing.name}
    views = []
    for version in listing.versions:
        key = (listing.name, version.version)
        own = [poll for poll in polls if (poll.model, poll.model_version) == key and poll.counts]
        if own or version.version in counted:
            views.append(_answers_view(version, counted.get(version.version, Counts()), own))
    return views


def _answers_view(version: Version, counts: Counts, polls: list[Poll]) -> AnswersView:
    names = enumerate(version.schema.classes)
    return AnswersView(
        version.version,
        counts,
        Counter({name: counts.classes[n] for n, name in names if n in counts.classes}),
        suspect_devices=sum(poll.has_suspect_inputs for poll in polls),
        crashed=sum(poll.crashed for poll in polls),
        least_free_bytes=min(filter(None, (poll.free_heap_bytes for poll in polls)), default=None),
    )


def _progress(events: Iterable[Event]) -> SessionView:
    progress = SessionView()
    for event in events:
        progress.waiting = event if isinstance(event, Waiting) else None
        match event:
            case Started():
                progress.started, progress.rounds = event, list(event.history)
            case RoundDone():
                progress.rounds.append(event.record)
                progress.windows += [event.window] if event.window else []
                progress.epsilon = event.epsilon
            case Notice():
                (progress.notices if event.level == "note" else progress.warnings).append(
                    event.text
                )
            case Finished():
                progress.summary, progress.windows = event.summary, list(event.summary.windows)
                progress.warnings = list(dict.fromkeys(event.summary.warnings + progress.warnings))
            case Waiting() | LeftOut():
                pass  # Each device's status says why it was left out.
    return progress
