"""The benchmark's models in PyTorch, trained by a plain loop over tensors held in memory.

They follow PyTorch's "Performance Tuning Guide": a convolution has no bias if a batch
normalisation follows it, and gradients are dropped rather than zeroed. ReLU works in place, and
the optimiser is the fused one.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from edgefed.bench.peers.cases import LEARNING_RATE, Case
from edgefed_common.engine import Labels
from edgefed_common.layout import Floats


class _Residual(nn.Module):
    def __init__(self, body: list[Any], skip: list[Any]) -> None:
        super().__init__()
        self.body, self.skip = nn.Sequential(*body), nn.Sequential(*skip)

    def forward(self, x: Any) -> Any:
        return self.body(x).add_(self.skip(x)).relu_()


class _Grown(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return torch.cat([x, super().forward(x)], 1)


class _Recurrent(nn.LSTM):
    def __init__(self, *sizes: int, last: bool = False) -> None:
        super().__init__(*sizes, batch_first=True)
        self.last = last

    def forward(self, x: Any) -> Any:
        outputs, _ = super().forward(x)
        return outputs[:, -1] if self.last else outputs


def _relu() -> Any:
    return nn.ReLU(inplace=True)


def _normalized_1d(channels: int, filters: int, size: int) -> list[Any]:
    convolution = nn.Conv1d(channels, filters, size, padding=size // 2, bias=False)
    return [convolution, nn.BatchNorm1d(filters)]


def _normalized_2d(channels: int, filters: int, *window: Any, groups: int = 1) -> list[Any]:
    convolution = nn.Conv2d(channels, filters, *window, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(filters)]


def _bean_cnn(first: int, second: int, hidden: int) -> list[Any]:
    return [
        *(nn.Conv1d(1, first, 3, padding=1), _relu()),
        *(nn.Conv1d(first, second, 3, padding=1), _relu(), nn.MaxPool1d(2), nn.Flatten()),
        *(nn.Linear(8 * second, hidden), _relu(), nn.Linear(hidden, 7)),
    ]


def _blond_resnet() -> list[Any]:
    blocks = [
        _Residual(
            [*_normalized_1d(channels, filters, 3), _relu(), *_normalized_1d(filters, filters, 3)],
            _normalized_1d(channels, filters, 1),
        )
        for channels, filters in ((68, 28), (28, 42), (42, 63), (63, 94))
    ]
    head = (nn.Linear(94, 47), _relu(), nn.Linear(47, 12))
    return [*blocks, nn.AdaptiveAvgPool1d(1), nn.Flatten(), *head]


def _blond_densenet() -> list[Any]:
    layers, channels = [], 68
    for block, growth in enumerate((32, 48, 72, 108)):
        if block:
            narrowing = nn.Conv1d(channels, 64, 1, bias=False)
            layers += [nn.BatchNorm1d(channels), _relu(), narrowing, nn.AvgPool1d(2)]
            channels = 64
        for _ in range(2):
            first = (nn.BatchNorm1d(channels), _relu(), *_normalized_1d(channels, growth, 1))
            layers.append(_Grown(*first, _relu(), nn.Conv1d(growth, growth, 3, padding=1)))
            channels += growth
    head = (nn.Linear(channels, 140), _relu(), nn.Linear(140, 12))
    return [*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), *head]


def _ds_cnn() -> list[Any]:
    layers = [*_normalized_2d(1, 64, (10, 4), 2, (5, 1)), _relu()]
    for _ in range(4):
        layers += [*_normalized_2d(64, 64, 3, 1, 1, groups=64), _relu()]
        layers += [*_normalized_2d(64, 64, 1), _relu()]
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 12)]


def _resnet_8() -> list[Any]:
    layers = [*_normalized_2d(3, 16, 3, 1, 1), _relu()]
    for channels, filters, stride in ((16, 16, 1), (16, 32, 2), (32, 64, 2)):
        first = _normalized_2d(channels, filters, 3, stride, 1)
        skip = [nn.Conv2d(channels, filters, 1, stride)] if stride > 1 else []
        layers.append(
            _Residual([*first, _relu(), *_normalized_2d(filters, filters, 3, 1, 1)], skip)
        )
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]


_LAYERS: dict[str, Callable[[], list[Any]]] = {
    "bean-cnn": lambda: _bean_cnn(16, 16, 32),
    "bean-cnn-large": lambda: _bean_cnn(32, 64, 128),
    "femnist-cnn": lambda: [
        *(nn.Conv2d(1, 6, 5), _relu(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 12, 5), _relu(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(192, 120), _relu(), nn.Linear(120, 62)),
    ],
    "activity-cnn": lambda: [
        *(nn.Conv1d(6, 32, 5), _relu(), nn.MaxPool1d(2), nn.Conv1d(32, 64, 5), _relu()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 6)),
    ],
    "blond-cnn": lambda: [
        *(*_normalized_1d(68, 10, 3), nn.MaxPool1d(2, padding=1)),
        *(_relu(), nn.Flatten(), nn.Linear(970, 12)),
    ],
    "blond-lstm": lambda: [_Recurrent(68, 15), nn.Flatten(), nn.Linear(192 * 15, 12)],
    "blond-densenet": _blond_densenet,
    "ds-cnn": _ds_cnn,
    "shakespeare-lstm": lambda: [
        *(nn.Embedding(80, 8), _Recurrent(8, 256, 2, last=True), nn.Linear(256, 80))
    ],
    "blond-resnet": _blond_resnet,
    "resnet-8": _resnet_8,
}


def torch_epoch(
    case: Case, x: Floats, y: Labels, weights: int, *, channels_last: bool, compiled: bool
) -> Callable[[], object]:
    """`weights` is the number in the Keras model's kernels and embeddings."""
    torch.set_num_threads(1)
    model = nn.Sequential(*_LAYERS[case.name]())
    if sum(tensor.numel() for tensor in model.parameters() if tensor.ndim > 1) != weights:
        raise ValueError(f"the PyTorch {case.name} is not the size of the plan's")
    # The rows are put as the model takes them before the clock starts.
    rows, labels = torch.from_numpy(x), torch.from_numpy(y).long()
    if case.vocabulary:
        rows = rows.long()
    elif not isinstance(model[0], _Recurrent):
        rows = (rows[..., None] if x.ndim == 2 else rows).movedim(-1, 1).contiguous()
    if channels_last:
        model = model.to(memory_format=torch.channels_last)
        rows = rows.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE, fused=True)
    forward = torch.compile(model) if compiled else model

    def epoch() -> None:
        for batch in torch.randperm(len(labels)).split(case.batch_size):
            optimizer.zero_grad(set_to_none=True)
            nn.functional.cross_entropy(forward(rows[batch]), labels[batch]).backward()
            optimizer.step()

    return epoch
