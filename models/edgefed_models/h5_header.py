"""A program that takes a `.h5` model, and prints its configuration and Keras's version as JSON."""

import io
import json
import sys
from typing import Any

import h5py


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _read_attributes(_: str, item: Any) -> None:
    dict(item.attrs)


if __name__ == "__main__":
    with h5py.File(io.BytesIO(sys.stdin.buffer.read())) as file:
        # Any damage to the structure shows here, where the time is limited, and not in Keras.
        file.visititems(_read_attributes)
        header = dict(file.attrs)
    print(
        json.dumps([_text(header.get("model_config")), _text(header.get("keras_version", "2.0"))])
    )
