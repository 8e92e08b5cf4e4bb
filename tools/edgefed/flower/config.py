"""Reading Flower's run config and node config, which are flat tables of text and numbers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from edgefed_common.data import DataOptions
from edgefed_common.data.options import split_lists
from edgefed_common.errors import InputError

Part = TypeVar("Part", bound=msgspec.Struct)


def given_values(config: Mapping[str, Any]) -> dict[str, Any]:
    """An empty text stands for the default, since Flower has no other way to say so."""
    return {key.replace("-", "_"): value for key, value in config.items() if value != ""}


def take(values: dict[str, Any], part: type[Part], source: str) -> Part:
    """Move the keys that are fields of `part` out of `values`."""
    own = {key: values.pop(key) for key in part.__struct_fields__ if key in values}
    try:
        return msgspec.convert(own, part, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the {source} is wrong: {error}") from None


def take_data_options(values: dict[str, Any], source: str) -> DataOptions:
    split_lists(values)
    return take(values, DataOptions, source)


def absolute(key: str, path: str) -> Path:
    """Flower chooses the folder that an app runs in, so a relative path would surprise."""
    if not Path(path).expanduser().is_absolute():
        raise InputError(f"{key} is {path!r}; give an absolute path on the machine that uses it")
    return Path(path).expanduser()
