"""A device that cannot hold a plan says so in time, and an agent stays small."""

import subprocess
import sys

import psutil
import pytest

from edgefed_agent.memory import room_mb


@pytest.mark.parametrize(
    ("groups", "files", "expected_mb"),
    [
        (
            "0::/system.slice/edgefed-agent.service",
            {"system.slice/edgefed-agent.service/memory.max": "28500000"},
            28.5,
        ),
        ("0::/slice/agent", {"slice/agent/memory.max": "max", "slice/memory.max": "9000000"}, 9),
        ("5:cpu:/other\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "7000000"}, 7),
    ],
    ids=["its service's", "that of a group above", "a container's, in version 1"],
)
def test_the_room_is_the_lowest_limit(tmp_path, groups, files, expected_mb):
    (tmp_path / "cgroup").write_text(groups + "\n")
    for name, text in files.items():
        path = tmp_path / "fs/cgroup" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert room_mb(tmp_path, tmp_path / "cgroup") == expected_mb


def test_without_a_limit_the_room_is_what_the_machine_has_free(tmp_path):
    assert 30 < room_mb(tmp_path, tmp_path / "none") < psutil.virtual_memory().total / 1e6


def test_a_running_agent_loads_no_library_that_it_can_do_without():
    script = (
        "import sys, pathlib; from edgefed_agent.footprint import load_sparingly; load_sparingly();"
        "import edgefed_agent.main, edgefed_common.litert.runtime as runtime;"
        "print(runtime.PACKAGE, *sys.modules, pathlib.Path('/proc/self/maps').read_text())"
    )
    package, *loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert package == "ai-edge-litert"
    assert not {"aiohttp", "cryptography", "flwr", "importlib.metadata"} & set(loaded)
    assert not [name for name in loaded if name.endswith("libLiteRt.so")]
