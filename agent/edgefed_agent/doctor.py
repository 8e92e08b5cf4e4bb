"""Checks of all that an agent needs. Each one that fails names its fix."""

import os
import platform
import shutil
import struct
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import msgspec

from edgefed_agent import link
from edgefed_agent.board import board_name
from edgefed_agent.config import Config, DataSet, check_engine, unable_to_sum
from edgefed_agent.data_sets import cautions, describe, try_reading
from edgefed_agent.memory import room_mb
from edgefed_agent.meters import power_source
from edgefed_agent.meters.temperature import Thermometer
from edgefed_agent.state import AgentState, Joined
from edgefed_agent.trial import Outcome
from edgefed_common import release
from edgefed_common.errors import EdgefedError

Status = Literal["ok", "warning", "failed"]
Verdict = tuple[Status, str]

_NEEDED_MEMORY_MB = {"litert": 110, "keras": 1000}
_NEEDED_DISK_MB = 100


class Finding(msgspec.Struct, frozen=True):
    check: str
    status: Status
    text: str


def examine(state: AgentState, trial: Outcome) -> Iterator[Finding]:
    yield _finding("platform", _platform)
    yield Finding("runtime", "ok" if trial.works else "failed", trial.text)
    yield (membership := _finding("state", partial(_state, state)))
    if membership.status == "failed":
        return
    joined = state.joined()
    config = joined.config
    yield _finding("engine", partial(_engine, config))
    if config.require_secure_aggregation and (lack := unable_to_sum()):
        yield Finding("secure sums", "failed", lack)
    yield _finding("disk", partial(_disk, state))
    yield _finding("data", partial(_data, config.data, state, config))
    for name, data in config.named.items():
        yield _finding(f"data set {name}", partial(_data, data, state, config))
    yield _finding("temperature", partial(_temperature, config))
    yield _finding("power", partial(_power, config))
    yield _finding("server", partial(_server, joined))


def _finding(name: str, check: Callable[[], Verdict]) -> Finding:
    try:
        return Finding(name, *check())
    except (EdgefedError, OSError) as error:
        return Finding(name, "failed", str(error))


def _platform() -> Verdict:
    bits = 8 * struct.calcsize("P")  # A Pi 4 with a 32-bit system still calls itself aarch64.
    return "ok", (
        f"{board_name()}, {bits}-bit {platform.machine()}, {' '.join(platform.libc_ver())}, "
        f"Python {platform.python_version()}, edgefed {release.VERSION}"
    )


def _state(state: AgentState) -> Verdict:
    name = state.joined().membership.name
    if state.joined_file.stat().st_mode & 0o077:
        return "warning", f"others can read the credential; run `chmod 600 {state.joined_file}`"
    return "ok", f"joined as {name}, in {state.folder}"


def _engine(config: Config) -> Verdict:
    check_engine(config)
    # What this process holds is about what an agent starts with.
    free_mb = room_mb()
    cores = os.cpu_count() or 1
    text = f"{config.engine} on {config.threads} of {cores} cores, {free_mb:,.0f} MB free"
    if free_mb < (needed_mb := _NEEDED_MEMORY_MB[config.engine]):
        return "warning", f"{text}, and it needs {needed_mb} MB; stop other programs"
    if config.threads > cores:
        return "warning", f"{text}; run `edgefed-agent configure --threads {cores}`"
    return "ok", text


def _disk(state: AgentState) -> Verdict:
    if not os.access(state.folder, os.W_OK):
        return "failed", f"cannot write in {state.folder}; check its owner, and how it is mounted"
    free_mb = shutil.disk_usage(state.folder).free / 1e6
    if free_mb < _NEEDED_DISK_MB:
        return "warning", f"only {free_mb:.0f} MB free for plans and rows; make room"
    return "ok", f"{free_mb:,.0f} MB free"


def _data(data: DataSet, state: AgentState, config: Config) -> Verdict:
    try:
        survey = try_reading(data, state)
    except (EdgefedError, OSError) as error:
        return "failed", f"{error}. Mend the data, or run `edgefed-agent configure --data PATH`"
    notes = cautions(survey, config.min_rows)
    return "warning" if notes else "ok", "\n".join([f"{data.path}: {describe(survey)}", *notes])


def _temperature(config: Config) -> Verdict:
    thermometer = Thermometer()
    if reason := thermometer.objection(config.max_temperature_c):
        return "warning", f"{reason}, so it sits rounds out; cool it, or raise --max-temperature"
    if (now := thermometer.celsius()) is None:
        return "ok", "no sensor, so the ceiling does not apply"
    return "ok", f"{now:.1f} °C, with a ceiling of {config.max_temperature_c:g} °C"


def _power(config: Config) -> Verdict:
    if (source := power_source(config.power)) is None:
        return "ok", "no source, so energy stays empty; `configure --power` can give one"
    try:
        watts = source.begin()
        time.sleep(0.1)
        return "ok", f"{watts():.1f} W, from {source.description}"
    except PermissionError as error:
        return "warning", (
            f"only root may read {error.filename}, so energy stays empty; "
            "docs/devices.md shows how to allow it"
        )
    except (OSError, ValueError) as error:
        return "warning", f"no reading from {source.description}: {error}; check --power"


def _server(joined: Joined) -> Verdict:
    link.check(joined.membership)
    return "ok", f"{joined.membership.address} has the right certificate, and accepts this device"
