"""The scaling of the quantity that a fleet predicts. It is agreed as a feature's is."""

from collections.abc import Mapping

import numpy as np

from edgefed_common.data import Survey
from edgefed_common.data.scale import as_a_feature, survey_of_target
from edgefed_common.errors import InputError
from edgefed_common.schema import Target
from edgefed_server.events import Notices
from edgefed_server.schema.scaling import FleetStatistics


def target_statistics(
    surveys: Mapping[str, Survey], target: Target, ratio: float
) -> FleetStatistics:
    own = {name: survey_of_target(survey, target) for name, survey in surveys.items()}
    return FleetStatistics(own, as_a_feature(target), ratio)


def agree_target(statistics: FleetStatistics, target: Target, notices: Notices) -> Target:
    notices |= dict.fromkeys(statistics.oddities(), "warning")
    if target.scale:  # A continued model keeps it.
        notices |= dict.fromkeys(statistics.drift(as_a_feature(target)), "note")
        return target
    (mean,), (deviation,) = statistics.pooled()
    if not np.float32(deviation) > np.finfo(np.float32).tiny:
        raise InputError(f"{target.name!r} is {mean:g} in every row; name another with --label")
    return Target(target.name, float(mean), float(deviation))
