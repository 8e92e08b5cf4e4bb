"""The scaling of a window's features, and a detector's floors and drifting inputs.

These come from the devices' inputs, which can be made only once the fleet has a scaling.
"""

from collections.abc import Callable, Collection

import numpy as np
from msgspec.structs import replace

from edgefed_common import input_statistics
from edgefed_common.data import Table
from edgefed_common.data.names import fold
from edgefed_common.errors import EdgefedError, InputError, suggestion
from edgefed_common.front_end import summary
from edgefed_common.layout import Floats, Mask
from edgefed_common.messages import Usage
from edgefed_common.schema import Schema
from edgefed_common.tasks.baseline import DRIFT, MOST_INPUTS, inputs_of
from edgefed_common.wording import by_reason, quoted
from edgefed_server.training.roster import Roster
from edgefed_server.training.transport import Answers

Describe = Callable[
    [input_statistics.Kind, Schema, Collection[str]], tuple[Floats | None, Answers[Usage]]
]
"""`Roster.statistics`, or the same by a secure sum."""

_LEAST_SCALE = 0.01
"""Features are in units of their channel's deviation. One that varies less is rounding or noise."""
_ORIGIN_STEP = 8.0
"""Well within the bound on a feature's figures, so most features are measured from 0."""
_FLOOR = 0.5
"""No device's deviation counts as less than this share of the usual one within a device."""
_CONSTANTS_FLOOR = 1e-3
"""For an input that is constant on every device, in the fleet's deviations or its own unit."""


def with_feature_scaling(
    schema: Schema, roster: Roster, describe: Describe, public: Table | None
) -> Schema:
    """Public data takes the place of the devices'. A continued model keeps its scaling."""
    front_end = schema.front_end
    if not front_end or front_end.features == "raw" or front_end.mean:
        return schema
    # A device's figures are bounded, so they are measured from somewhere near the features.
    origin = np.zeros(schema.input_shape[-1])
    if front_end.features == "summary":
        origin = summary.centres(front_end.window, *schema.input_scaling)
        origin -= origin % _ORIGIN_STEP
    centred = replace(front_end, mean=tuple(origin.tolist()), scale=(1.0,) * len(origin))
    asked = replace(schema, front_end=centred)
    if public:
        mean, square = input_statistics.statistics_of("features", asked, public.rows(asked))
    else:
        mean, square = _fleets_mean("features", asked, roster, describe)
    scale = np.sqrt(np.maximum(square - mean**2, _LEAST_SCALE**2))
    scaled = replace(front_end, mean=tuple((origin + mean).tolist()), scale=tuple(scale.tolist()))
    return replace(schema, front_end=scaled)


def with_detector(schema: Schema, roster: Roster, describe: Describe) -> Schema:
    if not schema.detector:
        return schema
    if len(schema.input_shape) > 1 or schema.vocabulary or schema.input_shape[0] > MOST_INPUTS:
        raise InputError(
            f"--task anomaly takes a table of up to {MOST_INPUTS:,} inputs, and these rows give "
            f"the shape {schema.input_shape}; use --drop, or a shorter --window"
        )
    signals = _fleets_mean("signals", schema, roster, describe)
    usual = input_statistics.usual_deviations(signals, roster.settings.max_weight_ratio)
    levels, changes = np.where(usual > 0, _FLOOR * usual, _CONSTANTS_FLOOR).tolist()
    named = roster.settings.drifting
    drifting = signals[0] > DRIFT if named is None else _named(named, schema)
    sources = (own for (_, own), drifts in zip(inputs_of(schema), drifting, strict=True) if drifts)
    if names := [schema.features[n] for n in sorted({n for own in sources for n in own})]:
        roster.note(
            f"{quoted(names, 20)} drift, so only their changes are watched, and a slow fault in "
            "them can go unseen; --set drifting=COL,COL or drifting=none chooses otherwise"
        )
    floors, chosen = (tuple(levels), tuple(changes)), tuple(drifting.tolist())
    return replace(schema, detector=replace(schema.detector, drifting=chosen, floors=floors))


def _named(names: tuple[str, ...], schema: Schema) -> Mask:
    """The inputs that are made from these features alone."""
    places = {fold(name): place for place, name in enumerate(schema.features)}
    chosen = set()
    for name in names:
        if fold(name) in places:
            chosen.add(places[fold(name)])
        elif fold(name) not in ("none", ""):
            raise InputError(
                f"drifting names no feature {name!r}{suggestion(name, schema.features)}"
            )
    return np.array([chosen.issuperset(own) for _, own in inputs_of(schema)])


def _fleets_mean(
    kind: input_statistics.Kind, schema: Schema, roster: Roster, describe: Describe
) -> Floats:
    mean, answers = describe(kind, schema, sorted(roster.members))
    if mean is None:
        raise EdgefedError(f"no device could describe its rows ({by_reason(answers.failed)[0]})")
    for line in by_reason(answers.failed):
        roster.note(f"the fleet's inputs were described without {line}", "warning")
    return mean
