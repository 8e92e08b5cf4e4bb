"""From a round's weights to the three exported files, each of them scored."""

import gzip
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from edgefed_common.layout import Floats
from edgefed_common.litert import tensor_ranges
from edgefed_common.messages import ScoreReply, Usage
from edgefed_common.schema import Schema
from edgefed_common.scoring import calibration_rows, confusion_cells, exported, score_rows
from edgefed_common.toolchain import Precision, Ranges
from edgefed_server.events import Notice
from edgefed_server.records import FileResult
from edgefed_server.scores import pool
from edgefed_server.training import sampling
from edgefed_server.training.checkpoint import Setup
from edgefed_server.training.devices import Devices
from edgefed_server.training.host import ExportedModel, Host
from edgefed_server.training.roll import Roll
from edgefed_server.training.server_rows import ServerRows

_WIDEST_RANGE = 10.0
"""No device widens a tensor's range past this many times the median device's."""
_GENERATED_ROWS = 256


@dataclass(frozen=True)
class Exporter:
    host: Host
    setup: Setup
    roll: Roll
    devices: Devices
    rows: ServerRows

    def export(
        self, model: Floats, round_number: int, epsilon: float | None, hand_over: bool
    ) -> ExportedModel:
        schema, ratio = self.setup.schema, self.setup.settings.max_weight_ratio
        floats = self.host.toolchain.export(self.setup.compiled, model)
        ranges, present = self._ranges(floats.float32, self.roll.online())
        files: dict[Precision, bytes] = {
            "float32": floats.float32,
            "float16": floats.float16,
            "int8": self.host.toolchain.quantize(floats.float32, ranges),
        }
        by_device, results = {}, {}
        for precision, tflite in files.items():
            keep = hand_over and precision == "float32"
            scores = {}
            if keep or self.rows.public is None:
                scores = self.devices.score(present, tflite, schema, keep).good
                present = list(scores)  # One that hangs costs one deadline, not three.
            by_device[precision] = scores if self.rows.public is None else {}
            results[precision] = FileResult(
                bytes=len(tflite),
                gzip_bytes=len(gzip.compress(tflite)),
                test=self.rows.score_file(tflite),
                clients=pool(by_device[precision], len(schema.classes), ratio),
            )
        return ExportedModel(round_number, schema, floats.keras, files, results, by_device, epsilon)

    def hand_over(self, model: ExportedModel) -> None:
        """Have the devices keep this model for `edgefed-agent predict`."""
        present = list(model.by_device["int8"]) or self.roll.online()
        self.devices.score(present, model.files["float32"], model.schema, keep=True)

    def score(self, tflite: bytes, schema: Schema) -> dict[str, ScoreReply]:
        if self.rows.public is None:
            return self.devices.score(self.roll.online(), tflite, schema).good
        rows = self.rows.public.rows(schema)
        loss, confusion = score_rows(exported(tflite), rows, len(schema.classes))
        return {"public data": ScoreReply(loss, confusion_cells(confusion), Usage(0, 0, 0))}

    def _ranges(self, float32: bytes, online: list[str]) -> tuple[Ranges, list[str]]:
        """The int8 ranges, and the devices that have not failed to answer."""
        schema = self.setup.schema
        if self.rows.public is not None:
            return tensor_ranges(float32, calibration_rows(self.rows.public.rows(schema))), online
        generated = tensor_ranges(float32, _generated_rows(schema))
        answers = self.devices.calibrate(
            sampling.panel(self.setup.settings, online), float32, generated
        )
        present = [name for name in online if name not in answers.failed]
        if answers.good:
            return merge_ranges(list(answers.good.values())), present
        self.host.tell(
            Notice("no device reported int8 ranges, so that file was calibrated on generated rows")
        )
        return generated, present


def merge_ranges(reports: list[Ranges]) -> Ranges:
    merged = {}
    for tensor in reports[0]:
        lows, highs = zip(*(report[tensor] for report in reports), strict=True)
        reaches = [max(-low, high) for low, high in zip(lows, highs, strict=True)]
        limit = _WIDEST_RANGE * median_low([reach for reach in reaches if reach] or [0.0])
        merged[tensor] = (max(min(lows), -limit), min(max(highs), limit))
    return merged


def _generated_rows(schema: Schema) -> Floats:
    """Rows with the mean and the deviation that scaled features have."""
    random = np.random.default_rng(0)
    shape = (_GENERATED_ROWS, *schema.shape)
    if schema.vocabulary:
        return random.integers(schema.vocabulary, size=shape).astype(np.float32)
    return random.standard_normal(shape, np.float32)
