"""Damage to an interrupted run is mended or named, and never resumed into."""

import shutil

import pytest

from edgefed_common.errors import InputError
from edgefed_server.events import RoundDone
from tests.training.harness import Harness


def zero_a_page(content):
    middle = len(content) // 2
    return content[:middle] + bytes(len(content[middle:][:4096])) + content[middle + 4096 :]


def flip_a_bit(content):
    at = len(content) * 2 // 3
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


DAMAGE = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": zero_a_page,
    "flipped": flip_a_bit,
    "deleted": None,
}


@pytest.fixture(scope="module")
def interrupted(table, tmp_path_factory):
    harness = Harness(table, tmp_path_factory.mktemp("interrupted"))
    harness.on_event = lambda e: (
        isinstance(e, RoundDone) and e.record.round == 2 and harness.stop.set()
    )
    harness.run()
    return harness


def damaged(interrupted, path, file, how):
    harness = Harness(interrupted.table, shutil.copytree(interrupted.path, path / "run"))
    harness.settings, target = interrupted.settings, harness.path / file
    target.write_bytes(DAMAGE[how](target.read_bytes())) if DAMAGE[how] else target.unlink()
    return harness


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("file", ["setup.msgpack", "state.msgpack", "history.jsonl"])
def test_a_damaged_checkpoint_is_named(interrupted, tmp_path, file, how):
    with pytest.raises(InputError, match=rf"{file}.*start a new"):
        damaged(interrupted, tmp_path, f"checkpoint/{file}", how).resume()


@pytest.mark.parametrize("how", ["emptied", "truncated", "zeroed", "deleted"])
@pytest.mark.parametrize("file", ["metrics.csv", "clients.csv"])
def test_a_damaged_table_is_mended_or_named_and_the_run_goes_on(interrupted, tmp_path, file, how):
    harness = damaged(interrupted, tmp_path, file, how)
    assert harness.resume().status == "completed"
    assert harness.folder.rounds()[:3] == interrupted.folder.rounds()
    assert bool(harness.told("clients.csv")) == (file == "clients.csv")
    assert (harness.path / "report.html").exists()


def test_the_state_does_not_grow_with_the_rounds(table, tmp_path):
    harness, sizes = Harness(table, tmp_path, clients=1), []
    state = harness.folder.checkpoint / "state.msgpack"
    harness.on_event = lambda e: isinstance(e, RoundDone) and sizes.append(state.stat().st_size)
    harness.run(rounds=40, early_stop_window=1, learning_rate=0.001, schedule="constant")
    assert len(sizes) == 41 and sizes[-1] - sizes[5] < 50
