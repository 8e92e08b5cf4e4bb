"""The firmware's sources, and programs built from them with `make` into the cache."""

import fcntl
import hashlib
import logging
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from edgefed_common.errors import EdgefedError
from edgefed_common.files import cache_folder

log = logging.getLogger(__name__)

# Named one by one, to leave out what building in that folder puts there.
_FOLDERS = ("core", "examples", "host", "idf", "include", "runner", "test", "tflite_micro_engine")
_FILES = ("CMakeLists.txt", "Makefile", "idf_component.yml")


def firmware_folder() -> Path:
    """Inside the package when installed from a wheel, and at the root of a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "firmware_esp32"
    return installed if installed.is_dir() else package.parent.parent / "firmware_esp32"


def build_folder() -> Path:
    """A folder in the cache that belongs to these very sources."""
    digest = hashlib.sha256()
    for name, content in sources().items():
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    folder = cache_folder().resolve() / "firmware" / digest.hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_files(destination: Path, files: Mapping[Path, bytes]) -> None:
    """Files that are there already keep their dates, so that nothing is built twice."""
    for name, content in files.items():
        copy = destination / name
        if not (copy.is_file() and copy.read_bytes() == content):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)


def build_program(target: str, debian_packages: str) -> Path:
    """Make one of the Makefile's files, on a copy of the sources: an install may be read-only."""
    fix = f"on Debian or Ubuntu, run: sudo apt install make {debian_packages}"
    if not shutil.which("make"):
        raise EdgefedError(f"building {target} needs make and a C compiler; {fix}")
    folder = build_folder()
    program = folder / "build" / target
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not program.exists():
            log.info("Building %s from the firmware's sources.", target)
        write_files(folder, sources())
        made = subprocess.run(
            ["make", "-s", f"build/{target}"], cwd=folder, capture_output=True, text=True
        )
    if made.returncode:
        raise EdgefedError(f"could not build {target}:\n{made.stderr[-2000:]}\n{fix}")
    return program


def sources() -> dict[Path, bytes]:
    folder = firmware_folder()
    paths = [path for name in _FOLDERS for path in (folder / name).rglob("*") if path.is_file()]
    paths += [folder / name for name in _FILES]
    return {path.relative_to(folder): path.read_bytes() for path in sorted(paths)}
