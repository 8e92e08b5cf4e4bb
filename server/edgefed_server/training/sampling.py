"""Every choice of devices, as a function of the seed, the round and the devices' names."""

import hashlib
from collections.abc import Collection, Sequence

from edgefed_common.settings import Settings

_LEAST_PANEL = 50


def seed_for(settings: Settings, *purpose: object) -> int:
    """A 32-bit seed, the same on every machine and independent for each purpose."""
    text = repr((settings.seed, *purpose))
    return int.from_bytes(hashlib.blake2s(text.encode(), digest_size=4).digest())


def sample_size(settings: Settings, devices: int) -> int:
    return min(
        devices,
        max(settings.least_devices, round(settings.fraction * devices), settings.quorum or 1),
    )


def quorum(settings: Settings, sampled: int) -> int:
    usual = min(settings.min_clients, (sampled + 1) // 2)
    return max(settings.least_devices, settings.quorum or usual)


def sample(
    settings: Settings, names: Sequence[str], round_number: int, failed: Collection[str] = ()
) -> list[str]:
    """The devices that train in this round. Those that have failed in it are the last choice."""
    draws = {name: _draw(settings, "sample", round_number, name) for name in names}
    if settings.dp_sampling == "poisson":
        return [name for name in names if draws[name] < settings.fraction]
    ranked = sorted(names, key=lambda name: (name in failed, draws[name]))
    return sorted(ranked[: sample_size(settings, len(names))])


def dropouts(settings: Settings, sampled: Sequence[str], round_number: int) -> set[str]:
    """Those that `--dropout` makes fail in this round."""
    return {
        name for name in sampled if _draw(settings, "drop", round_number, name) < settings.dropout
    }


def panel(settings: Settings, names: Sequence[str]) -> list[str]:
    """The devices that evaluate: all of a small fleet, and of a large one as many as train.

    They are the same in every round, so that rounds can be compared.
    """
    size = max(_LEAST_PANEL, sample_size(settings, len(names)))
    return sorted(sorted(names, key=lambda name: _draw(settings, "panel", name))[:size])


def _draw(settings: Settings, *purpose: object) -> float:
    return seed_for(settings, *purpose) / 2**32
