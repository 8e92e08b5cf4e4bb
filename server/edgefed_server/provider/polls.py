"""What each polling device last said of itself. None of it is authenticated, so all is bounded."""

import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec

from edgefed_common.errors import InputError
from edgefed_common.files import write_atomically
from edgefed_common.stored import read_json
from edgefed_common.tasks.alarms import STALE_SHARE
from edgefed_server.provider.counts import Counts, Recent, read_counts
from edgefed_server.registry.versions import LAST_NUMBER

log = logging.getLogger(__name__)

POLLS = "polls.json"
FORMAT = 1
MOST_DEVICES = 4096
LONGEST_TEXT = 64
LONGEST_REFUSAL = 128
MOST_VERSIONS = 1024
CRASHES = ("panic", "watchdog", "brownout", "power glitch")
_NOTABLE_SHARE = 0.2
_FEWEST_TO_JUDGE = 10
_FEWEST_FOR_STALE = 100
_BASELINE_TROUBLES = {
    "none": "It has no baseline, and gives no answers until it learns one",
    "damaged": "Its baseline is damaged, and it gives no answers until it learns another",
    "of other features": "Its baseline is of other features than the model's; have it learn again",
    "incomplete": "Its baseline lacks some of the model's features; have it learn again",
    "possibly stale": (
        "Nearly all of its recent answers were alarms, so the machine is faulty or the baseline is "
        "stale; if it is sound, have it learn again"
    ),
}


class Poll(msgspec.Struct, frozen=True):
    device: str
    model: str
    firmware: str | None
    model_version: int | None
    """None if the device has no model yet."""
    refusal: str | None
    seen: float
    """Unix time."""

    # Firmware of release 0.1.0 sends none of the rest.
    series: int = 0
    counts: Counts | None = None
    """Since this version went live on the device, or since its last reset."""
    recent: Recent = Recent()
    suspect_feature: str | None = None
    """The first that was suspect in the last answer that had any."""
    free_heap_bytes: int | None = None
    reset: str | None = None
    baseline: str | None = None
    """Its state, under an anomaly model."""

    @property
    def has_suspect_inputs(self) -> bool:
        return self.recent.answers >= _FEWEST_TO_JUDGE and self.recent.suspect >= _NOTABLE_SHARE

    @property
    def crashed(self) -> bool:
        return self.reset in CRASHES

    @property
    def baseline_trouble(self) -> str | None:
        recent = self.recent
        nearly_all = recent.answers >= _FEWEST_FOR_STALE and recent.alarms >= STALE_SHARE
        if nearly_all and self.baseline != "learning":
            return _BASELINE_TROUBLES["possibly stale"]
        return _BASELINE_TROUBLES.get(self.baseline or "")

    @property
    def troubles(self) -> list[str]:
        recent, found = self.recent, []
        if self.has_suspect_inputs:
            last = f", lately in {self.suspect_feature!r}" if self.suspect_feature else ""
            found.append(f"{recent.suspect:.0%} of its recent inputs were suspect{last}")
        if self.baseline_trouble:
            found.append(self.baseline_trouble)
        elif recent.answers >= _FEWEST_TO_JUDGE and recent.alarms >= _NOTABLE_SHARE:
            found.append(f"{recent.alarms:.0%} of its recent answers were alarms")
        return found + [f"Its last reset was a {self.reset}"] * self.crashed


class VersionCounts(msgspec.Struct, frozen=True):
    """All that devices have reported of a version, whether or not they still run it."""

    model: str
    version: int
    counts: Counts


class _Saved(msgspec.Struct):
    format: int
    polls: list[Poll]
    answers: list[VersionCounts] = []


def read_poll(model: str, headers: Mapping[str, str]) -> Poll | None:
    """The poll in a request's headers, or None if they name no device."""
    device = _text(headers.get("X-Edgefed-Device", ""), LONGEST_TEXT)
    if device is None:
        return None
    number = _number(headers.get("X-Edgefed-Model-Version", "")) or 0
    series, counts = read_counts(headers.get("X-Edgefed-Counts", "")) or (0, None)
    return Poll(
        device=device,
        model=model,
        firmware=_text(headers.get("X-Edgefed-Firmware", ""), LONGEST_TEXT),
        model_version=number if 0 < number <= LAST_NUMBER else None,
        refusal=_text(headers.get("X-Edgefed-Refusal", ""), LONGEST_REFUSAL),
        seen=time.time(),
        series=series,
        counts=counts,
        suspect_feature=_text(headers.get("X-Edgefed-Suspect", ""), LONGEST_TEXT),
        free_heap_bytes=_number(headers.get("X-Edgefed-Free-Heap", "")),
        reset=_text(headers.get("X-Edgefed-Reset", ""), LONGEST_TEXT),
        baseline=_text(headers.get("X-Edgefed-Baseline", ""), LONGEST_TEXT),
    )


def _number(value: str) -> int | None:
    return int(value) if re.fullmatch(r"[0-9]{1,10}", value) else None


def _text(value: str, longest: int) -> str | None:
    """Printable ASCII only, since it is shown in a terminal."""
    return re.sub(r"[^ -~]", "?", value.strip()[:longest]) or None


class PollRecord:
    """The last poll of each device for each model. When full, the longest silent one goes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        saved = _load(path)
        self._polls = {(poll.device, poll.model): poll for poll in saved.polls[-MOST_DEVICES:]}
        self._answers = {(one.model, one.version): one.counts for one in saved.answers}
        self._unsaved = False

    def note(self, poll: Poll, published: bool = False) -> None:
        """Its counts add to its version's only if that is one which this server has published."""
        key = (poll.device, poll.model)
        with self._lock:
            new, recent = _news(poll, self._polls.pop(key, None))
            self._polls[key] = msgspec.structs.replace(poll, recent=recent)
            if published and poll.model_version and new.answers:
                version = (poll.model, poll.model_version)
                self._answers[version] = self._answers.pop(version, Counts()).plus(new)
                if len(self._answers) > MOST_VERSIONS:
                    del self._answers[next(iter(self._answers))]
            if len(self._polls) > MOST_DEVICES:
                del self._polls[next(iter(self._polls))]
            self._unsaved = True

    def devices(self) -> list[Poll]:
        with self._lock:
            return [self._polls[key] for key in sorted(self._polls)]

    def answers(self) -> list[VersionCounts]:
        with self._lock:
            return self._listed_answers()

    def _listed_answers(self) -> list[VersionCounts]:
        return [VersionCounts(*version, counts) for version, counts in self._answers.items()]

    def running(self, quiet_after_s: float) -> dict[str, dict[int, int]]:
        """How many devices run each version of each model, less those that have gone silent."""
        counts: dict[str, Counter[int]] = {}
        for poll in self.devices():
            if poll.model_version is not None and poll.seen >= time.time() - quiet_after_s:
                counts.setdefault(poll.model, Counter())[poll.model_version] += 1
        return {model: dict(versions) for model, versions in counts.items()}

    def save(self) -> None:
        with self._lock:
            saved = _Saved(FORMAT, list(self._polls.values()), self._listed_answers())
            unsaved, self._unsaved = self._unsaved, False
        if unsaved:
            try:
                write_atomically(self._path, msgspec.json.encode(saved))
            except OSError as error:
                log.warning("Cannot save %s: %s", self._path, error.strerror)


def _news(poll: Poll, before: Poll | None) -> tuple[Counts, Recent]:
    """What a poll adds to the device's last, and its recent answers with that."""
    counts = poll.counts or Counts()
    if before is None or before.model_version != poll.model_version:
        return counts, Recent().after(counts)
    if before.series == poll.series:
        counts = counts.plus(before.counts or Counts(), -1)
        counts = counts if counts.possible else Counts()
    return counts, before.recent.after(counts)


def _load(path: Path) -> _Saved:
    try:
        return read_json(path, _Saved, FORMAT)
    except FileNotFoundError:
        return _Saved(FORMAT, [])
    except InputError as error:
        log.warning("note: %s. The devices' next polls will fill it again.", error)
        return _Saved(FORMAT, [])
