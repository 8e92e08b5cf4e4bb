"""Batch and layer normalisation."""

from edgefed_models.graph.symbol import Symbol, constant
from edgefed_models.layers.call import Call, Lowering, UnsupportedError


def _scale_and_shift(call: Call) -> tuple[Symbol, Symbol]:
    weights = iter(call.weights)
    gamma = next(weights) if call.config["scale"] else constant(1)
    return gamma, next(weights) if call.config["center"] else constant(0)


def _batch_normalization(call: Call) -> Symbol:
    call.require_last_axis()
    gamma, beta = _scale_and_shift(call)
    moving_mean, moving_variance = call.weights[-2:]
    epsilon, training = float(call.config["epsilon"]), call.training
    if not training or not call.node.trains or not call.config["trainable"]:
        factor = gamma * (moving_variance + epsilon).map("RSQRT")
        return call.x * factor + (beta - moving_mean * factor)

    # A row of the batch is one long row here, with the channels' values repeated along it:
    # XNNPACK is slow on an innermost axis as short as the channels often are.
    channels = moving_mean.size
    x = call.x.reshape(call.x.shape[0], -1)
    positions = x.shape[1] // channels
    present = training.present.reshape(-1, 1)
    share = 1.0 / (present.sum(0) * positions)

    def mean_of(values: Symbol) -> Symbol:
        return values.sum(0).reshape(positions, channels).sum(0) * share

    def repeated(values: Symbol) -> Symbol:
        return (values * constant([[1.0] * channels] * positions)).reshape(1, -1)

    mean = mean_of(x * present)
    centred = (x - repeated(mean)) * present
    variance = mean_of(centred * centred)
    momentum = call.config["momentum"]
    for moving, seen in ((moving_mean, mean), (moving_variance, variance)):
        before = training.updates.get(moving, moving)
        training.updates[moving] = before * momentum + seen.reshape(-1) * (1 - momentum)
    return centred * repeated(gamma * (variance + epsilon).map("RSQRT")) + repeated(beta)


def _layer_normalization(call: Call) -> Symbol:
    rank, given = len(call.x.shape), call.config["axis"]
    axes = sorted(axis % rank for axis in (given if isinstance(given, list) else [given]))
    if axes != list(range(rank - len(axes), rank)):
        raise UnsupportedError(f"axis={given}")
    gamma, beta = _scale_and_shift(call)
    centred = call.x - call.x.reduce("MEAN", axes)
    variance = (centred * centred).reduce("MEAN", axes)
    return centred * (variance + float(call.config["epsilon"])).map("RSQRT") * gamma + beta


LAYERS = {
    "BatchNormalization": Lowering(_batch_normalization, "axis momentum epsilon center scale"),
    "LayerNormalization": Lowering(_layer_normalization, "axis epsilon center scale"),
}
