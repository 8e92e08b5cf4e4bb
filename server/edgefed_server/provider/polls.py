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
from edgefed_server.registry.versions import LAST_NUMBER

log = logging.getLogger(__name__)

POLLS = "polls.json"
FORMAT = 1
MOST_DEVICES = 4096
LONGEST_TEXT = 64
LONGEST_REFUSAL = 128


class Poll(msgspec.Struct, frozen=True):
    device: str
    model: str
    firmware: str | None
    model_version: int | None
    """None if the device has no model yet."""
    refusal: str | None
    seen: float
    """Unix time."""


class _Saved(msgspec.Struct):
    format: int
    polls: list[Poll]


def read_poll(model: str, headers: Mapping[str, str]) -> Poll | None:
    """The poll in a request's headers, or None if they name no device."""
    device = _text(headers.get("X-Edgefed-Device", ""), LONGEST_TEXT)
    if device is None:
        return None
    claimed = headers.get("X-Edgefed-Model-Version", "")
    number = int(claimed) if re.fullmatch(r"[0-9]{1,10}", claimed) else 0
    return Poll(
        device=device,
        model=model,
        firmware=_text(headers.get("X-Edgefed-Firmware", ""), LONGEST_TEXT),
        model_version=number if 0 < number <= LAST_NUMBER else None,
        refusal=_text(headers.get("X-Edgefed-Refusal", ""), LONGEST_REFUSAL),
        seen=time.time(),
    )


def _text(value: str, longest: int) -> str | None:
    """Printable ASCII only, since it is shown in a terminal."""
    return re.sub(r"[^ -~]", "?", value.strip()[:longest]) or None


class PollRecord:
    """The last poll of each device for each model. When full, the longest silent one goes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._polls = {(poll.device, poll.model): poll for poll in _load(path)}
        self._unsaved = False

    def note(self, poll: Poll) -> None:
        key = (poll.device, poll.model)
        with self._lock:
            self._polls.pop(key, None)
            self._polls[key] = poll
            if len(self._polls) > MOST_DEVICES:
                del self._polls[next(iter(self._polls))]
            self._unsaved = True

    def devices(self) -> list[Poll]:
        with self._lock:
            return [self._polls[key] for key in sorted(self._polls)]

    def running(self, quiet_after_s: float) -> dict[str, dict[int, int]]:
        """How many devices run each version of each model, less those that have gone silent."""
        counts: dict[str, Counter[int]] = {}
        for poll in self.devices():
            if poll.model_version is not None and poll.seen >= time.time() - quiet_after_s:
                counts.setdefault(poll.model, Counter())[poll.model_version] += 1
        return {model: dict(versions) for model, versions in counts.items()}

    def save(self) -> None:
        with self._lock:
            polls, unsaved, self._unsaved = list(self._polls.values()), self._unsaved, False
        if unsaved:
            try:
                write_atomically(
                    self._path, msgspec.json.encode({"format": FORMAT, "polls": polls})
                )
            except OSError as error:
                log.warning("Cannot save %s: %s", self._path, error.strerror)


def _load(path: Path) -> list[Poll]:
    try:
        return read_json(path, _Saved, FORMAT).polls[-MOST_DEVICES:]
    except FileNotFoundError:
        return []
    except InputError as error:
        log.warning("note: %s. The devices' next polls will fill it again.", error)
        return []
