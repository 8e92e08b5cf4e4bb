"""The benchmark's models in PyTorch, trained by a plain loop over tensors held in memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from edgefed_common.engine import Labels
from edgefed_common.layout import Floats
from edgefed_common.settings import Settings


def _bean_cnn(first: int, second: int, hidden: int) -> list[Any]:
    return [
        *(nn.Conv1d(1, first, 3, padding=1), nn.ReLU()),
        *(nn.Conv1d(first, second, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2), nn.Flatten()),
        *(nn.Linear(8 * second, hidden), nn.ReLU(), nn.Linear(hidden, 7)),
    ]


_LAYERS: dict[str, Callable[[], list[Any]]] = {
    "bean-cnn": lambda: _bean_cnn(16, 16, 32),
    "bean-cnn-large": lambda: _bean_cnn(32, 64, 128),
    "femnist-cnn": lambda: [
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 12, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(192, 120), nn.ReLU(), nn.Linear(120, 62)),
    ],
    "blond-cnn": lambda: [
        *(nn.Conv1d(68, 10, 3, padding=1), nn.BatchNorm1d(10), nn.MaxPool1d(2, padding=1)),
        *(nn.ReLU(), nn.Flatten(), nn.Linear(970, 12)),
    ],
}


def torch_epoch(settings: Settings, x: Floats, y: Labels, weights: int) -> Callable[[], object]:
    torch.set_num_threads(1)
    model = nn.Sequential(*_LAYERS[settings.model]())
    if sum(parameter.numel() for parameter in model.parameters()) != weights:
        raise ValueError(f"the PyTorch {settings.model} is not the size of the plan's")
    kind = torch.optim.Adam if settings.optimizer == "adam" else torch.optim.SGD
    optimizer = kind(model.parameters(), lr=settings.first_learning_rate)
    # Channels come first in PyTorch, and the rows are put that way before the clock starts.
    rows = torch.from_numpy(x[..., None] if x.ndim == 2 else x).movedim(-1, 1).contiguous()
    labels = torch.from_numpy(y).long()

    def epoch() -> None:
        for batch in torch.randperm(len(labels)).split(settings.batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(rows[batch]), labels[batch]).backward()
            optimizer.step()

    return epoch
