"""What a device's owner decides: where its data is, and how hard it may work."""

import sys
from importlib.util import find_spec
from typing import Annotated

import msgspec
from msgspec import Meta

from edgefed_common.data import DataOptions
from edgefed_common.errors import InputError
from edgefed_common.messages import EngineName


class DataSet(msgspec.Struct, frozen=True):
    path: str
    """An absolute file, folder or glob."""
    options: DataOptions


class Config(msgspec.Struct, frozen=True, kw_only=True):
    data: DataSet
    """For a training session that names no data set."""
    named: dict[str, DataSet] = {}
    engine: EngineName = "litert"
    threads: Annotated[int, Meta(ge=1)] = 1
    max_temperature_c: int = 80
    """A Raspberry Pi starts to throttle at 80."""
    min_rows: Annotated[int, Meta(ge=1)] = 10
    power: str = "auto"
    """See `edgefed_agent.meters.power_source`."""
    require_secure_aggregation: bool = False


def unable_to_sum() -> str | None:
    """Why an agent that requires secure aggregation could take part in nothing."""
    if find_spec("cryptography"):
        return None
    return (
        "this agent requires secure aggregation, and takes part in no training until you run "
        f"`{sys.executable} -m pip install cryptography`"
    )


def check_engine(config: Config) -> None:
    if config.engine == "keras" and not (find_spec("keras") and find_spec("tensorflow")):
        raise InputError(
            "the Keras engine needs TensorFlow; run `install.sh --keras`, or use --engine litert"
        )
