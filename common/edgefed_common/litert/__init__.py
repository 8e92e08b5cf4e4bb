"""Running plans and exported models on LiteRT, or on its predecessor `tflite-runtime`."""

from edgefed_common.litert.engine import LiteRtEngine
from edgefed_common.litert.exported import classify, tensor_ranges
from edgefed_common.litert.phases import time_phases

__all__ = ["LiteRtEngine", "classify", "tensor_ranges", "time_phases"]
