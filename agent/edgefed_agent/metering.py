"""A real device's meter: CPU time and memory, with energy and temperature where it can tell."""

from edgefed_agent.energy import EnergyMeter, power_source
from edgefed_agent.meter import Meter
from edgefed_agent.temperature import Thermometer


def device_meter(power: str, thermometer: Thermometer) -> Meter:
    if (source := power_source(power)) is None:
        return Meter(temperature_c=thermometer.celsius)
    return Meter(
        start_energy=EnergyMeter(source).start,
        energy_estimated=source.estimated,
        temperature_c=thermometer.celsius,
    )
