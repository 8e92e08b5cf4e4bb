"""An anomaly model is made in one round, from the mean of the devices' covariances."""

import numpy as np
from msgspec.structs import replace

from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.settings import AUTO_MODEL, Settings
from edgefed_common.tensors import Tensor
from edgefed_common.wording import by_reason
from edgefed_server.training import sampling
from edgefed_server.training.aggregation.base import Aggregator
from edgefed_server.training.screening import Update
from edgefed_server.training.state import Ending, Halt, State
from edgefed_server.training.transport import Answers

_RIDGE = 0.05
"""This share of the mean variance is added to each, so that no direction counts without limit."""
_LEAST_VARIANCE = 1e-3


class CovarianceAggregator(Aggregator):
    steered_by_scores = False
    unread = (
        *("rounds", "epochs", "batch_size", "optimizer", "learning_rate", "weight_decay"),
        *("time_budget_s", "fraction", "dropout", "strategy", "early_stop_window", "select"),
    )

    @staticmethod
    def check(settings: Settings, seeded: bool) -> None:
        refused = {
            "differential privacy": settings.private or settings.public_data,
            "--prune and --clusters": settings.prune or settings.clusters,
            f"--features {settings.features}": settings.features not in (None, "summary"),
            "--model": settings.model not in (AUTO_MODEL, "linear"),
        }
        for what in (what for what, given in refused.items() if given):
            raise InputError(
                f"{what} cannot go with --task anomaly, whose model is one matrix that is worked "
                "out from the fleet's covariance"
            )

    def combine(self, state: State, number: int) -> tuple[State, Answers[Update]]:
        cohort = self.cohort
        cohort.require(needed := sampling.quorum(self.settings, len(cohort.members)))
        covariance, costs = cohort.statistics("covariance", cohort.setup.schema, cohort.online())
        cohort.halt_if_stopped()
        if covariance is None or len(costs.good) < needed:
            causes = "; ".join(by_reason(costs.failed)[:3])
            raise Halt("aborted", f"{len(costs.good)} of the {needed} devices answered ({causes})")
        weights = np.zeros(cohort.plan.layout.size, np.float32)  # The kernel, and then the bias
        weights[: covariance.size] = whitening(covariance).ravel()
        nothing = np.zeros(0, np.float32)
        updates = costs.screened(
            lambda name, usage: Update(
                nothing, cohort.members[name].survey.training_rows, 0.0, 0.0, usage
            )
        )
        return replace(state, weights=Tensor.of(weights), ending=Ending("completed")), updates


def whitening(covariance: Floats) -> Floats:
    """The matrix M for which |z M| is the Mahalanobis distance of z."""
    variances, axes = np.linalg.eigh((covariance + covariance.T).astype(np.float64) / 2)
    variances = variances.clip(min=0)
    variances += max(_RIDGE * variances.mean(), _LEAST_VARIANCE)
    return np.asarray(axes / np.sqrt(variances) @ axes.T, np.float32)


AGGREGATOR = CovarianceAggregator
