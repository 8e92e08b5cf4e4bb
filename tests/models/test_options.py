"""Each option of a layer that plans know is followed, or is named as the reason why not."""

import inspect
import json

import msgspec
import numpy as np
import pytest

from edgefed_common.engine import Instructions
from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from edgefed_models import keras_file, layers
from tests.models.layer_cases import SEQUENCE, layer, model_of
from tests.models.workbench import Built, random_rows, schema_of, toolchain

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

REQUIRED = {
    "activation": "relu",
    "dims": (2, 1),
    "rate": 0.5,
    "target_shape": (-1,),
    **dict.fromkeys(("filters", "input_dim", "kernel_size", "output_dim"), 2),
    **dict.fromkeys(("pool_size", "scale", "units"), 2),
}
# A value for each option that a plan does not follow. The others are held to Keras in layer_cases.
REFUSED = {
    "data_format": "channels_first",
    "dropout": 0.1,
    "groups": 2,
    "lora_rank": 1,
    "mask_zero": True,
    "noise_shape": (1, 1, 4),
    "recurrent_dropout": 0.1,
    "renorm": True,
    "return_state": True,
    "rms_scaling": True,
    "threshold": 0.5,
}


def refusals(step, shape):
    import keras

    from edgefed_models.keras_process.describe import trace

    x = keras.Input(shape)
    model = keras.Model(x, keras.tree.flatten(step(x))[0])
    architecture = toolchain.describe(Settings(model="mlp"), schema_of((5,)))
    specs = [
        msgspec.structs.replace(architecture.layout.tensors[0], shape=tuple(weight.shape))
        for weight in model.weights
    ]
    changes = {"input_shape": shape, "nodes": tuple(trace(model))}
    changes["layout"] = type(architecture.layout)(tuple(specs))
    return layers.unsupported(msgspec.structs.replace(architecture, **changes), training=True)


@pytest.mark.filterwarnings("ignore:.*rms_scaling")
def test_every_layer_passes_with_its_defaults_and_names_each_option_that_it_cannot_follow():
    import keras

    kinds = [kind for kind in layers.LAYERS if " " not in kind and kind != "Bidirectional"]
    for kind in kinds:
        known = inspect.signature(getattr(keras.layers, kind)).parameters
        given = {
            name: REQUIRED[name]
            for name, p in known.items()
            if name in REQUIRED and p.default is p.empty
        }
        shape = (4, 4, 4) if kind.endswith("2D") else (4, 4)
        merges = kind in ("Add", "Subtract", "Multiply", "Average", "Concatenate")

        def refused(kind=kind, given=given, merges=merges, shape=shape, **options):
            step = layer(kind, **given | options)
            return refusals(lambda x: step([x, x] if merges else x), shape)

        assert refused() == (), kind
        options = {name: REFUSED[name] for name in known if name in REFUSED}
        options |= {name: "non_neg" for name in known if name.endswith("_constraint")}
        options |= {
            name: "orthogonal_regularizer" for name in known if name == "kernel_regularizer"
        }
        for name, value in (options | {"dtype": "mixed_float16"}).items():
            (text,) = refused(**{name: value})
            assert kind in text and name in text


def inside_bidirectional(x, **options):
    import keras

    return keras.layers.Bidirectional(keras.layers.GRU(2, **options))(x)


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (
            lambda x: inside_bidirectional(x, recurrent_constraint="max_norm"),
            "recurrent_constraint",
        ),
        (lambda x: inside_bidirectional(x, dropout=0.5), "dropout"),
        (lambda x: inside_bidirectional(x, dtype="float64"), "dtype"),
        (lambda x: layer("SimpleRNN", 3)(x) + x, "rank"),
        (lambda x: called("GRU", 3, initial_state=x[:, 0])(x), "initial_state"),
        (lambda x: called("Softmax", mask=x > 0)(x), "mask"),
        (layer("Softmax", axis=1), "axis"),
        (layer("BatchNormalization", axis=1), "axis"),
        (lambda x: layer("Concatenate", axis=0)([x, x]), "batch"),
        (lambda x: x[::-1, :], "batch"),
        (layer("Dense", 2, "sparsemax"), "sparsemax"),
    ],
)
def test_what_a_plan_cannot_follow_is_named(step, named):
    assert named in refusals(step, SEQUENCE)[-1]


def called(kind, *args, **arguments):
    import keras

    return lambda x: getattr(keras.layers, kind)(*args)(x, **arguments)


def test_an_option_that_is_new_to_keras_is_refused():
    architecture = toolchain.describe(Settings(model="mlp"), schema_of((5,)))
    *nodes, last = architecture.nodes
    last = msgspec.structs.replace(last, config=last.config | {"sparkle": None})
    newer = msgspec.structs.replace(architecture, nodes=(*nodes, last))
    for training in (False, True):
        (text,) = layers.unsupported(newer, training=training)
        assert "sparkle" in text


def test_what_no_engine_could_follow_refuses_the_model():
    import keras

    with pytest.raises(InputError, match=r"dropout.*training=True"):
        Built(model_of(SEQUENCE, called("Dropout", 0.5, training=True)))
    stateful = [keras.Input(SEQUENCE, batch_size=4), keras.layers.GRU(3, stateful=True)]
    with pytest.raises(InputError, match=r"gru.*stateful"):
        Built(keras.Sequential(stateful))


def test_the_keras_engine_keeps_a_constraint_inside_bidirectional():
    step = lambda x: inside_bidirectional(x, kernel_constraint="non_neg")  # noqa: E731
    built = Built(model_of(SEQUENCE, step))
    assert built.plan.unsupported
    rows = random_rows(8, SEQUENCE)
    trained, _ = built.keras_engine().train(built.weights, rows, Instructions(1, 0.1, 0))
    spans = [span for t, span in built.plan.layout.spans() if t.name.endswith("cell/kernel")]
    assert [(built.weights[s].min() < 0, trained[s].min()) for s in spans] == [(True, 0)] * 2


@pytest.mark.parametrize(("version", "dropouts"), [("3.3.3", 1), ("3.16.0", 0)])
def test_dropout_from_a_keras_that_always_saved_training_false_still_drops(
    version, dropouts, tmp_path
):
    steps = called("Dropout", 0.5, training=False), called("BatchNormalization", training=False)
    path = tmp_path / "old.keras"
    model_of(SEQUENCE, *steps).save(path)
    metadata = {"metadata.json": json.dumps({"keras_version": version})}
    path.write_bytes(keras_file.pack(keras_file.unpack(path.read_bytes()) | metadata))
    plan = Built(path, SEQUENCE).plan
    assert len(plan.dropouts) == dropouts
    assert not np.any([tensor.momentum for tensor in plan.layout.tensors])
