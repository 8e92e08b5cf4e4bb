import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_common.errors import EdgefedError, InputError
from edgefed_server.registry.registry import kept
from edgefed_server.registry.versions import HeldBack, IndexEntry, now
from tests.publishing.models import live_bundle, model, schema_of


def numbers(registry):
    return sorted(int(path.name) for path in (registry.path / "pets").glob("[0-9]*"))


def test_each_name_counts_from_one_and_its_bundle_is_signed(state, registry):
    published = [registry.publish(name, model()).version for name in ("pets", "pets", "b", "pets")]
    assert published == [1, 2, 1, 3]
    bundle = live_bundle(state, registry)
    assert (bundle.name, bundle.version, bundle.model) == ("pets", 3, model().files["int8"])


def test_the_live_keras_file_has_its_schema_beside_it(registry):
    assert registry.keras_path("pets") is None
    registry.publish("pets", model(1))
    registry.publish("pets", model(2))
    path = registry.keras_path("pets")
    assert path.read_bytes() == b"keras 2"
    assert json.loads(path.with_name("model.json").read_text())["features"] == ["a", "b", "c"]


def test_simultaneous_publishers_get_a_number_each(registry):
    with ThreadPoolExecutor(4) as pool:
        versions = list(pool.map(lambda mark: registry.publish("pets", model(mark)), range(8)))
    assert sorted(version.version for version in versions) == list(range(1, 9))
    for mark, version in enumerate(versions):
        assert registry.read(version, "model.keras") == b"keras %d" % mark


@pytest.mark.parametrize(
    "name",
    ["", ".", "..", "../x", "a/b", "/tmp/x", "a\\b", "Pets", "a\n", "a\0", "é", "+", "a" * 33],
)
def test_no_name_escapes_the_registry(tmp_path, registry, name):
    before = sorted(tmp_path.rglob("*"))
    for attempt in (
        lambda name: registry.publish(name, model()),
        registry.rollback,
        registry.release,
    ):
        with pytest.raises(InputError, match=re.escape(repr(name))):
            attempt(name)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("features", "cause"),
    [(("a", "b", "z"), "'c'.*'z'"), (("c", "b", "a"), "order")],
)
def test_other_features_need_a_new_schema(registry, features, cause):
    registry.publish("pets", model())
    other = model(2, schema_of(features))
    with pytest.raises(InputError, match=f"{cause}.*--new-schema"):
        registry.publish("pets", other)
    assert registry.publish("pets", other, new_schema=True).version == 2
    assert registry.publish("pets", other).version == 3


def test_a_new_class_and_new_scaling_keep_the_name(state, registry):
    registry.publish("pets", model())
    registry.publish("pets", model(2, schema_of(classes=("cat", "dog", "eel", "fox"), mean=2.0)))
    assert live_bundle(state, registry).labels[-1] == "fox"


def test_a_model_too_big_for_the_firmware_is_published_without_a_bundle(registry):
    big = model(files={**model().files, "int8": bytes(5_000_000)})
    version = registry.publish("pets", big)
    assert "flash slot" in version.no_bundle
    assert "bundle" not in version.files


def test_each_rollback_goes_one_model_further_back(state, registry):
    for mark in (1, 2, 3):
        registry.publish("pets", model(mark))
    for number, mark in ((4, 2), (5, 1)):
        registry.rollback("pets")
        bundle = live_bundle(state, registry)
        assert (bundle.version, bundle.model) == (number, model(mark).files["int8"])
    with pytest.raises(InputError, match="--to"):
        registry.rollback("pets")
    assert registry.rollback("pets", to=3).origin == 3
    with pytest.raises(InputError, match="version 9"):
        registry.rollback("pets", to=9)


def test_a_rollback_passes_over_a_copy_of_the_live_model(registry):
    for mark in (1, 2, 2):
        registry.publish("pets", model(mark))
    assert registry.rollback("pets").origin == 1


def test_a_pin_stops_the_gate_until_it_is_released(registry):
    for mark in (1, 2):
        registry.publish("pets", model(mark))
    live = registry.rollback("pets")
    assert registry.publish_over("pets", model(3), live) is None
    assert [registry.release("pets"), registry.release("pets")] == [True, False]
    assert registry.publish_over("pets", model(3), live).version == 4


def test_old_versions_go_but_interim_ones_do_not_push_out_results(registry):
    for mark in range(12):
        registry.publish("pets", model(mark))
    assert numbers(registry) == list(range(3, 13))
    for mark in range(12):
        registry.publish("pets", model(mark, interim=True))
    assert numbers(registry) == [*range(3, 13), *range(15, 25)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=80))
def test_pruning_is_bounded_and_keeps_the_live_version(interim):
    entries = ()
    for number, flag in enumerate(interim, 1):
        entries = kept([*entries, IndexEntry(number, number, flag)])
        assert entries[-1].version == number
        assert min(number, 10) <= len(entries) <= 20


def test_a_change_of_key_signs_the_live_model_again_and_keeps_its_pin(state, registry):
    for mark in (1, 2):
        registry.publish("pets", model(mark))
    registry.rollback("pets")
    held_back = HeldBack("why", 1, now())
    registry.hold_back("pets", held_back)
    assert registry.resign() == []
    spare = state.public_keys()[1]

    state.change_signing_key()
    assert [version.version for version in registry.resign()] == [4]
    assert state.public_keys()[0] == spare
    assert live_bundle(state, registry).model == model(1).files["int8"]
    (listed,) = registry.listing()
    assert (listed.pinned, listed.held_back.reason) == (True, held_back.reason)
    assert registry.resign() == []


def test_a_publish_waits_for_a_snapshot(registry):
    registry.publish("pets", model(1))
    publishing = threading.Thread(target=registry.publish, args=("pets", model(2)))
    with registry.snapshot() as files:
        publishing.start()
        publishing.join(0.3)
        assert registry.live("pets").version == 1
        assert registry.keras_path("pets") in files
    publishing.join()
    assert registry.live("pets").version == 2


def test_a_rotten_file_is_never_signed_again(registry):
    for mark in (1, 2):
        registry.publish("pets", model(mark))
    (registry.path / "pets/1/model.int8.tflite").write_bytes(model(7).files["int8"])
    with pytest.raises(EdgefedError, match=r"model\.int8\.tflite"):
        registry.rollback("pets")
    assert registry.live("pets").version == 2


@pytest.mark.parametrize("content", [None, b"", b"\xff\0"])
def test_a_lost_index_stops_the_gate_and_a_publish_by_hand_numbers_on(registry, content):
    for mark in (1, 2):
        registry.publish("pets", model(mark))
    index = registry.path / "pets/index.json"
    index.unlink() if content is None else index.write_bytes(content)
    with pytest.raises(EdgefedError, match=r"index\.json"):
        registry.publish_over("pets", model(3), None)
    with pytest.raises(InputError, match="--new-schema"):
        registry.publish("pets", model(3, schema_of(("x", "y"))))
    assert registry.publish("pets", model(3)).version == 3
    assert registry.rollback("pets").origin == 2


def test_the_index_of_a_newer_edgefed_is_left_alone(registry):
    registry.publish("pets", model())
    (registry.path / "pets/index.json").write_bytes(b'{"format":2}')
    with pytest.raises(InputError, match="upgrade"):
        registry.publish("pets", model(2), new_schema=True)
    assert numbers(registry) == [1]
