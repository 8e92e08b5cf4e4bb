"""A PlatformIO project: one of the examples, with the component beside it."""

from pathlib import Path

from edgefed.esp32.sources import sources
from edgefed_common.errors import InputError

_COMPONENT = (
    "CMakeLists.txt",
    "idf_component.yml",
    "core",
    "idf",
    "include",
    "tflite_micro_engine",
)


def project_files(example: str) -> dict[Path, bytes]:
    files = {}
    for path, content in sources().items():
        if path.parts[0] in _COMPONENT:
            files[Path("components", "edgefed", path)] = content
        elif path.is_relative_to("examples/project"):
            files[path.relative_to("examples/project")] = content
        elif path.parent == Path("examples", example):
            files[Path("main", path.name)] = content
    return files


def check_free(folder: Path) -> None:
    """A new repository's `.git` is not in the way."""
    if folder.exists() and any(path.name != ".git" for path in folder.iterdir()):
        raise InputError(
            f"{folder} is not empty; give a new folder, so that no code is overwritten"
        )
