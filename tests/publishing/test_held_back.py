"""A model that was held back is a problem everywhere, until something settles it."""

import json

import pytest

from edgefed.local.fleet import LocalFleet
from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from edgefed_server.daemon.history import History, RunEntry
from edgefed_server.daemon.jobs import Job
from edgefed_server.daemon.overview import Overview
from edgefed_server.registry.registry import Registry
from edgefed_server.registry.versions import HeldBack, now
from edgefed_server.status import RunStatus
from tests.fleet.test_commands import in_process
from tests.publishing.models import get, model


def refusal(reason="it learnt nothing", **changes):
    return HeldBack(reason, 3, now(), **changes)


@pytest.fixture
def problems(state, polls):
    return lambda: Overview(state, History(state.store), polls).status().problems


@pytest.mark.slow
def test_a_running_server_reports_it_with_or_without_a_version_until_one_is_published(tmp_path):
    with LocalFleet(tmp_path) as fleet:
        state, config = fleet.state, fleet.state.config
        registry = Registry(state.models_folder, state.signing_key)
        for provided in (404, 200):
            registry.hold_back("pets", refusal())
            status = in_process(state.path, "status", "--json")
            (problem,) = json.loads(status.stdout)["problems"]
            assert status.exit_code == 1
            assert "pets" in problem and "it learnt nothing" in problem
            metrics = get(f"{config.admin_url}/metrics")[1].splitlines()
            assert {"edgefed_problems 1.0", 'edgefed_model_held_back{model="pets"} 1.0'} < {
                *metrics
            }
            assert get(config.admin_url)[1].count("it learnt nothing") >= 2
            assert "it learnt nothing" in in_process(state.path, "models").stdout
            assert get(f"{config.model_url}/v1/models/pets/latest")[0] == provided
            assert get(f"{config.admin_url}/health")[0] == 200

            registry.publish_over("pets", model(), registry.live("pets"))
            assert in_process(state.path, "status").exit_code == 0


@pytest.mark.parametrize("versions", [0, 1])
def test_dismiss_settles_it_and_publishes_nothing(state, registry, problems, versions):
    for _ in range(versions):
        registry.publish("pets", model())
    registry.hold_back("pets", refusal())
    (listed,) = json.loads(in_process(state.path, "models", "--json").stdout)
    assert (listed["live"], len(listed["versions"])) == (versions or None, versions)
    assert in_process(state.path, "dismiss", "pets").exit_code == 0
    assert problems() == []
    assert [len(listed.versions) for listed in registry.listing()] == [1] * versions
    with pytest.raises(InputError, match="'pest'"):
        in_process(state.path, "dismiss", "pest")


def test_a_first_refusal_comes_back_from_a_backup(state, registry, tmp_path):
    registry.hold_back("pets", refusal())
    in_process(state.path, "backup", tmp_path / "backup.zip")
    in_process(tmp_path / "new", "restore", tmp_path / "backup.zip")
    assert "it learnt nothing" in in_process(tmp_path / "new", "models").stdout


def test_one_held_back_on_the_way_counts_only_once_its_run_has_ended(state, registry, problems):
    run = RunStatus(id=1, state="running", folder="run", name="pets", submitted=1, started=1)
    entry = RunEntry(run, Job(settings=Settings(), out="run", name="pets"))
    History(state.store).save(entry)
    registry.hold_back("pets", refusal("early", interim=True))
    assert problems() == []
    History(state.store).save(entry.with_run(state="aborted"))
    assert "early" in problems()[0]

    registry.hold_back("pets", refusal("yesterday"))
    History(state.store).save(entry)
    registry.hold_back("pets", refusal("early", interim=True))
    assert "yesterday" in problems()[0]


@pytest.mark.parametrize(("because_of_the_pin", "left"), [(True, 0), (False, 1)])
def test_releasing_a_pin_settles_only_what_the_pin_held_back(
    registry, problems, because_of_the_pin, left
):
    for mark in (1, 2):
        registry.publish("pets", model(mark))
    registry.hold_back("pets", refusal())
    registry.rollback("pets")
    if because_of_the_pin:
        registry.hold_back("pets", refusal())
    registry.release("pets")
    assert len(problems()) == left
