"""What each job does."""

import keras
import msgspec

from edgefed_common.layout import flatten
from edgefed_models import layers
from edgefed_models.architecture import Blueprint
from edgefed_models.jobs import Convert, Describe, Job, Schedule
from edgefed_models.keras_process import built_in, converter, own_model
from edgefed_models.keras_process.describe import describe


def do(job: Job) -> bytes:
    # Layers' names count up from here, and they end up in the files.
    keras.utils.clear_session(free_memory=False)
    match job:
        case Describe():
            return msgspec.msgpack.encode(_blueprint(job))
        case Convert():
            return converter.inference_file(own_model.load(job.keras))
        case Schedule():
            return msgspec.msgpack.encode(_pruning_shares(job))


def _blueprint(job: Describe) -> Blueprint:
    model = own_model.fitted(own_model.load(job.file), job) if job.file else built_in.build(job)
    own_model.check_size(model)
    architecture, content = describe(model, random_start=not job.file)
    own_model.check_tokens(architecture, job)
    converted = b""
    if unknown := layers.unsupported(architecture, training=False):
        converted = converter.evaluation_graph(model, architecture.layout, unknown)
    return Blueprint(architecture, content, flatten(model.get_weights()).tobytes(), converted)


def _pruning_shares(job: Schedule) -> list[float]:
    """Both schedules are proportional to their target, so one curve serves every target."""
    import tensorflow_model_optimization as tfmot

    pruning = tfmot.sparsity.keras
    target = 0.5
    if job.gradual:
        schedule = pruning.PolynomialDecay(
            0.0, target, begin_step=0, end_step=job.end_round, frequency=1
        )
    else:
        schedule = pruning.ConstantSparsity(target, begin_step=0, frequency=1)
    return [float(schedule(step)[1]) / target for step in range(job.end_round + 1)]
