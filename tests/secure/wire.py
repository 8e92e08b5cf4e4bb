"""A training session on a grid that records every reply, and can lose a device or the server."""

from dataclasses import dataclass, field

import msgspec
import numpy as np

from edgefed_agent.secure_sums import SecureSums
from edgefed_common import messages
from edgefed_common.errors import EdgefedError
from edgefed_common.secure import masking
from tests.training.harness import Harness

STEPS = (messages.SumRequest, messages.SharesRequest, messages.MaskRequest, messages.UnmaskRequest)


class Killed(BaseException):
    """Nothing in the server catches it."""


@dataclass
class Wire(Harness):
    fault: object = lambda name, request, number: None
    """Sees each step of a round's sum of updates before the device does, and may raise."""
    after: object = lambda name, request, number: None
    received: list = field(default_factory=list)
    own: list = field(default_factory=list)
    """What each device would have said in the open: its name, the request and the reply."""

    def __post_init__(self):
        self.rounds, self.seeds = {}, []
        self.path.mkdir(exist_ok=True)
        self.records, self.path = self.path, self.path / "run"

    def run(self, **values):
        return super().run(**{"secure_aggregation": True, "model": "mlp", **values})

    def device(self, name, *arguments):
        device = super().device(name, *arguments)
        device.sums = SecureSums(self.records / f"{name}.sqlite")
        answer, own_answer = device.answer, device._own_answer

        def recording_own(request):
            self.own.append((name, request, reply := own_answer(request)))
            return reply

        def recording(request):
            if number := self._round_of(request):
                self.fault(name, request, number)
            reply = answer(request)
            self.received.append((name, request, msgspec.msgpack.encode(reply)))
            if number:
                self.after(name, request, number)
            return reply

        device.answer, device._own_answer = recording, recording_own
        return device

    def _round_of(self, request):
        if isinstance(request, messages.TrainSumRequest):
            seed = msgspec.msgpack.decode(request.asked)["instructions"]["seed"]
            self.seeds += [seed] * (seed not in self.seeds)
            self.rounds[request.sum] = self.seeds.index(seed) + 1
        return self.rounds.get(getattr(request, "sum", None))

    def updates(self, number):
        """Each device's own change and rows in a round."""
        return {
            name: (reply.update["update"].array(), reply.rows)
            for name, request, reply in self.own
            if isinstance(request, messages.TrainRequest)
            and request.instructions.seed == self.seeds[number - 1]
        }

    def model_before(self, number):
        requests = (r for _, r, _ in self.own if isinstance(r, messages.TrainRequest))
        request = next(r for r in requests if r.instructions.seed == self.seeds[number - 1])
        return request.weights["values"].array()

    def mean_of(self, number, names):
        changes, rows = zip(*(self.updates(number)[name] for name in names), strict=True)
        return np.average(changes, axis=0, weights=rows)

    def unmasked(self, number):
        """The sets of devices whose sum in this round the server was given enough shares for."""
        names, helpers = {}, {}
        for _, request, _ in self.received:
            if isinstance(request, messages.SharesRequest):
                names[request.sum] = [*request.keys]
            elif isinstance(request, messages.UnmaskRequest):
                helpers.setdefault(request.sum, []).append(request.counted)
        return {
            frozenset(names[key][place] for place in counted[0])
            for key, counted in helpers.items()
            if self.rounds.get(key) == number and len(counted) >= masking.threshold(len(names[key]))
        }


def losing(who, step, in_round):
    def fault(name, request, number):
        if name in who and number == in_round and isinstance(request, step):
            raise EdgefedError("it has lost power")

    return fault
