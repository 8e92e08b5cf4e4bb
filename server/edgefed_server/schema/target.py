"""The scaling of the quantity that a fleet predicts. It is agreed as a feature's is."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from edgefed_common.data import Survey
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema, Target
from edgefed_server.events import Notices
from edgefed_server.schema.scaling import FleetStatistics


def as_a_feature(target: Target) -> Schema:
    """What a survey's `target` is to fit."""
    return Schema((target.name,), (), (target.mean,), (target.scale,), (1,))


def survey_of_target(survey: Survey, target: Target) -> Survey:
    """Devices may call the column what they like."""
    assert survey.target
    return replace(survey.target, features=(target.name,))


def target_statistics(
    surveys: Mapping[str, Survey], target: Target, ratio: float
) -> FleetStatistics:
    own = {name: survey_of_target(survey, target) for name, survey in surveys.items()}
    return FleetStatistics(own, as_a_feature(target), ratio)


def agree_target(
    statistics: FleetStatistics, target: Target, fixed: bool, notices: Notices
) -> Target:
    notices |= dict.fromkeys(statistics.oddities(), "warning")
    if fixed:
        notices |= dict.fromkeys(statistics.drift(as_a_feature(target)), "note")
        return target
    (mean,), (deviation,) = statistics.pooled()
    if not np.float32(deviation) > np.finfo(np.float32).tiny:
        raise InputError(f"{target.name!r} is {mean:g} in every row; name another with --label")
    return Target(target.name, float(mean), float(deviation))
