"""The files that only Espressif's tools read, checked as far as can be done without those."""

import csv
import re
import subprocess
from importlib.metadata import version
from itertools import pairwise

import pytest
from click.testing import CliRunner
from idf_component_tools.manager import ManifestManager
from platformio.project.config import ProjectConfig

from edgefed.cli.esp32 import esp32, flash
from edgefed.esp32.settings import MAX_BYTES, MAX_CA_BYTES
from edgefed.esp32.sources import firmware_folder, sources
from edgefed_common.errors import InputError
from edgefed_server.bundling import limits
from edgefed_server.bundling.kernels import KERNELS

FIRMWARE = firmware_folder()
PROJECT = FIRMWARE / "examples" / "project"


def defined(name):
    """The value of a macro in the core's sources."""
    text = "".join(path.read_text() for path in (FIRMWARE / "core").rglob("*.[ch]"))
    expression = re.search(rf"#define {name} (.*?)(/\*|\n)", text)[1]
    expression = re.sub(r"EF_\w+", lambda macro: str(defined(macro[0])), expression)
    return eval(re.sub(r"(\d)u", r"\1", expression))


@pytest.mark.parametrize(
    "name", [name for name in vars(limits) if re.match("MAX_(?!DETECTOR)", name)]
)
def test_the_server_knows_the_firmwares_limits(name):
    macros = {
        "MAX_ARENA_BYTES": "EF_ARENA_BYTES",
        "MAX_BASELINE_BYTES": "EF_BASELINE_BYTES",
        "MAX_RANK": "EF_RANK",
        "MAX_SOFTMAX_LENGTH": name,
    }
    assert getattr(limits, name) == defined(macros.get(name, f"EF_{name}"))


def test_every_setting_that_is_accepted_fits_its_field():
    fields = dict(re.findall(r"(\w+)\[(\d+)\]", (FIRMWARE / "core" / "settings.h").read_text()))
    fields |= {"wifi_ssid": 33, "wifi_password": 65}  # The WiFi driver's, and a NUL.
    assert {name: int(size) - 1 for name, size in fields.items()} == MAX_BYTES
    assert defined("EF_CA_BYTES") - 1 == MAX_CA_BYTES


def test_the_firmware_has_the_packages_version():
    assert defined("EF_FIRMWARE_VERSION") == version("edgefed")
    manager = ManifestManager(FIRMWARE, "edgefed")
    assert manager.validation_errors == []
    assert str(manager.load().version) == version("edgefed")


def test_platformio_has_a_pinned_environment_for_each_chip_and_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("PLATFORMIO_CORE_DIR", str(tmp_path))
    path = str(PROJECT / "platformio.ini")
    assert ProjectConfig.lint(path) == {"errors": [], "warnings": []}
    config = ProjectConfig(path)
    chips = next(option.type.choices for option in flash.params if option.name == "chip")
    assert set(config.envs()) == {
        chip + engine for chip in chips for engine in ("", "-tflite-micro")
    }
    for name in config.envs():
        options = config.items(env=name, as_dict=True)
        assert options["platform"] == "platformio/espressif32@6.13.0"
        assert options["framework"] == ["espidf"]
        assert options["board"].replace("-", "").startswith(name.split("-")[0])
        assert (PROJECT / options["board_build.partitions"]).is_file()
        assert ("board_build.cmake_extra_args" in options) == name.endswith("tflite-micro")


def test_the_partitions_fill_4_mb_without_overlap_and_leave_room_for_updates():
    lines = (PROJECT / "partitions.csv").read_text().splitlines()
    rows = list(csv.reader((line for line in lines if line[0] != "#"), skipinitialspace=True))
    spans = {name: range(int(at, 0), int(at, 0) + int(size, 0)) for name, _, _, at, size in rows}
    for name, kind, *_ in rows:
        assert len(name) < 16
        assert spans[name].start % (0x10000 if kind == "app" else 0x1000) == 0
        assert len(spans[name]) % 0x1000 == 0
    edges = [range(0x9000), *spans.values(), range(4 << 20, 5 << 20)]
    assert all(first.stop <= second.start for first, second in pairwise(edges))
    assert len(spans["ota_0"]) == len(spans["ota_1"]) > 1.4 * 2**20
    assert len(spans["otadata"]) == 0x2000
    assert len(spans["model_0"]) == len(spans["model_1"]) == defined("EF_SLOT_BYTES")
    assert len(spans["baseline"]) == defined("EF_BASELINE_AREA_BYTES")
    glue = (FIRMWARE / "idf" / "storage.c").read_text()
    assert all(
        f'"{name}"' in glue for name in ("model_0", "model_1", "baseline", "settings", "edgefed")
    )


def test_the_component_manifest_is_valid_and_pins_both_libraries():
    manager = ManifestManager(FIRMWARE / "tflite_micro_engine", "tflite_micro_engine")
    assert manager.validation_errors == []
    pins = {each.name: each.version_spec for each in manager.load().raw_requirements}
    assert pins["espressif/esp-tflite-micro"] == "==1.3.8"
    assert pins["espressif/esp-nn"] == "==1.1.2"


def test_the_adapter_has_every_operator_that_gets_a_bundle():
    source = (FIRMWARE / "tflite_micro_engine" / "adapter.cc").read_text()
    added = {name.upper() for name in re.findall(r"Add(\w+)\(\);", source)}
    assert added == {kind.replace("_", "") for kind in KERNELS}
    assert f"MicroMutableOpResolver<{len(KERNELS)}>" in source


@pytest.mark.programs("git")
def test_a_build_gets_every_source_file():
    listed = subprocess.run(["git", "ls-files"], cwd=FIRMWARE, capture_output=True, text=True)
    missing = set(listed.stdout.split()) - set(map(str, sources()))
    assert missing <= {".clang-format", ".gitignore"}


@pytest.mark.parametrize("example", ["sensor", "serial"])
def test_a_new_project_has_every_header_of_ours_that_it_includes(tmp_path, example):
    ran = CliRunner().invoke(esp32, ["new", str(tmp_path / "pump"), "--example", example])
    assert ran.exit_code == 0, ran.output
    project, component = tmp_path / "pump", tmp_path / "pump" / "components" / "edgefed"
    ours = {path.name for path in FIRMWARE.rglob("*.h")}
    for source in project.rglob("*.[ch]"):
        for name in re.findall(r'#include "(.+)"', source.read_text()):
            folders = (source.parent, component, component / "include")
            assert name.split("/")[-1] not in ours or any((f / name).is_file() for f in folders)
    assert "edgefed_start(" in (project / "main" / "main.c").read_text()
    for chip in ("esp32", "esp32s3"):
        assert "FREQ_MHZ_240=y" in (project / f"sdkconfig.defaults.{chip}").read_text()


def test_a_new_project_overwrites_nothing(tmp_path):
    (tmp_path / ".git").mkdir()
    assert CliRunner().invoke(esp32, ["new", str(tmp_path)]).exit_code == 0
    (tmp_path / "main" / "main.c").write_text("mine")
    assert isinstance(CliRunner().invoke(esp32, ["new", str(tmp_path)]).exception, InputError)
    assert (tmp_path / "main" / "main.c").read_text() == "mine"


def test_the_component_leaves_nvs_wifi_and_the_event_loop_to_the_application():
    glue = "".join(path.read_text() for path in (FIRMWARE / "idf").iterdir())
    called = set(re.findall(r"\b((?:nvs_flash|esp_wifi|esp_event|esp_log)\w+)\(", glue))
    assert called == {"nvs_flash_init_partition", "esp_event_handler_register"}


@pytest.mark.programs("g++")
def test_the_components_header_is_sound_in_cpp():
    line = ["g++", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-xc++", "-I.", "-Iinclude", "-"]
    subprocess.run(line, cwd=FIRMWARE, input=b'#include "edgefed.h"', check=True)
