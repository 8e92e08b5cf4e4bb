"""The server's `Toolchain`, on Keras. Importing it does not import TensorFlow."""

import functools
from collections.abc import Callable

import msgspec
import numpy as np

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.layout import Floats
from edgefed_common.plan import Plan
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.tasks import task_of
from edgefed_common.toolchain import Compiled, Demands, FloatFiles, Ranges
from edgefed_models import compiler, export, keras_file, layers
from edgefed_models.architecture import Architecture, Blueprint
from edgefed_models.cache import cached
from edgefed_models.catalogue import read_model
from edgefed_models.initializers import starting_weights
from edgefed_models.jobs import Convert, Describe, Job, run_in_child
from edgefed_models.quantize import quantize

_TEMPLATE_VERSION = 1


class KerasToolchain:
    """TensorFlow starts only for a model that the cache has not seen."""

    def __init__(self, run_job: Callable[[Job], bytes] = run_in_child) -> None:
        self._run_job = run_job

    def demands(self, settings: Settings, schema: Schema) -> Demands | None:
        job = _job(settings, schema, extend=False)
        return self._checked(settings, job).demands if job.file else None

    def compile(self, settings: Settings, schema: Schema, extend: bool = False) -> Compiled:
        blueprint = self._blueprint(settings, schema, extend)
        architecture = blueprint.architecture
        recipe = (architecture, blueprint.converted, settings.chosen_optimizer, settings.batch_size)
        plan = cached(
            recipe,
            lambda: compiler.compile_plan(
                blueprint, settings.chosen_optimizer, settings.batch_size
            ).to_bytes(),
        )
        weights = starting_weights(blueprint, settings.seed)
        return Compiled(
            plan=plan,
            keras=keras_file.with_weights(blueprint.keras, architecture, weights),
            weights=weights.tobytes(),
            export_template=bytes([_TEMPLATE_VERSION]) + msgspec.msgpack.encode(architecture),
        )

    def describe(self, settings: Settings, schema: Schema) -> Architecture:
        return self._blueprint(settings, schema, extend=False).architecture

    def compile_phases(self, compiled: Compiled) -> dict[str, bytes]:
        """The graphs that `edgefed_common.litert.time_phases` takes."""
        plan = Plan.from_bytes(compiled.plan)
        if plan.unsupported:
            raise InputError(
                f"no plan can train {', '.join(plan.unsupported)}, so none can be timed"
            )
        return compiler.compile_phases(_architecture(compiled), plan.optimizer, plan.batch_size)

    def export(self, compiled: Compiled, weights: Floats) -> FloatFiles:
        architecture = _architecture(compiled)
        keras = keras_file.with_weights(compiled.keras, architecture, weights)
        if layers.unsupported(architecture, training=False):
            float32 = self._run_job(Convert(keras))
        else:
            float32 = export.float32_file(architecture, weights)
        return FloatFiles(keras=keras, float32=float32, float16=export.float16_file(float32))

    def quantize(self, float32: bytes, ranges: Ranges) -> bytes:
        return quantize(float32, ranges)

    def _blueprint(self, settings: Settings, schema: Schema, extend: bool) -> Blueprint:
        job = _job(settings, schema, extend)
        blueprint = self._checked(settings, job)
        own = blueprint.demands
        mean, scale = schema.model_scaling
        if own.scales and (own.mean, own.scale) != (mean, scale):
            job = msgspec.structs.replace(job, mean=mean, scale=scale)
            return self._checked(settings, job)
        return blueprint

    def _checked(self, settings: Settings, job: Describe) -> Blueprint:
        try:
            blueprint = self._described(job)
        except InputError as error:
            raise type(error)(f"{settings.model}: {error}") from None
        if not np.isfinite(np.frombuffer(blueprint.weights, np.float32)).all():
            raise InputError(f"{settings.model} has weights that are NaN or infinite")
        return blueprint

    def _described(self, job: Describe) -> Blueprint:
        run_once = functools.cache(lambda: self._run_job(job))
        if job.file and job.extend:
            # Retraining starts from the same layers with new weights, which needs no TensorFlow.
            layers_only = msgspec.structs.replace(
                job, file=keras_file.unpack(job.file)[keras_file.CONFIG]
            )
            alike = msgspec.msgpack.decode(cached(layers_only, run_once), type=Blueprint)
            if not alike.converted and (weights := keras_file.weights_in(job.file, alike)):
                return msgspec.structs.replace(alike, weights=weights)
        return msgspec.msgpack.decode(cached(job, run_once), type=Blueprint)


def _job(settings: Settings, schema: Schema, extend: bool) -> Describe:
    content = read_model(settings.model)
    return Describe(
        name="" if content else settings.model,
        file=content or b"",
        shape=schema.input_shape,
        classes=task_of(schema).outputs,
        vocabulary=schema.vocabulary,
        extend=extend,
        loss=task_of(schema).loss,
        target=(schema.target.mean, schema.target.scale) if content and schema.target else (),
    )


def _architecture(compiled: Compiled) -> Architecture:
    if compiled.export_template[0] > _TEMPLATE_VERSION:
        raise EdgefedError("a newer edgefed compiled this model; upgrade edgefed to export it")
    return msgspec.msgpack.decode(compiled.export_template[1:], type=Architecture)
