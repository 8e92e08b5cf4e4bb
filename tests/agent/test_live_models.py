"""Published models reach a real agent, and applications beside it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import edgefed
from edgefed.local.fleet import LocalFleet, wait_until
from edgefed_agent.holdings import Holdings
from edgefed_common.data import hold_out, read_table
from edgefed_common.messages import Published, digest
from tests.agent.samples import fingerprint, write_readings
from tests.conftest import skip_unless_ci
from tests.firmware.model_builder import classifier
from tests.fleet.stocked import registry_of
from tests.publishing.models import CLASSES, model, schema_of

ROW = [3, 1, 1]
NOBODY = 65534


def naming(name):
    """A model that gives this class for ROW."""
    return classifier(2 * np.roll(np.eye(3, dtype=int), CLASSES.index(name), axis=0))


def published(name, version, family=(), schema=None):
    return Published("pets", version, str(version), schema or schema_of(), naming(name), family)


def answer(live, rows=(ROW,)):
    (found,) = live.predict(list(rows))
    return found["prediction"]


@pytest.fixture(scope="module")
def fleet():
    with tempfile.TemporaryDirectory() as folder:  # Other accounts cannot enter pytest's.
        Path(folder).chmod(0o755)
        with LocalFleet(Path(folder)) as fleet:
            fleet.add_agents({"pi": write_readings(fleet.folder / "pi.csv")})
            (fleet.folder / "agents").chmod(0o755)
            yield fleet


def publish(fleet, name, answering, device="pi"):
    files = {**model().files, "float32": naming(answering), "int8": naming(answering)}
    number = registry_of(fleet.state).publish(name, model(files=files)).version
    return arrived(fleet, name, number, device)


def arrived(fleet, name, number, device="pi"):
    wait_until(lambda: f"{name} is now at version {number}" in fleet.log(device), "the model")
    return edgefed.live_model(name, fleet.folder / "agents" / device)


@pytest.mark.slow
def test_an_application_and_an_open_pipe_follow_publish_and_rollback(fleet):
    live = publish(fleet, "pets", "cat")
    line = fleet.agent_line("pi", "predict", "--name", "pets", "-")
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(line, **pipes, text=True, bufsize=1) as piped:

        def seen():
            piped.stdin.write("3,1,1\n")
            while (printed := piped.stdout.readline()).startswith("prediction"):
                pass
            return live.version, answer(live), printed.partition(",")[0]

        assert seen() == (1, "cat", "cat")
        publish(fleet, "pets", "dog")
        assert seen() == (2, "dog", "dog")
        assert fleet.run("rollback", "pets").returncode == 0
        arrived(fleet, "pets", 3)
        assert seen() == (3, "cat", "cat")


@pytest.mark.slow
def test_a_device_gets_the_models_on_joining_and_again_only_if_they_are_damaged(fleet):
    publish(fleet, "early", "eel")
    fleet.add_agents({"late": fleet.folder / "pi.csv"})
    assert answer(arrived(fleet, "early", 1, "late")) == "eel"
    publish(fleet, "spoilt", "dog", "late")

    fleet.kill_agent("late")
    folder = fleet.folder / "agents/late/live"
    whole, spoilt = fingerprint(folder)[folder / "early.json"], folder / "spoilt.json"
    spoilt.write_text(spoilt.read_text().replace('"dog"', '"hog"'))
    with pytest.raises(edgefed.EdgefedError, match=r"spoilt\.json is damaged"):
        edgefed.live_model("spoilt", folder.parent)
    fleet.start_agent("late")
    wait_until(lambda: fleet.log("late").count("spoilt is now") == 2, "the model again")
    assert answer(edgefed.live_model("spoilt", folder.parent)) == "dog"
    assert fingerprint(folder)[folder / "early.json"] == whole


@pytest.mark.slow
def test_another_account_predicts_and_can_read_nothing_else(fleet):
    if os.geteuid():
        skip_unless_ci("needs root, to become another account")
    publish(fleet, "shared", "dog")
    folder = fleet.folder / "agents/pi"
    script = f"""
import os, sys, edgefed
from edgefed_agent.cli import agent
line = ["predict", "--name", "shared", "--state-dir", {str(folder)!r}]
# The source may be closed to that account, so it is all imported first.
agent.main([*line, {str(fleet.folder / "row.csv")!r}], standalone_mode=False)
os.setgroups([]), os.setgid({NOBODY}), os.setuid({NOBODY})
print("API", edgefed.live_model("shared", {str(folder)!r}).predict([{ROW}])[0]["prediction"])
print("open", [name for name in sys.argv[1:] if os.access(name, os.R_OK)])
agent.main([*line, "-"])
"""
    (fleet.folder / "row.csv").write_text("a,b,c\n1,3,1\n")
    private = [path for path in (folder, *folder.rglob("*")) if "live" not in path.parts]
    line = [sys.executable, "-c", script, *map(str, private)]
    printed = subprocess.check_output(line, input="3,1,1\n", text=True).splitlines()
    assert printed[2:4] == ["API dog", "open []"] and printed[5].startswith("dog,")


def test_without_a_name_predict_follows_its_models_rollback_until_an_experiment(
    state, agent, readings, tmp_path, caplog
):
    holdings, data = Holdings(state), hold_out(read_table(readings))
    (tmp_path / "row.csv").write_text("a,b,c\n3,1,1\n")
    caplog.set_level("INFO")

    def predicted(*flags):
        printed = agent("predict", tmp_path / "row.csv", *flags).stdout.split()[1][:3]
        return printed, caplog.messages[-1]

    holdings.keep_result(naming("dog"), schema_of(), None, data)
    holdings.keep_live(published("dog", 2, (digest(naming("dog")),)))
    assert predicted() == ("dog", "using version 2 of pets")
    holdings.keep_live(published("cat", 30, ()))  # The server has pruned version 2.
    assert predicted() == ("cat", "using version 30 of pets")
    holdings.keep_result(naming("eel"), schema_of(), None, data)
    assert predicted() == ("eel", "using the model of the last training session")
    assert predicted("--name", "pets")[0] == "cat"


def test_rows_without_names_are_refused_once_the_features_change(state):
    Holdings(state).keep_live(published("cat", 1))
    live = edgefed.live_model("pets", state.folder)
    Holdings(state).keep_live(published("cat", 2, schema=schema_of(("b", "a", "c"))))
    assert live.features == ["b", "a", "c"]
    with pytest.raises(edgefed.InputError, match="other features"):
        live.predict([ROW])
    assert answer(live, [{"a": 1, "b": 3, "c": 1}]) == "cat"


def test_an_open_model_outlasts_its_file_and_says_so(state, caplog):
    Holdings(state).keep_live(published("dog", 1))
    live = edgefed.live_model("pets", state.folder)
    shutil.rmtree(state.published.folder)
    assert (live.version, answer(live)) == (1, "dog") and "stays at version 1" in caplog.text


@pytest.mark.parametrize(("name", "hint"), [("pest", "did you mean 'pets'"), ("../agent", "pets")])
def test_an_unknown_name_is_answered_with_the_known_ones(state, name, hint):
    Holdings(state).keep_live(published("dog", 1))
    with pytest.raises(edgefed.InputError, match=hint):
        edgefed.live_model(name, state.folder)


def test_a_state_folder_with_other_files_is_not_opened(state):
    (state.folder / "diary.txt").touch()
    (state.folder / "diary.txt").chmod(0o644)
    Holdings(state).keep_live(published("dog", 1))
    assert state.folder.stat().st_mode & 0o077 == 0
