"""Every option of a layer is honoured, has no bearing on a plan, or is refused by name.

An option that nothing here knows is refused, so a new one in Keras cannot be ignored in silence.
"""

from collections.abc import Collection, Mapping
from typing import Any

_NO_BEARING = {
    *("name", "dtype", "trainable", "seed"),  # The layout and `Node.obstacle` see to these.
    *("unit_forget_bias", "unroll", "synchronized"),  # How Keras starts a layer, or runs it.
    *("zero_output_for_mask", "renorm_clipping", "renorm_momentum"),  # For what is refused below.
}
_ONLY = {
    "data_format": "channels_last",
    "groups": 1,
    "initial": None,
    "mask_zero": False,
    "quantization_config": None,
    "renorm": False,
    "return_state": False,
    "rms_scaling": False,
    "stateful": False,
    "threshold": 0,
}
_ONLY_IN_TRAINING = {"dropout": 0, "recurrent_dropout": 0, "noise_shape": None}
_PENALTIES = ("L1", "L2", "L1L2")


def refused_option(config: Mapping[str, Any], honoured: Collection[str], training: bool) -> str:
    """The first option that a plan cannot follow, with its value, or "" if there is none."""
    for key, value in config.items():
        if key in honoured or key in _NO_BEARING or key.endswith("_initializer"):
            continue
        if key.endswith("_regularizer"):
            fine = not training or value is None or value["class_name"] in _PENALTIES
        elif key.endswith("_constraint") or key in _ONLY_IN_TRAINING:
            fine = not training or value == _ONLY_IN_TRAINING.get(key)
        else:
            fine = key in _ONLY and value == _ONLY[key]
        if not fine:
            return f"{key}={value.get('class_name') if isinstance(value, dict) else value}"
    return ""
