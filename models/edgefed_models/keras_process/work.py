"""What each job does."""

import keras
import msgspec

from edgefed_common.layout import flatten
from edgefed_models import layers
from edgefed_models.architecture import Blueprint
from edgefed_models.jobs import Convert, Describe, Job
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


def _blueprint(job: Describe) -> Blueprint:
    model = own_model.fitted(own_model.load(job.file), job) if job.file else built_in.build(job)
    own_model.check_size(model)
    architecture, content = describe(model, job.loss, random_start=not job.file)
    own_model.check_tokens(architecture, job)
    converted = b""
    if unknown := layers.unsupported(architecture, training=False):
        converted = converter.evaluation_graph(model, architecture.layout, unknown)
    return Blueprint(architecture, content, flatten(model.get_weights()).tobytes(), converted)
