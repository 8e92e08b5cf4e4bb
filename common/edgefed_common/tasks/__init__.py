"""What a model is asked to do. All that differs between tasks is behind `Task`."""

from edgefed_common.schema import Schema
from edgefed_common.tasks.anomaly import Anomaly
from edgefed_common.tasks.classification import Classification
from edgefed_common.tasks.measures import Figure, Score, leading
from edgefed_common.tasks.regression import Regression
from edgefed_common.tasks.task import Answer, Outputs, Tally, Task

__all__ = ["TARGETS", "Answer", "Figure", "Outputs", "Score", "Tally", "Task", "leading", "task_of"]

TARGETS = {task.loss: task.targets for task in (Classification, Regression)}
"""By the loss, which is all that a plan says of its task."""


def task_of(schema: Schema) -> Task:
    if schema.detector:
        return Anomaly(schema)
    return Regression(schema) if schema.target else Classification(schema.classes)
