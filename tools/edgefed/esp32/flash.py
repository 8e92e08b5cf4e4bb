"""Building the firmware with PlatformIO, and writing it to a board with esptool."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from edgefed.esp32.partitions import read_partitions
from edgefed.esp32.project import project_files
from edgefed.esp32.provision import NAMESPACE
from edgefed.esp32.sources import build_folder, write_files
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import may_download
from edgefed_common.wording import quoted

_BOOTLOADER_OFFSETS = {"esp32": 0x1000, "esp32s3": 0, "esp32c3": 0}
_PARTITION_TABLE_OFFSET = 0x8000


def flash_board(
    chip: str,
    engine: str,
    settings_image: Path,
    sensor: Path | None,
    port: str | None,
    project: Path | None = None,
) -> None:
    """The model slots are left alone, so a board that is flashed again keeps its model."""
    if sensor and project:
        raise InputError("--sensor is for the serial firmware; a project has its sensor in main/")
    partitions = read_partitions(project)
    if lacking := [name for name in ("otadata", "settings", "ota_0") if name not in partitions]:
        raise InputError(
            f"the project's partitions.csv lacks {quoted(lacking)}; upload it with PlatformIO, and "
            "write the settings image with esptool"
        )
    _check_image(settings_image, partitions["settings"].size_bytes)
    if not all(map(importlib.util.find_spec, ("esptool", "platformio"))):
        raise EdgefedError(
            "flashing needs PlatformIO and esptool; in a clone of edgefed, run: "
            "pip install '.[esp32]'"
        )
    environment = chip if engine == "int8" else f"{chip}-{engine}"
    built = _build(environment, project or _serial_project(sensor))
    # Erased, this tells the bootloader to start ota_0.
    (built / "otadata.bin").write_bytes(b"\xff" * partitions["otadata"].size_bytes)
    images = {
        _BOOTLOADER_OFFSETS[chip]: built / "bootloader.bin",
        _PARTITION_TABLE_OFFSET: built / "partitions.bin",
        partitions["otadata"].offset: built / "otadata.bin",
        partitions["settings"].offset: settings_image.resolve(),
        partitions["ota_0"].offset: built / "firmware.bin",
    }
    pairs = [word for offset, path in images.items() for word in (hex(offset), str(path))]
    target = ["--chip", chip, *(["--port", port] if port else [])]
    if _run_tool("esptool", *target, "write-flash", *pairs):
        raise EdgefedError(
            "esptool could not write to the board; check the cable, --port and --chip, and that "
            "you may use the port (on Linux, the group `dialout`)"
        )


def _check_image(path: Path, room_bytes: int) -> None:
    size_bytes = read_partitions()["settings"].size_bytes
    if room_bytes != size_bytes:
        raise InputError(f"the partition `settings` must have the size {size_bytes:#x}")
    fits = path.is_file() and path.stat().st_size == size_bytes
    if not (fits and NAMESPACE.encode() in path.read_bytes()):
        raise InputError(f"{path} holds no settings; write them with `edgefed esp32 provision`")


def _serial_project(sensor: Path | None) -> Path:
    project, files = build_folder() / "platformio", project_files("serial")
    if sensor:
        files[Path("main", "sensor.c")] = sensor.read_bytes()
    write_files(project, files)
    return project


def _build(environment: str, project: Path) -> Path:
    if not may_download():
        raise EdgefedError("PlatformIO downloads Espressif's tools, and EDGEFED_OFFLINE forbids it")
    if _run_tool("platformio", "run", "--project-dir", str(project), "--environment", environment):
        raise EdgefedError("PlatformIO could not build the firmware; its messages above say why")
    return project / ".pio" / "build" / environment


def _run_tool(module: str, *arguments: str) -> int:
    quiet = {"PLATFORMIO_SETTING_ENABLE_TELEMETRY": "no"}
    line = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.run(line, env=quiet | os.environ, stdout=sys.stderr).returncode
