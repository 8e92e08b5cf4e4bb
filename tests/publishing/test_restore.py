import shutil
import time

import pytest

from edgefed_common.bundle import decode_bundle
from edgefed_common.errors import EdgefedError
from tests.publishing.models import model

pytestmark = pytest.mark.programs("curl")


def back_up(registry):
    with registry.snapshot() as files:
        return {path: path.read_bytes() for path in files}


def restore(registry, backup):
    shutil.rmtree(registry.path)
    for path, content in backup.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    registry.after_restore()


def poll(state, provider, holding, **headers):
    """The number of the bundle that a device is given."""
    reply = provider.curl(
        "pets/latest/bundle", X_Edgefed_Device="esp", X_Edgefed_Model_Version=holding, **headers
    )
    return decode_bundle(reply.body, state.public_keys()[0]).version


@pytest.mark.slow
def test_numbers_rise_however_often_the_same_backup_is_restored(registry):
    registry.publish("pets", model())
    backup = back_up(registry)
    issued = [1, registry.publish("pets", model()).version]
    for _ in range(2):
        restore(registry, backup)
        assert registry.live("pets").version == 1
        issued += [registry.publish("pets", model()).version for _ in range(2)]
        assert issued[-1] == issued[-2] + 1
    assert issued == sorted(set(issued))


def test_a_fresh_name_counts_from_one_after_a_restore(state, registry, serve):
    restore(registry, back_up(registry))
    provider = serve()
    for number in (1, 2, 3):
        registry.publish("pets", model(number))
        assert poll(state, provider, holding=number - 1) == number
        etag = provider.curl("pets/latest/bundle").headers["ETag"]
        current = {"X_Edgefed_Device": "esp", "X_Edgefed_Model_Version": number}
        assert provider.curl("pets/latest/bundle", If_None_Match=etag, **current).status == 304


@pytest.mark.parametrize("holding", [1, 3])
def test_a_name_younger_than_the_backup_overtakes_its_devices(state, registry, serve, holding):
    backup = back_up(registry)
    for mark in range(holding):
        lost = registry.publish("pets", model(mark))
    restore(registry, backup)
    registry.publish("pets", model(9))
    etag = f'"{lost.files["bundle"].sha256[:32]}"'
    assert poll(state, serve(), holding, If_None_Match=etag) > holding
    assert registry.read(registry.live("pets"), "model.keras") == b"keras 9"


@pytest.mark.slow
def test_false_polls_cause_one_jump_to_the_clock_and_no_more(state, registry, serve):
    restore(registry, back_up(registry))
    registry.publish("pets", model())
    provider = serve()
    given = [poll(state, provider, 2**32 - 1) for _ in range(3)]
    assert given[0] == given[2] <= time.time()
    assert registry.publish("pets", model()).version == given[0] + 1


def test_polls_move_no_number_that_the_registry_is_sure_of(state, registry, serve):
    registry.publish("pets", model())
    assert poll(state, serve(), 2**32 - 1) == 1
    assert registry.publish("pets", model()).version == 2


@pytest.mark.parametrize(("clock", "cause"), [(86_400.0, "set the clock"), (5e9, "too high")])
def test_a_wrong_clock_is_refused_and_spends_no_number(registry, monkeypatch, clock, cause):
    registry.publish("pets", model())
    restore(registry, back_up(registry))
    monkeypatch.setattr("edgefed_server.registry.registry.time.time", lambda: clock)
    with pytest.raises(EdgefedError, match=cause):
        registry.publish("pets", model())
    assert registry.live("pets").version == 1
