"""The firmware and the server of release 0.1.0, taken from git, each beside today's other half."""

import json
import subprocess

import pytest
from msgspec.structs import replace

from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import settings_from_state
from edgefed.local.fleet import LocalFleet, wait_until
from edgefed_server.records import ExportedModel
from edgefed_server.registry.registry import Registry
from tests.firmware.bundles import SCHEMA, assert_answers_as, mixed_schema
from tests.firmware.model_builder import classifier
from tests.firmware.programs import built
from tests.firmware.series import model_for, of_anomalies, of_quantity, windowed
from tests.publishing.models import finished_run, get, model

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("firmware-releases")]

MARKED = replace(SCHEMA, markers=((-999.0,), ()))


@pytest.fixture(scope="module")
def released_device(released_source):
    built("host_device")  # It skips without the programs that a build needs.
    folder = released_source / "firmware_esp32"
    subprocess.run(["make", "-s", "-C", folder, "build/host_device"], check=True)
    return folder / "build" / "host_device"


class ReleasedServer(LocalFleet):
    def __init__(self, folder, source):
        super().__init__(folder)
        paths = (f"{source}/{part}" for part in ("agent", "common", "models", "server", "tools"))
        self.prefix = ["env", f"PYTHONPATH={':'.join(paths)}"]

    def command_line(self, *arguments):
        return [*self.prefix, *super().command_line(*arguments)]


def pets(schema, weights) -> ExportedModel:
    return model(schema=schema, files=dict.fromkeys(model().files, classifier(weights)))


def device(fleet, name, program):
    settings = settings_from_state(fleet.state, "pets", poll_s=0.05)
    return HostDevice(settings, fleet.folder, name, program)


def test_released_firmware_goes_on_updating_and_takes_the_markers_once_upgraded(
    released_device, tmp_path
):
    with LocalFleet(tmp_path) as fleet:
        registry = Registry(fleet.state.models_folder, fleet.state.signing_key)
        with device(fleet, "shed", released_device) as old:
            for number, schema, weights in (
                (1, SCHEMA, [[1, 0], [0, 1]]),
                (2, MARKED, [[0, 1], [1, 0]]),
            ):
                registry.publish("pets", pets(schema, weights))
                old.wait_for_version(number)
                assert_answers_as(old, number)
            categorical = pets(mixed_schema(), [[1, 1, 0], [0, 0, 1]])
            registry.publish("pets", categorical, new_schema=True)
            wait_until(lambda: "404" in old.status().poll, "a poll that finds no bundle")
            assert_answers_as(old, 2)
            registry.rollback("pets")
            old.wait_for_version(4)
            assert (old.ask("-999,18")["label"], old.status().refusal) == ("cat", "")

        fleet.kill_server()
        with device(fleet, "shed", built("host_device.sanitized")) as upgraded:
            assert_answers_as(upgraded, 4)
            fleet.start_server()
            wait_until(lambda: upgraded.ask("-999,18")["label"] == "dog", "the markers")
            assert_answers_as(upgraded, 4)
        fleet.kill_server()
        with device(fleet, "shed", built("host_device.sanitized")) as restarted:
            assert restarted.ask("-999,18")["label"] == "dog"


def test_released_firmware_keeps_its_model_past_those_that_it_would_feed_wrongly(
    released_device, tmp_path
):
    with LocalFleet(tmp_path) as fleet:
        registry = Registry(fleet.state.models_folder, fleet.state.signing_key)
        registry.publish("pets", pets(SCHEMA, [[1, 0], [0, 1]]))
        with device(fleet, "shed", released_device) as old:
            old.wait_for_version(1)
        for schema in (windowed(SCHEMA), of_quantity(SCHEMA), of_anomalies(SCHEMA)):
            files = dict.fromkeys(model().files, model_for(schema))
            exported = replace(model(files=files), schema=schema)
            newest = registry.publish("pets", exported, new_schema=True)
            with device(fleet, "barn", built("host_device.sanitized")) as upgraded:
                upgraded.wait_for_version(newest.version)
            with device(fleet, "shed", released_device) as old:  # It polls before it answers.
                assert "404" in old.status().poll
                assert_answers_as(old, 1)
        with device(fleet, "shed", released_device) as old:
            registry.publish("pets", pets(SCHEMA, [[1, 0], [0, 1]]), new_schema=True)
            old.wait_for_version(5)
            assert_answers_as(old, 5)


def test_new_firmware_follows_a_released_server_and_its_versions_on_a_new_one(
    released_source, tmp_path
):
    fleet = ReleasedServer(tmp_path, released_source)
    plain, marked = (finished_run(tmp_path / f"{n}", 1, s) for n, s in enumerate((SCHEMA, MARKED)))
    refused = fleet.run("publish", marked, "--name", "pets")
    assert (refused.returncode, "upgrade" in refused.stderr) == (2, True)
    assert fleet.run("publish", plain, "--name", "pets").returncode == 0
    with fleet:
        with device(fleet, "first", built("host_device.sanitized")) as first:
            first.wait_for_version(1)
        fleet.kill_server()
        released, fleet.prefix = fleet.prefix, []
        fleet.start_server()
        with device(fleet, "second", built("host_device.sanitized")) as second:
            second.wait_for_version(1)
        assert json.loads(get(f"{fleet.state.config.model_url}/v1/models/pets/1")[1])[
            "bundles"
        ] == [1]
        assert "0.1.0" in fleet.run("publish", marked, "--name", "pets").stdout
    fleet.prefix = released
    assert "upgrade" in fleet.run("rollback", "pets", "--to", 2).stderr
