"""A real device's meter: CPU time and memory, with energy and temperature where it can tell."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from edgefed_agent.energy import EnergyMeter, power_source
from edgefed_agent.meter import Meter
from edgefed_agent.temperature import Thermometer
from edgefed_common.messages import Usage


@dataclass(frozen=True, kw_only=True)
class _PoweredMeter(Meter):
    energy: EnergyMeter

    def start(self) -> Callable[[], Usage]:
        end_energy, end_usage = self.energy.start(), super().start()

        def usage() -> Usage:
            rest, joules = end_usage(), end_energy()
            estimated = self.energy_estimated and joules is not None
            return msgspec.structs.replace(rest, energy_joules=joules, energy_estimated=estimated)

        return usage


def device_meter(power: str, thermometer: Thermometer) -> Meter:
    if (source := power_source(power)) is None:
        return Meter(temperature_c=thermometer.celsius)
    return _PoweredMeter(
        energy=EnergyMeter(source),
        energy_estimated=source.estimated,
        temperature_c=thermometer.celsius,
    )
