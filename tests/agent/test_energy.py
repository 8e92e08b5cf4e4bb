import itertools
import threading
import time
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed.local.fleet import wait_until
from edgefed_agent.meters import EnergyMeter, PowerSource, device_meter, power_source, rapl, sources
from edgefed_agent.meters.energy import integral
from edgefed_agent.meters.temperature import Thermometer
from edgefed_common.errors import InputError
from tests.agent.samples import write_files

RAPL_RANGE_UJ = 262_143_328_850


def hwmon(sys, number, *rails):
    files = {"name": "ina3221", "in7_label": "sum of shunt voltages", "in7_input": 4000}
    for n, (label, millivolts, milliamperes) in enumerate(rails, 1):
        files |= {f"in{n}_input": millivolts, f"curr{n}_input": milliamperes}
        files |= {f"in{n}_label": label} if label else {}
    return write_files(sys / f"class/hwmon/hwmon{number}", **files)


def iio(sys, number, *rails):
    files = {"name": "ina3221x"}
    for n, (label, milliwatts) in enumerate(rails):
        files |= {f"rail_name_{n}": label, f"in_power{n}_input": milliwatts}
    write_files(sys / f"bus/iio/devices/iio:device{number}", **files)


def zone(sys, place, name, energy_uj):
    folder = sys / "class/powercap" / place
    return write_files(folder, name=name, energy_uj=energy_uj, max_energy_range_uj=RAPL_RANGE_UJ)


def watts(sys, setting="auto"):
    return power_source(setting, sys).begin()()


def test_an_orin_nano_gives_its_input_rail_and_not_the_rails_inside_it(tmp_path):
    write_files(tmp_path / "class/hwmon/hwmon0", name="pwmfan")
    hwmon(tmp_path, 1, ("VDD_IN", 5080, 1000), ("VDD_CPU_GPU_CV", 5072, 120), ("VDD_SOC", 5072, 9))
    assert watts(tmp_path) == pytest.approx(5.08)


def test_an_agx_orin_sums_its_rails_and_counts_the_memory_once(tmp_path):
    hwmon(
        tmp_path,
        1,
        ("VDD_GPU_SOC", 20_000, 200),
        ("VDD_CPU_CV", 20_000, 50),
        ("VIN_SYS_5V0", 5000, 600),
    )
    hwmon(tmp_path, 2, ("NC", 100, 100), ("VDDQ_VDD2_1V8AO", 5000, 100), ("NC", 100, 100))
    assert watts(tmp_path) == pytest.approx(4 + 1 + 3)


def test_a_jetson_nano_is_read_through_iio(tmp_path):
    iio(tmp_path, 0, ("POM_5V_IN", 3120), ("POM_5V_GPU", 40), ("POM_5V_CPU", 900))
    assert watts(tmp_path) == pytest.approx(3.12)


def test_a_tx2_finds_its_input_rail_on_the_second_chip(tmp_path):
    iio(tmp_path, 0, ("VDD_SYS_GPU", 150), ("VDD_SYS_SOC", 600), ("VDD_4V0_WIFI", 10))
    iio(tmp_path, 1, ("VDD_IN", 2800), ("VDD_SYS_CPU", 300), ("VDD_SYS_DDR", 700))
    assert watts(tmp_path) == pytest.approx(2.8)


def test_a_board_with_no_sensor_or_only_an_add_on_has_no_source(tmp_path):
    assert power_source("auto", tmp_path) is None
    hwmon(tmp_path, 0, (None, 12_000, 3000))
    assert power_source("auto", tmp_path) is None


def test_rapl_counts_packages_and_memory_once_and_across_a_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr(rapl, "time", SimpleNamespace(perf_counter=itertools.count(0, 2).__next__))
    before_and_after = {
        ("intel-rapl:0", "package-0"): (RAPL_RANGE_UJ - 4_000_000, 6_000_000),
        ("intel-rapl:0:0", "core"): (0, 7_000_000),
        ("intel-rapl:0:1", "dram"): (1_000_000, 3_000_000),
        ("intel-rapl:1", "psys"): (0, 90_000_000),
        ("intel-rapl-mmio:0", "package-0"): (0, 10_000_000),
    }
    for names, (before, _) in before_and_after.items():
        zone(tmp_path, *names, before)
    reading = power_source("auto", tmp_path).begin()
    for names, (_, after) in before_and_after.items():
        zone(tmp_path, *names, after)
    assert reading() == pytest.approx((10 + 2) / 2)
    assert reading() == 0


def test_an_unreadable_counter_gives_no_figure_and_one_warning(tmp_path, caplog):
    (zone(tmp_path, "intel-rapl:0", "package-0", 0) / "energy_uj").unlink()
    meter = EnergyMeter(power_source("auto", tmp_path))
    assert [meter.start()() for _ in range(3)] == [None] * 3
    assert caplog.text.count("no power reading from RAPL") == 1


def test_a_sensor_whose_names_cannot_be_read_does_not_stop_the_agent(tmp_path, caplog):
    (write_files(tmp_path / "bus/iio/devices/iio:device0", name="ina3221x") / "rail_name_0").mkdir()
    assert EnergyMeter(power_source("auto", tmp_path)).start()() is None
    assert "no power reading from the board's sensor" in caplog.text


@pytest.mark.parametrize("output", ["4.25", " 4.25 W\\n", "4.25W\\r\\n", "4.25e0"])
def test_a_command_may_print_its_watts_with_or_without_the_unit(tmp_path, output):
    assert watts(tmp_path, f"command:printf '{output}' | cat") == 4.25


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo 4250 mW", "printed '4250 mW'"),
        ("echo 4,25", "printed '4,25'"),
        ("echo nan", "printed 'nan'"),
        ("echo -3", "printed '-3'"),
        ("true", "printed ''"),
        ("echo no plug >&2; exit 3", "status 3: no plug"),
    ],
)
def test_a_command_that_gives_no_watts_leaves_the_figure_empty(command, cause, caplog):
    assert EnergyMeter(power_source(f"command:{command}")).start()() is None
    assert cause in caplog.text


def test_a_command_that_hangs_is_ended_with_its_whole_pipeline(monkeypatch, caplog):
    monkeypatch.setattr(sources, "COMMAND_TIMEOUT_S", 0.3)
    assert EnergyMeter(power_source("command:sleep 987.6 | cat")).start()() is None
    assert "took more than 0.3 s" in caplog.text
    lines = lambda: [p.info["cmdline"] for p in psutil.process_iter(["cmdline"])]  # noqa: E731
    wait_until(lambda: ["sleep", "987.6"] not in lines(), "the pipeline to end", 30)


def test_stated_watts_are_labelled_an_estimate_and_no_source_is_empty(tmp_path):
    before = time.perf_counter()
    end = device_meter("4.5", Thermometer(tmp_path)).start()
    time.sleep(0.02)
    usage = end()
    assert usage.energy_estimated
    assert 4.5 * usage.seconds <= usage.energy_joules <= 4.5 * (time.perf_counter() - before)
    assert not device_meter("command:echo 3", Thermometer(tmp_path)).start()().energy_estimated
    assert device_meter("none", Thermometer(tmp_path)).start()().energy_joules is None


@pytest.mark.parametrize("setting", ["", "0", "-1", "inf", "4,5", "command:", "rapl"])
def test_a_wrong_power_setting_lists_the_right_ones(setting):
    with pytest.raises(InputError, match="give auto, none, watts"):
        power_source(setting)


def test_each_reading_stands_for_the_time_before_it():
    assert integral([(11, 2.0), (14, 5.0), (14.5, 4.0)], 10, 15) == 1 * 2 + 3 * 5 + 1 * 4
    assert integral([], 10, 15) is None


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.floats(0, 12), min_size=1, max_size=20))
def test_steady_power_gives_the_same_energy_however_it_is_sampled(moments):
    assert integral([(moment, 3.0) for moment in sorted(moments)], 0, 10) == pytest.approx(30)


def test_the_source_is_read_during_work_only_even_if_work_is_abandoned():
    readers = []

    def read():
        readers.append(threading.current_thread())
        return 2.0

    meter = EnergyMeter(PowerSource("a probe", lambda: read, 0.001))
    meter.start()
    abandoned = wait_until(lambda: readers and readers[0], "a reading")
    assert meter.start()() > 0
    abandoned.join(30)
    assert not any(t.is_alive() for t in readers if t is not threading.current_thread())
