"""Privacy on a secure sum: the devices clip their own updates, and the server adds the noise."""

import numpy as np

from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from edgefed_server.privacy.mechanism import ClippedSum
from edgefed_server.training.aggregation.private import PrivateAggregator
from edgefed_server.training.aggregation.secure import SummingAggregator
from edgefed_server.training.screening import Update
from edgefed_server.training.transport import Answers


class SecurePrivateAggregator(PrivateAggregator, SummingAggregator):
    unread = (*PrivateAggregator.unread, "update_encoding")

    @staticmethod
    def check(settings: Settings, seeded: bool) -> None:
        SummingAggregator.check(settings, seeded)
        PrivateAggregator.check(settings, seeded)
        if settings.dp_sampling != "none":
            raise InputError(
                "dp_sampling needs a release however few devices are drawn, and "
                "--secure-aggregation sums no fewer than three; remove one of them"
            )

    def clipped_sum(self, updates: Answers[Update], clip_norm: float) -> ClippedSum:
        (mean,), devices = updates.figures().values(), len(updates.good)
        total = mean.change[self.moves].astype(np.float64) * devices
        return ClippedSum([total], self.short - devices / 2)


AGGREGATOR = SecurePrivateAggregator
