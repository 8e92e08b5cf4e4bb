"""Moving statistics fit each round's weights, whatever the momentum."""

import numpy as np
import pytest
from msgspec.structs import replace

from edgefed_common.data import table_from_arrays
from edgefed_common.messages import MeasureReply, SurveyReply
from edgefed_common.tensors import Tensor
from tests.training.harness import Harness, changing

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tensorflow")]


@pytest.fixture(scope="module")
def waves():
    """Three frequencies, in noise."""
    random, labels = np.random.default_rng(0), np.arange(600) % 3
    phases = random.uniform(0, 7, (600, 1, 2))
    x = np.sin(np.arange(32)[:, None] * (0.3 + 0.5 * labels[:, None, None]) + phases)
    return table_from_arrays(x + random.normal(0, 0.3, x.shape), labels)


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    import keras

    def save(momentum=0.99):
        keras.utils.set_random_seed(0)
        layers = [keras.Input((32, 2)), keras.layers.BatchNormalization(trainable=False)]
        for _ in range(3):
            small = keras.initializers.RandomNormal(stddev=0.05)
            layers += [
                keras.layers.Conv1D(8, 5, kernel_initializer=small),
                keras.layers.BatchNormalization(momentum=momentum),
                keras.layers.ReLU(),
            ]
        layers += [keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(3, "softmax")]
        path = tmp_path_factory.getbasetemp() / f"normalised-{momentum}.keras"
        if not path.exists():
            keras.Sequential(layers).save(path)
        return str(path)

    return save


@pytest.mark.parametrize(
    ("momentum", "engine", "values"),
    [
        (0.99, "litert", {}),
        (1.0, "litert", {}),
        (0.0, "keras", {}),
        (0.99, "keras", {}),
        (0.99, "litert", {"prune": 0.5, "clusters": 8}),
        (0.99, "litert", {"dp_noise": 0.01, "dp_clip": 1.0, "allow_unprotected_statistics": True}),
    ],
)
def test_the_statistics_are_those_that_keras_finds(
    waves, model_file, tmp_path, momentum, engine, values
):
    import keras

    harness = Harness(waves, tmp_path, clients=2, engine=engine)
    summary = harness.run(model=model_file(momentum), rounds=8, **values)
    assert summary.test_accuracy["int8"] > 0.95
    model = keras.saving.load_model(tmp_path / "model.keras")
    frozen, convolution, normalization = model.layers[:3]
    assert [w.numpy().tolist() for w in frozen.weights] == [[1, 1], [0, 0], [0, 0], [1, 1]]
    seen = convolution(frozen(np.concatenate([*waves.scaled(harness.folder.schema())]))).numpy()
    np.testing.assert_allclose(normalization.moving_variance, seen.var(axis=(0, 1)), rtol=0.15)
    assert normalization.momentum == min(momentum, 0.999)


def test_with_public_data_no_device_is_asked_for_them(waves, model_file, tmp_path):
    np.savez(tmp_path / "public.npz", x=waves.x, y=np.array(waves.classes)[waves.labels])
    tamper = changing(MeasureReply, {"client-0", "client-1"}, statistics=pytest.fail)
    harness = Harness(waves, tmp_path / "run", clients=2, tamper=tamper)
    values = {"dp_noise": 0.01, "dp_clip": 1.0, "public_data": str(tmp_path / "public.npz")}
    summary = harness.run(model=model_file(), rounds=8, **values)
    assert summary.test_accuracy["int8"] > 0.95 and not summary.privacy.unprotected_statistics


def test_one_device_of_five_cannot_spoil_them(waves, model_file, tmp_path):
    tamper = changing(
        MeasureReply, {"client-1"}, statistics=lambda r: Tensor.of(r.statistics.array() + 50)
    )
    summary = Harness(waves, tmp_path, clients=5, tamper=tamper).run(model=model_file(), rounds=15)
    assert summary.test_accuracy["int8"] > 0.95


@pytest.mark.parametrize("old", [{"client-0"}, {"client-0", "client-1"}])
def test_agents_that_cannot_measure_still_train_and_are_named(waves, model_file, tmp_path, old):
    def released(name, request, reply):
        assert not (name in old and isinstance(reply, MeasureReply))
        return (
            replace(reply, abilities=())
            if name in old and isinstance(reply, SurveyReply)
            else reply
        )

    harness = Harness(waves, tmp_path, clients=2, tamper=released)
    summary = harness.run(model=model_file(), rounds=8)
    assert harness.told("client-0", "upgrade") and harness.folder.rounds()[-1].clients_ok == 2
    assert summary.test_accuracy["int8"] > 0.95 if len(old) == 1 else harness.told("trail")
