"""What a model can be asked to do. The reader and the settings need the names without NumPy."""

from typing import Literal

TaskName = Literal["classification", "regression", "anomaly"]
