"""Which firmware gets what: in the registry, from the provider, and at the gate."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from edgefed_common.bundle import decode_bundle
from edgefed_common.errors import InputError
from edgefed_server.publishing.publisher import GatedPublisher
from edgefed_server.registry.descriptions import announcement
from edgefed_server.registry.versions import HeldBack
from edgefed_server.training import Candidate
from tests.firmware.bundles import SCHEMA, mixed_schema
from tests.firmware.model_builder import classifier
from tests.publishing.models import model
from tests.publishing.test_restore import back_up, restore

pytestmark = pytest.mark.programs("curl")

MARKED = replace(SCHEMA, markers=((), (-999.0,)))


def pets(schema):
    tflite = classifier(np.ones((2, schema.input_shape[0])))
    return model(schema=schema, files=dict.fromkeys(model().files, tflite))


@pytest.mark.parametrize(
    ("schema", "formats", "file_format", "named"),
    [(SCHEMA, [1, 2], 1, None), (MARKED, [1, 2], 2, "'b'"), (mixed_schema(), [2], 2, "'kind'")],
)
def test_each_path_has_its_format(state, registry, serve, schema, formats, file_format, named):
    version, provider = registry.publish("pets", pets(schema)), serve()
    replies = [provider.curl(f"pets/latest/{file}") for file in ("bundle", "bundle2")]
    served = [decode_bundle(r.body, state.public_keys()[0]) for r in replies if r.status == 200]
    assert [bundle.format for bundle in served] == formats
    manifest = json.loads(provider.curl("pets/1").body)
    assert (manifest["bundles"], manifest["no_bundle"] is None) == (formats, 1 in formats)
    assert manifest["format"] == (1 if 1 in formats else 2)
    for file in ("version.json", "model.json"):
        assert json.loads((registry.path / "pets/1" / file).read_text())["format"] == file_format
    text = announcement(version)
    assert "0.1.0" in text and named in text if named else "0.1.0" not in text


def test_a_model_with_only_format_2_is_signed_again_and_checked_for_damage(state, registry, serve):
    registry.publish("pets", pets(mixed_schema()))
    state.change_signing_key()
    [version] = registry.resign()
    bundle = decode_bundle(registry.read(version, "bundle2"), state.signing_key().public_key())
    assert (bundle.version, bundle.categories[1]) == (2, ("cat", "big dog"))
    (registry.path / "pets/2/bundle2").write_bytes(b"rotten")
    assert serve().curl("pets/latest/bundle2").status == 500


def test_after_a_restore_neither_format_of_the_live_version_counts_as_ahead(registry, serve):
    restore(registry, back_up(registry))
    files, provider = registry.publish("pets", pets(MARKED)).files, serve()
    poll = {"X_Edgefed_Device": "esp", "X_Edgefed_Model_Version": 1}
    for held, status in ((files["bundle"].sha256, 200), (files["bundle2"].sha256, 304)):
        reply = provider.curl("pets/latest/bundle2", If_None_Match=f'"{held[:32]}"', **poll)
        assert (reply.status, registry.live("pets").version) == (status, 1)
    provider.curl("pets/latest/bundle2", If_None_Match='"lost"', **poll)
    assert registry.live("pets").version > 1


def test_a_name_keeps_its_columns_and_their_kinds_but_not_their_categories(registry):
    registry.publish("pets", pets(mixed_schema()))
    assert registry.publish("pets", pets(mixed_schema(("eel", "cat", "yak")))).version == 2
    with pytest.raises(InputError, match=r"'kind' as numbers.*--new-schema"):
        registry.publish("pets", pets(replace(SCHEMA, features=("a", "kind"))))


@pytest.mark.parametrize(
    ("live", "new", "lost"),
    [
        (SCHEMA, mixed_schema(), "format 1"),
        (mixed_schema(), mixed_schema(("a", "b" * 300)), "format 2"),
        (mixed_schema(), SCHEMA, None),
    ],
)
def test_the_gate_holds_back_a_model_that_loses_a_format(registry, live, new, lost):
    registry.publish("pets", pets(live))
    publisher = GatedPublisher(registry, "pets", new_schema=True)
    publisher.offer(Candidate(1, True, lambda: pets(new), None))
    assert isinstance(publisher.outcome, HeldBack) == bool(lost)
    assert not lost or lost in publisher.outcome.reason
