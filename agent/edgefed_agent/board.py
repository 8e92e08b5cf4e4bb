"""What kind of device this is."""

import platform
import re
from contextlib import suppress
from pathlib import Path

from edgefed_agent.meters.sysfs import SYS, read_word

_LONGEST_NAME = 120


def board_name(sys: Path = SYS, cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    """The board's model without its revision, or a PC's processor."""
    with suppress(OSError):
        model = read_word(sys / "firmware/devicetree/base/model")
        return re.sub(r" Rev [\d.]+$", "", model)[:_LONGEST_NAME]
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.MULTILINE):
            return " ".join(match[1].split())[:_LONGEST_NAME]
    return f"{platform.system()} {platform.machine()}"
