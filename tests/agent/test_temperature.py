import threading

import pytest

from edgefed_agent import main
from edgefed_agent.board import board_name
from edgefed_agent.meters.temperature import Thermometer
from edgefed_common import messages
from edgefed_common.engine import Instructions
from edgefed_common.errors import EdgefedError
from tests.agent.samples import write_files

BOARDS = {
    "Pi": ({"cpu-thermal": 61_300}, 61.3),
    "Nano": (
        {"AO-therm": 55_000, "CPU-therm": 47_500, "GPU-therm": 48_000, "PMIC-Die": 100_000},
        48,
    ),
    "Orin": ({"cpu-thermal": 52_000, "gpu-thermal": "", "soc0-thermal": 51_000}, 52),
    "Orin with its GPU off": ({"GPU-therm": -256_000}, None),
    "PC": ({"acpitz": 27_800, "iwlwifi_1": 90_000, "x86_pkg_temp": 44_000}, 44),
    "virtual machine": ({}, None),
}


def thermometer(sys, zones):
    for number, (kind, value) in enumerate(zones.items()):
        write_files(sys / f"class/thermal/thermal_zone{number}", type=kind, temp=value)
    return Thermometer(sys)


@pytest.mark.parametrize("board", BOARDS)
def test_the_temperature_is_the_hottest_working_zone_of_the_processor(tmp_path, board):
    zones, expected = BOARDS[board]
    assert thermometer(tmp_path, zones).celsius() == expected


def test_a_device_objects_only_while_it_is_above_its_ceiling(tmp_path):
    pi = thermometer(tmp_path, {"cpu-thermal": 80_100})
    assert "80.1 °C" in pi.objection(80)
    write_files(tmp_path / "class/thermal/thermal_zone0", temp=80_000)
    assert pi.objection(80) is None
    assert Thermometer(tmp_path / "nothing").objection(0) is None


def test_a_hot_agent_sits_the_round_out_and_still_answers_a_survey(agent, state, monkeypatch):
    hot = thermometer(state.folder.parent / "sys", {"cpu-thermal": 71_000})
    monkeypatch.setattr(main, "Thermometer", lambda: hot)
    agent("configure", "--max-temperature", 70)
    device = main.make_device(state, state.joined(), threading.Event())
    header = {"version": messages.VERSION, "session": "one"}
    assert device.answer(messages.SurveyRequest(**header)).name == "pi-1"
    model = {"schema": "", "plan": "", "keras": "", "weights": {}}
    with pytest.raises(EdgefedError, match=r"71\.0 °C, above its ceiling of 70"):
        device.answer(
            messages.TrainRequest(**header, **model, instructions=Instructions(1, 0.1, 0))
        )
    assert device.meter.start()().temperature_c == 71


def test_revisions_of_one_board_are_one_device_type(tmp_path):
    cpuinfo = (
        write_files(tmp_path, cpuinfo="processor\t: 0\nmodel name\t: Intel(R)  N100") / "cpuinfo"
    )
    assert board_name(tmp_path, cpuinfo) == "Intel(R) N100"
    tree = write_files(tmp_path / "firmware/devicetree/base")
    (tree / "model").write_bytes(b"Raspberry Pi 4 Model B Rev 1.4\0")
    assert board_name(tmp_path, cpuinfo) == "Raspberry Pi 4 Model B"
