"""Trying architectures by federated training, for `edgefed tune`. This starts TensorFlow.

A trial is a simulation without its test rows, scored on the rows that the clients hold out.
"""

import dataclasses
import logging
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from edgefed.simulation.in_process import simulate_in_process
from edgefed.simulation.scenario import Scenario
from edgefed_common.data import hold_out
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.litert import tensor_ranges
from edgefed_common.settings import Settings
from edgefed_common.tasks import Score, leading
from edgefed_models import tuning
from edgefed_models.keras_process.work import do
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.bundling import NoBundleError, build_bundle
from edgefed_server.run_folder import RunFolder
from edgefed_server.schema import agree_schema

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Tried:
    layers: str
    parameters: int
    int8_bytes: int
    held_out: Score
    keras: bytes
    """Untrained, so it carries nothing of any row."""


def search_architectures(
    scenario: Scenario, settings: Settings, max_bytes: int, trials: int
) -> list[Tried]:
    """The best first."""
    with tempfile.TemporaryDirectory() as folder:
        judge = _Judge(scenario, settings, max_bytes, trials, Path(folder))
        if reason := judge.refusal(judge.build(tuning.SMALLEST)):
            raise InputError(f"even a single dense layer is too large: {reason}")
        tuning.search(judge, trials, settings.seed)
        if not judge.trained:
            judge(tuning.SMALLEST)
    if not judge.tried:
        raise EdgefedError("no architecture finished its training; try a lower --learning-rate")
    if judge.trained < trials:
        log.warning("note: the search found only %d that fit in %d bytes", judge.trained, max_bytes)
    return sorted(judge.tried, key=lambda tried: tried.held_out.loss)


class _Judge:
    def __init__(
        self, scenario: Scenario, settings: Settings, max_bytes: int, trials: int, folder: Path
    ) -> None:
        self._scenario = dataclasses.replace(scenario, set_aside=None)
        self._file, self._run = folder / "candidate.keras", RunFolder(folder / "run")
        self._settings = replace(settings, model=str(self._file))
        self._max_bytes, self._trials = max_bytes, trials
        surveys = {n: hold_out(t, scenario.options).survey() for n, t in scenario.clients.items()}
        if not any(survey.held_out_rows for survey in surveys.values()):
            raise InputError("the clients have too few rows to hold any out and compare models on")
        self._schema = agree_schema(surveys).schema
        # TensorFlow is here already. What it describes is cached, so no trial starts it again.
        self._toolchain = KerasToolchain(do)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._seen: set[str] = set()
        self.trained = 0
        self.tried: list[Tried] = []

    def __call__(self, choices: Mapping[str, Any]) -> float | None:
        network = self.build(choices)
        if network.layers in self._seen or self.refusal(network):
            return None
        self._seen.add(network.layers)
        self.trained += 1
        summary = simulate_in_process(self._scenario, self._settings, self._run)
        int8, lead = summary.files["int8"], f"{self.trained}/{self._trials}  {network.layers}"
        if summary.status == "aborted" or int8.clients is None:
            log.info("%s: %s", lead, summary.reason)
            return math.inf
        if int8.bytes > self._max_bytes:
            log.info("%s: once trained it has %d bytes, over the limit", lead, int8.bytes)
            return math.inf
        score = summary.files["float32"].clients or int8.clients
        log.info("%s: loss %.4f, %s", lead, score.loss, leading(score))
        keras = self._file.read_bytes()
        self.tried.append(Tried(network.layers, network.parameters, int8.bytes, score, keras))
        return score.loss

    def build(self, choices: Mapping[str, Any]) -> tuning.Network:
        schema = self._schema
        return tuning.build(choices, schema.input_shape, len(schema.classes), self._settings.seed)

    def refusal(self, network: tuning.Network) -> str | None:
        """Why its int8 file is over the limit, or is one that an ESP32 could not run."""
        if network.parameters > self._max_bytes:
            return f"it has {network.parameters:,} weights, of a byte each; raise --max-bytes"
        network.save(self._file)
        compiled = self._toolchain.compile(self._settings, self._schema)
        weights = np.frombuffer(compiled.weights, np.float32)
        float32 = self._toolchain.export(compiled, weights).float32
        rows = np.random.default_rng(0).standard_normal((8, *self._schema.input_shape), np.float32)
        int8 = self._toolchain.quantize(float32, tensor_ranges(float32, rows))
        if len(int8) > self._max_bytes:
            return f"its int8 file has {len(int8):,} bytes; raise --max-bytes"
        try:
            build_bundle("tuned", 1, self._schema, int8, self._key)
        except NoBundleError as error:
            return str(error)
        return None
