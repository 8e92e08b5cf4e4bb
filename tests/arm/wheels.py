"""The agent installs on a Pi and a Jetson from wheels alone, is small, and can load on a Nano.

No Debian release that is still served has the Nano's glibc 2.27, so its libraries are checked by
the versions of the symbols that they ask for. A wheel's tag cannot be trusted for that.
"""

import re
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from tests.arm.systems import OLDER_RUNTIME, PIP, platforms, requirements, run, wheel

MOST_PACKAGES, MOST_BYTES = 30, 150e6
NANO = {"GLIBC": (2, 27), "GLIBCXX": (3, 4, 25), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}
"""The newest that Ubuntu 18.04, and so JetPack 4, has."""


def download(folder, python, glibc, *wanted):
    where = ("--dest", folder, "--python-version", python, *platforms("aarch64", glibc))
    run(*PIP, "download", "--only-binary=:all:", *where, *wanted)
    return sorted(folder.glob("*.whl"))


def check_size(system, wheels):
    wheels = [*wheels, wheel()]
    size = sum(item.file_size for path in wheels for item in zipfile.ZipFile(path).infolist())
    print(f"{system}: {len(wheels)} packages, {size / 1e6:.0f} MB")
    assert len(wheels) <= MOST_PACKAGES and size <= MOST_BYTES, [path.name for path in wheels]


def symbols(library):
    """Each one's name, its version if it has one, and whether it is defined elsewhere."""
    for line in run("readelf", "--dyn-syms", "--wide", library).splitlines():
        if found := re.search(
            r" (UND|\d+) (\w+)(?:@+(\w+)_([\d.]+))?", line.partition("DEFAULT")[2]
        ):
            version = found[3] and (found[3], tuple(map(int, found[4].split("."))))
            yield found[2], version, found[1] == "UND"


@cache
def first_in_libstdcxx():
    """When each symbol came. tflite-runtime asks for them with no version."""
    library = run("gcc", "-print-file-name=libstdc++.so.6").strip()
    defined = [
        (name, version) for name, version, needed in symbols(library) if version and not needed
    ]
    return dict(sorted(defined, reverse=True))


def symbol_versions(path, scratch):
    """The newest of each family that any library in the wheel needs."""
    newest = {}
    with zipfile.ZipFile(path) as archive:
        for member in filter(re.compile(r"\.so(\.|$)").search, archive.namelist()):
            for name, version, needed in symbols(archive.extract(member, scratch)):
                family, number = version or first_in_libstdcxx().get(name, (None, ()))
                if needed and family in NANO:
                    newest[family] = max(number, newest.get(family, ()))
    return newest


def check_nano(folder):
    """What install.sh ends with there. Before that, it has tried the plain install."""
    download(folder / "plain", "3.11", 27, *requirements("aarch64"))
    others = (one for one in requirements("aarch64") if one.name != "ai-edge-litert")
    download(folder / "nano", "3.11", 27, *others, *OLDER_RUNTIME[1:])
    wheels = download(folder / "nano", "3.11", 34, "--no-deps", OLDER_RUNTIME[0])
    check_size("Jetson Nano (Python 3.11, glibc 2.27)", wheels)
    for path in wheels:
        needs = symbol_versions(path, folder / "libraries")
        assert all(needs[family] <= NANO[family] for family in needs), (path.name, needs)
        if path.name.startswith("tflite_runtime"):
            assert needs.keys() >= {"GLIBC", "GLIBCXX"}
            texts = (f"{family}_{'.'.join(map(str, needs[family]))}" for family in sorted(needs))
            print(f"Its runtime needs {', '.join(texts)}, and no library needs more than it has")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        check_nano(Path(scratch))
        wheels = download(Path(scratch, "pi"), "3.13", 41, *requirements("aarch64"))
        check_size("Raspberry Pi OS 13 (Python 3.13, glibc 2.41)", wheels)


if __name__ == "__main__":
    main()
