"""Models of windows, quantities and anomalies, and how a device's answers meet Python's."""

import math

import numpy as np
from msgspec.structs import replace

from edgefed_common.front_end.spec import FrontEnd
from edgefed_common.schema import Detector, Schema, Target
from edgefed_server.bundling import build_bundle
from tests.firmware.model_builder import ModelBuilder, classifier

PENDING = {"pending": True}
AXES = Schema(("x", "y", "z"), ("rest", "walk", "run"), (0.0, 1.0, 9.8), (2.0, 1.0, 3.0), (3,))


def windowed(schema=AXES, window=32, stride=8, features="summary", **more):
    """The features' own scaling is seeded noise."""
    front_end = FrontEnd(window, stride, features, **more)
    if features != "raw":
        random, size = np.random.default_rng(0), front_end.input_shape(len(schema.sources))[-1]
        mean, scale = random.normal(-1, 1, size).tolist(), random.uniform(1, 4, size).tolist()
        front_end = replace(front_end, mean=tuple(mean), scale=tuple(scale))
    return replace(schema, front_end=front_end)


def of_quantity(schema=AXES):
    return replace(schema, classes=(), target=Target("pressure", 101_325.0, 80.0))


def of_anomalies(schema=AXES, span=5, false_alarms=0.01, drifting=()):
    (inputs,) = schema.input_shape
    drifts, floors = (
        tuple(n in drifting for n in range(inputs)),
        ((0.1,) * inputs, (0.02,) * inputs),
    )
    return replace(schema, classes=(), detector=Detector(false_alarms, span, True, drifts, floors))


def model_for(schema, seed=0):
    """One layer of seeded weights. An int8 one's sums need no rounding, so all engines agree."""
    random, inputs = np.random.default_rng(seed), math.prod(schema.input_shape)
    if schema.detector:
        return float_matrix(np.eye(inputs) + random.normal(0, 0.3 / inputs**0.5, (inputs, inputs)))
    weights = np.zeros((len(schema.classes) or 1, inputs), np.int8)
    for row in weights:
        row[random.choice(inputs, min(inputs, 3), replace=False)] = 2
    if schema.classes:
        return classifier(weights, (1, *schema.input_shape))
    return _dense(weights, schema.input_shape, (1 / 32, 1.0, 1 / 16))


def float_matrix(matrix):
    return _dense(np.array(matrix.T, np.float32, order="C"), matrix.shape[:1], (None,) * 3)


def _dense(kernel, input_shape, scales):
    model = ModelBuilder()
    source = model.add_tensor((1, *input_shape), scales[0])
    weights = model.add_tensor(kernel.shape, scales[1], values=kernel)
    output = model.add_tensor((1, len(kernel)), scales[2])
    for tensor in model.graph.tensors if kernel.dtype == np.float32 else ():
        tensor.type = 0
    model.add_operator("FULLY_CONNECTED", [source, weights, -1], output, "FullyConnectedOptions")
    return model.finish(source, output)


def series_bundle(key, schema, version=1, name="pets"):
    return build_bundle(name, version, schema, model_for(schema), key)


def samples(count, schema=AXES, seed=0):
    """Noise, and a tone whose pitch and strength change now and then."""
    random, width = np.random.default_rng(seed), len(schema.features)
    pitch, strength = random.uniform(0, 1.5, (2, count // 50 + 1, width)).repeat(50, axis=1)
    tone = strength[:count] * np.sin(pitch[:count].cumsum(axis=0))
    return np.float32((tone + random.normal(0, 0.5, (count, width))) * schema.scale + schema.mean)


def lines_of(rows):
    return [",".join(map(str, row)) for row in np.asarray(rows, np.float32)]


def decisions(answers):
    """With the number of its line, each in the form that `predict --check` gives."""
    found = []
    for row, answer in enumerate(answers, 1):
        assert "error" not in answer, answer
        if answer != PENDING:
            own = {"prediction" if key == "label" else key: answer[key] for key in answer}
            found.append({"row": row, "suspect": [], **own})
            if "anomaly" in answer:
                found[-1] |= {"anomaly": int(answer["anomaly"]), "causes": answer.get("causes", [])}
    return found


def assert_agree(answers, expected, least=1.0, **margins):
    """The lines that Python answers have a decision, and at least this share are the same."""
    found = decisions(answers)
    assert len(found) == len(expected) > 0
    margins = {"confidence": 0.02, "value": 0.02, "score": 1e-4} | margins

    def same(key, own, theirs):
        if key not in margins:
            return own == theirs
        return math.isclose(own, theirs, rel_tol=1e-3 * (key == "score"), abs_tol=margins[key])

    pairs = list(zip(found, expected, strict=True))
    assert all(own["row"] == theirs.get("row", own["row"]) for own, theirs in pairs)
    differing = [(a, b) for a, b in pairs if not all(same(key, a[key], b[key]) for key in b)]
    share = 1 - len(differing) / len(found)
    assert share >= least, (share, differing[:5])
