"""What each job does."""

from typing import Any

import keras
import msgspec

from edgefed_common.layout import flatten
from edgefed_common.toolchain import Demands
from edgefed_models import layers
from edgefed_models.architecture import Blueprint
from edgefed_models.jobs import Convert, Describe, Job
from edgefed_models.keras_process import built_in, converter, model_input, model_output, own_model
from edgefed_models.keras_process.describe import describe, trace
from edgefed_models.keras_process.model_quantity import with_quantity


def do(job: Job) -> bytes:
    # Layers' names count up from here, and they end up in the files.
    keras.utils.clear_session(free_memory=False)
    match job:
        case Describe():
            return msgspec.msgpack.encode(_blueprint(job))
        case Convert():
            return converter.inference_file(own_model.load(job.keras)[0])


def _blueprint(job: Describe) -> Blueprint:
    model, demands = _fitted(job) if job.file else (built_in.build(job), Demands())
    own_model.check_size(model)
    architecture, content = describe(model, job.loss, random_start=not job.file)
    converted = b""
    if unknown := layers.unsupported(architecture, training=False):
        converted = converter.evaluation_graph(model, architecture.layout, unknown, job.loss)
    weights = flatten(model.get_weights()).tobytes()
    return Blueprint(architecture, content, weights, converted, demands)


def _fitted(job: Describe) -> tuple[Any, Demands]:
    """A user's model, taking the data's scaled rows and giving what the loss takes."""
    model, notices = own_model.load(job.file)
    own_model.check_usable(model)
    model = model_input.with_shape(model, job.shape)
    own_model.check_tokens(trace(model), job)
    model, demands = model_input.with_scaling(model, job)
    if job.loss == "cross_entropy":
        model = model_output.with_probabilities(model, job)
    else:
        model, more = with_quantity(model, job)
        notices += more
    return model, msgspec.structs.replace(demands, notices=notices)
