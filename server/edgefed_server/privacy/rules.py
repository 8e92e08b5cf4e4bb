"""The settings that privacy needs, and those that would break its guarantee."""

from edgefed_common.errors import InputError
from edgefed_common.settings import Settings


def protects_statistics(settings: Settings) -> bool:
    """Whether scaling, int8 ranges and scores come from public data and not from the devices."""
    return settings.private and settings.public_data is not None


def check_privacy(settings: Settings, simulated: bool) -> None:
    if not settings.private:
        for name in ("public_data", "dp_clip", "dp_max_clip"):
            if getattr(settings, name) is not None:
                raise InputError(f"{name} is for private training; add --dp-epsilon or --dp-noise")
        if settings.dp_sampling != "none":
            raise InputError("dp_sampling is for private training; add --dp-epsilon or --dp-noise")
        return
    if settings.strategy in ("qfedavg", "median", "trimmed-mean"):
        raise InputError(
            f"{settings.strategy} cannot be private: it needs each device's own update, and the "
            "noise protects only their plain sum; choose another strategy"
        )
    if settings.public_data is None and not settings.allow_unprotected_statistics:
        raise InputError(
            "feature scaling, int8 ranges and scores come from the devices' data, and the noise "
            "does not protect them; give --public-data FILE to take them from there, or accept "
            "that with --allow-unprotected-statistics"
        )
    if settings.dp_sampling != "none" and not simulated:
        raise InputError(
            f"dp_sampling={settings.dp_sampling} holds only in a simulation: a real fleet samples "
            "whoever is online, which is neither random nor secret; remove it"
        )
    if settings.dp_sampling != "none" and settings.quorum:
        raise InputError("a quorum changes who is sampled, so it cannot go with dp_sampling")
