"""What work costs a device: CPU time and memory, with energy and temperature where it can tell."""

from pathlib import Path

from edgefed_agent.meters.energy import EnergyMeter
from edgefed_agent.meters.ina3221 import find_ina3221
from edgefed_agent.meters.meter import Meter
from edgefed_agent.meters.rapl import find_rapl
from edgefed_agent.meters.sources import PowerSource, from_command, parse_watts, stated, unreadable
from edgefed_agent.meters.sysfs import SYS
from edgefed_agent.meters.temperature import Thermometer
from edgefed_common.errors import InputError

__all__ = ["EnergyMeter", "Meter", "PowerSource", "Thermometer", "device_meter", "power_source"]


def power_source(setting: str, sys: Path = SYS) -> PowerSource | None:
    """`auto` (the board's sensor), `none`, a wattage, or `command:` and a shell command."""
    if setting == "none":
        return None
    if setting == "auto":
        try:
            return find_ina3221(sys) or find_rapl(sys)
        except OSError as error:  # JetPack 4 hides even the rails' names from other users.
            return unreadable(error)
    if (command := setting.removeprefix("command:")) != setting and command.strip():
        return from_command(command)
    try:
        return stated(parse_watts(setting))
    except ValueError:
        raise InputError(
            f"--power cannot be {setting!r}: give auto, none, watts such as 4.5, "
            "or 'command:' and a command that prints watts"
        ) from None


def device_meter(power: str, thermometer: Thermometer) -> Meter:
    if (source := power_source(power)) is None:
        return Meter(temperature_c=thermometer.celsius)
    return Meter(
        start_energy=EnergyMeter(source).start,
        energy_estimated=source.estimated,
        temperature_c=thermometer.celsius,
    )
