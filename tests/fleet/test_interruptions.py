"""A command is killed, or finds the disk full, at each of its writes in turn, and is run again.

Each attempt is a fork, so that Python starts only once. The forks come from a process of their
own, since forking is not safe beside the threads of other tests.
"""

import errno
import io
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from edgefed_common.bundle import decode_bundle
from edgefed_common.errors import EdgefedError
from edgefed_server.daemon.health import Health
from edgefed_server.fleet import enrolment
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.state import ServerState
from edgefed_server.store import Store
from tests.conftest import ROOT
from tests.fleet.stocked import charge, contents, registry_of, stocked
from tests.fleet.test_commands import in_process
from tests.publishing.models import finished_run

NEEDS_ROOM = {"open", "os.link", "os.mkdir", "os.rename"}
NEVER_STOPPED, REFUSED = 10, 11


def stop_at(write, how):
    """In a fork. From that write on, no file can grow, which SQLite also meets."""
    left = write

    def hook(event, arguments):
        nonlocal left
        if not is_a_write(event, arguments):
            return
        left -= 1
        if left < 0 and how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif left < 0:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
            if event in NEEDS_ROOM:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def announced(method):
        return lambda *arguments: (hook("transaction", ()), method(*arguments))[1]

    Store.writing, Ledger.absorb = announced(Store.writing), announced(Ledger.absorb)
    sys.addaudithook(hook)
    return lambda: left < 0


def is_a_write(event, arguments):
    """Less those that would change nothing on the disk."""
    if event == "open":
        return arguments[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(arguments[0], int)
    if event == "os.mkdir":
        return not Path(arguments[0]).exists()
    if event == "os.remove":
        return arguments[1] != -1 or Path(arguments[0]).exists()
    return event in ("os.link", "os.rename", "os.rmdir", "transaction")


def attempt(folder, words, write, how):
    """Whether the command got as far as that write."""
    if (child := os.fork()) == 0:
        status, stopped = 1, stop_at(write, how)
        try:
            in_process(folder, *words)
            status = 0 if stopped() else NEVER_STOPPED
        except (EdgefedError, OSError):
            status = REFUSED if stopped() else 1
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, NEVER_STOPPED, REFUSED, -signal.SIGKILL)
    return status != NEVER_STOPPED


def live_bundle(folder, key, name="pets"):
    registry = registry_of(ServerState.open(folder))
    return decode_bundle(registry.read(registry.live(name), "bundle"), key)


def change_key(state, home):
    live, spare = state.public_keys()

    def meanwhile(folder):
        now = ServerState.open(folder).public_keys()
        assert now == (live, spare) or (now[0] == spare and now[1] not in (live, spare))

    def after(folder):
        changed = ServerState.open(folder)
        assert changed.public_keys() == (spare, changed.spare_key().public_key())
        assert live_bundle(folder, spare).version == 2

    return ["change-key", "--yes"], meanwhile, after


def backup(state, home):
    in_process(state.path, "backup", home / "backup.zip")
    charge(state)

    def meanwhile(folder):
        for file in (home / "backup.zip", *home.glob("*.partial")):
            assert zipfile.ZipFile(io.BytesIO(file.read_bytes())).testzip() is None

    def after(folder):
        in_process(home / "new", "restore", home / "backup.zip")
        assert contents(home / "new") == contents(state.path)

    return ["backup", home / "backup.zip"], meanwhile, after


def restore(state, home):
    in_process(state.path, "backup", home / "backup.zip")
    charge(state), enrolment.revoke(state.store, "pi"), state.change_signing_key()
    (state.path / "admin-secret").write_text("changed since\n")
    expected = contents(state.path)
    registry_of(state).resign()

    def after(folder):
        assert contents(folder) == expected

    return ["restore", home / "backup.zip"], lambda folder: None, after


def publish(state, home, name="pets"):
    key, had = state.public_keys()[0], name == "pets"

    def meanwhile(folder):
        assert Health(ServerState.open(folder)).damage() == []

    def after(folder):
        assert live_bundle(folder, key, name).version in (had + 1, had + 2)

    return ["publish", finished_run(home.parent / "run", 2), "--name", name], meanwhile, after


def first_publish(state, home):
    return publish(state, home, "birds")


def main(scenario, how, scratch):
    os.fsync = lambda file: None  # It takes time, and a kill cannot tell.
    home, untouched = scratch / "home", scratch / "untouched"
    state = stocked(home / "server")
    words, meanwhile, after = globals()[scenario](state, home)
    shutil.copytree(home, untouched)
    in_process(state.path, *words)  # The forks then find everything imported.
    for write in itertools.count():
        shutil.rmtree(home)
        shutil.copytree(untouched, home)
        if not attempt(state.path, words, write, how):
            break
        try:
            meanwhile(state.path)
            assert in_process(state.path, *words).exit_code == 0
            after(state.path)
            assert Health(ServerState.open(state.path)).damage() == []
            assert not [*home.rglob("*.partial"), *home.rglob("key-change.pem")]
        except Exception as error:
            error.add_note(f"after write {write}")
            raise
    assert write > 3


@pytest.mark.slow
@pytest.mark.parametrize("how", ["killed", "full"])
@pytest.mark.parametrize("scenario", [change_key, backup, restore, publish, first_publish])
def test_running_it_again_ends_in_the_right_state(scenario, how, tmp_path):
    line = [
        sys.executable,
        "-m",
        "tests.fleet.test_interruptions",
        scenario.__name__,
        how,
        tmp_path,
    ]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
