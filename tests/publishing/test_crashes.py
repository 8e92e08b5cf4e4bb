"""A real process is killed at each of a publish's writes in turn."""

import json
import signal
import subprocess
import sys

import pytest

from edgefed_common.bundle import decode_bundle
from tests.conftest import ROOT
from tests.publishing.models import model

pytestmark = pytest.mark.slow

# It forks for each attempt, so that Python starts only once.
_PUBLISHER = """
import os, signal, sys
from pathlib import Path
from edgefed_server.registry.registry import Registry
from edgefed_server.state import ServerState
from tests.publishing.models import model

state = ServerState.open(Path(sys.argv[1]))
registry, new, fsync = Registry(state.models_folder, state.signing_key), model(2), os.fsync
for line in sys.stdin:
    if os.fork() == 0:
        steps = iter(range(int(line), -1, -1))
        os.fsync = lambda file: fsync(file) if next(steps) else os.kill(os.getpid(), signal.SIGKILL)
        registry.publish("pets", new)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.programs("curl")
def test_a_killed_publish_leaves_one_whole_version_live(state, registry, serve):
    registry.publish("pets", model(1))
    provider, line = serve(), [sys.executable, "-c", _PUBLISHER, str(state.path)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, cwd=ROOT, **pipes) as publisher:
        kills = 0
        while True:
            print(kills, file=publisher.stdin, flush=True)
            assert int(publisher.stdout.readline()) == -signal.SIGKILL
            bundle = decode_bundle(provider.curl("pets/latest/bundle").body, state.public_keys()[0])
            assert bundle.model == model(bundle.version).files["int8"]
            if bundle.version == 2:  # Killed after the rename that made it live.
                break
            assert provider.curl("pets/2/model.float32.tflite").status == 404
            kills += 1
    assert kills > 14  # Seven files and their folder's entries.

    version = registry.live("pets")
    assert registry.read(version, "model.float32.tflite") == model(2).files["float32"]
    registry.publish("pets", model(3))
    assert json.loads(provider.curl("pets/latest").body)["version"] == 3
    assert not list(registry.path.rglob("*.partial"))
