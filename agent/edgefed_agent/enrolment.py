"""Joining a fleet, and changing afterwards what the device brings to it."""

import logging
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import asdict, replace

from edgefed_agent import link
from edgefed_agent.config import Config, DataSet, check_engine
from edgefed_agent.data_sets import cautions, describe, try_reading
from edgefed_agent.state import AgentState, Joined, NewerStateError
from edgefed_common.data import DataOptions
from edgefed_common.errors import EdgefedError, InputError, suggestion
from edgefed_common.link.token import parse_token

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[\w:.%]+\])(:\d+)?")
_DATASET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def join_fleet(
    state: AgentState,
    token: str,
    address: str | None,
    path: str,
    options: DataOptions,
    work: dict[str, Any],
) -> Joined:
    """The token works once, so all that can fail on the device is tried before it is spent."""
    port = parse_token(token).port
    elsewhere = None if address is None else parse_address(address, port)
    state.create()
    data = DataSet(_absolute(path), options)
    config = replace(_earlier_config(state) or Config(data=data), data=data, **work)
    check_engine(config)
    _check(data, state, config)
    try:
        joined = Joined(link.join(token, elsewhere), config)
    except link.RefusedError as error:
        raise InputError(str(error)) from None
    state.save(joined)
    return joined


def parse_address(text: str, default_port: int) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port != 0 and _ADDRESS.fullmatch(text):
            return parts.hostname, parts.port or default_port
    raise InputError(f"{text!r} is no address; give HOST, HOST:PORT or [IPV6]:PORT")


def _earlier_config(state: AgentState) -> Config | None:
    try:
        return state.joined().config
    except NewerStateError:
        raise
    except EdgefedError:
        return None


def with_data(
    config: Config,
    state: AgentState,
    name: str | None,
    path: str | None,
    options: DataOptions,
    keep_options: bool,
) -> Config:
    """Add or change a data set. What is not given stays as it was."""
    if name is not None and not _DATASET_NAME.fullmatch(name):
        raise InputError(f"a data set cannot be named {name!r}: use letters, digits, . _ and -")
    earlier = config.data if name is None else config.named.get(name)
    if path is not None:
        path = _absolute(path)
    elif earlier is not None:
        path = earlier.path
    else:
        raise InputError(_unknown(name or "", config, otherwise="; give its --data"))
    if earlier is not None and keep_options:
        unset = asdict(DataOptions())
        given = {key: value for key, value in asdict(options).items() if value != unset[key]}
        if options.label:
            given |= {"label_from": None, "label_pattern": None}
        elif options.class_source:
            given["label"] = None
        options = replace(earlier.options, **given)
    data = DataSet(path, options)
    _check(data, state, config)
    if name is None:
        return replace(config, data=data)
    return replace(config, named=config.named | {name: data})


def without_data(config: Config, name: str) -> Config:
    if name not in config.named:
        raise InputError(_unknown(name, config, otherwise=""))
    return replace(config, named={key: data for key, data in config.named.items() if key != name})


def _unknown(name: str, config: Config, otherwise: str) -> str:
    return f"this device has no data set {name!r}{suggestion(name, config.named) or otherwise}"


def _absolute(path: str) -> str:
    # Links stay links: a log's `current` may point elsewhere tomorrow.
    return str(Path(path).expanduser().absolute())


def _check(data: DataSet, state: AgentState, config: Config) -> None:
    survey = try_reading(data, state)
    log.info("%s: %s", data.path, describe(survey))
    for caution in cautions(survey, config.min_rows):
        log.warning("note: %s", caution)
