"""The firmware's sources, and programs built from them with `make` into the cache."""

import fcntl
import hashlib
import logging
import shutil
import subprocess
from pathlib import Path

from edgefed_common.errors import EdgefedError
from edgefed_common.files import cache_folder

_log = logging.getLogger(__name__)

_SOURCE_FOLDERS = ("core", "host", "main", "runner", "test")
_SOURCE_FILES = (
    "CMakeLists.txt",
    "Makefile",
    "partitions.csv",
    "platformio.ini",
    "sdkconfig.defaults",
)


def firmware_folder() -> Path:
    """Inside the package when installed from a wheel, and at the root of a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "firmware_esp32"
    return installed if installed.is_dir() else package.parent.parent / "firmware_esp32"


def source_files(folder: Path) -> list[Path]:
    """Without what building in that folder has left there."""
    nested = (path for name in _SOURCE_FOLDERS for path in (folder / name).rglob("*"))
    return sorted(
        path for path in (*nested, *(folder / n for n in _SOURCE_FILES)) if path.is_file()
    )


def build_program(target: str, debian_packages: str) -> Path:
    """Make one of the Makefile's programs, unless these very sources have been built before."""
    folder = firmware_folder()
    digest = hashlib.sha256()
    for path in source_files(folder):
        digest.update(f"{path.relative_to(folder)}\0".encode() + path.read_bytes())
    build = cache_folder().resolve() / "firmware" / digest.hexdigest()[:16]
    build.mkdir(parents=True, exist_ok=True)
    with (build / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (build / "build" / target).exists():
            _make(folder, build, target, debian_packages)
    return build / "build" / target


def copy_sources(folder: Path, destination: Path) -> None:
    for path in source_files(folder):
        copy = destination / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)


def _make(folder: Path, build: Path, target: str, debian_packages: str) -> None:
    fix = f"on Debian or Ubuntu, run: sudo apt install make {debian_packages}"
    if not shutil.which("make"):
        raise EdgefedError(f"building {target} needs make and a C compiler; {fix}")
    _log.info("building %s from the firmware's sources", target)
    # Make cannot take a path with a space in it, so it works on a copy, with relative paths.
    copy_sources(folder, build)
    made = subprocess.run(
        ["make", "-s", f"build/{target}"], cwd=build, capture_output=True, text=True
    )
    if made.returncode:
        raise EdgefedError(f"could not build {target}:\n{made.stderr[-2000:]}\n{fix}")
