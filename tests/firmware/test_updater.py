"""The host device, under the sanitizers, against a server on a real socket."""

import random
import re
import struct
from importlib import metadata

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from edgefed.local.fleet import free_ports, wait_until
from edgefed_common.bundle import Section, decode_bundle
from tests.firmware.bundles import (
    assert_answers_as,
    bundle,
    mixed_bundle,
    signed_with_changes,
    with_sections,
)

pytestmark = pytest.mark.slow

SLOT_BYTES, SECTOR_BYTES = 512 * 1024, 4096


@pytest.fixture
def key(state):
    return state.signing_key()


def follow(device, server, content, version):
    server.bundle = content
    device.wait_for_version(version)
    assert_answers_as(device, version)


def refusal_of(device):
    return wait_until(lambda: device.status().refusal, "a refusal", 60)


def flipped(content, offset):
    changed = bytearray(content)
    changed[offset] ^= 0x10
    return bytes(changed)


def test_a_device_waits_for_a_first_bundle_and_then_follows_each_version(start_device, server, key):
    with start_device(token="sesame") as device:
        assert device.ask("2,20") == {"error": "no model yet"}
        assert device.status().poll == "no bundle published (404)"
        for version in (1, 2, 3, 2**32 - 1):
            follow(device, server, bundle(key, version), version)
        poll = server.wait_for(304, X_Edgefed_Model_Version="4294967295")
    assert poll["authorization"] == "Bearer sesame"
    assert poll["x-edgefed-device"] == "esp32-test"
    assert poll["x-edgefed-firmware"] == metadata.version("edgefed")
    assert "range" not in poll


def test_it_boots_and_answers_with_no_network(start_device, server, key):
    with start_device() as device:
        for version in (1, 2):
            follow(device, server, bundle(key, version), version)
    with start_device(server=f"http://127.0.0.1:{free_ports(1)[0]}") as device:
        assert_answers_as(device, 2)
        assert device.status().poll == "no answer"


def test_after_a_restart_it_downloads_nothing_again(start_device, server, key):
    with start_device() as device:
        follow(device, server, bundle(key, 1), 1)
    with start_device() as device:
        server.exchanges.clear()
        server.wait_for_polls(2)
    assert {status for _, status in server.exchanges} == {304}


def test_a_damaged_live_slot_falls_back_to_the_other_and_is_mended(start_device, server, key):
    newest = bundle(key, 2)
    with start_device() as device:
        follow(device, server, bundle(key, 1), 1)
        follow(device, server, newest, 2)
    server.bundle = None
    flash = device.flash_path.read_bytes()
    device.flash_path.write_bytes(flipped(flash, SLOT_BYTES + SECTOR_BYTES + 3000))
    with start_device() as device:
        assert_answers_as(device, 1)
        follow(device, server, newest, 2)


def test_it_starts_on_flash_full_of_noise(start_device, server, key):
    device = start_device()
    device.flash_path.write_bytes(random.Random(0).randbytes(2 * SLOT_BYTES))
    with device:
        follow(device, server, bundle(key, 1), 1)


def test_a_cut_download_resumes_at_the_next_byte(start_device, server, key):
    server.cut_after_bytes = 3001
    with start_device() as device:
        follow(device, server, bundle(key, 1), 1)
    ranges = [request["range"] for request, status in server.exchanges if status == 206]
    assert ranges == ["bytes=3001-", "bytes=6002-", "bytes=9003-"]


def test_the_old_model_answers_during_a_stalled_download_which_outlives_a_restart(
    start_device, server, key
):
    with start_device() as device:
        follow(device, server, bundle(key, 1), 1)
        server.may_send_body.clear()
        server.bundle = newer = bundle(key, 2)
        wait_until(lambda: newer[:5000] in device.flash_path.read_bytes(), "part of it", 60)
        assert_answers_as(device, 1)
    server.may_send_body.set()
    with start_device() as device:
        device.wait_for_version(2)
    server.wait_for(206, Range="bytes=4096-")


@pytest.mark.parametrize("fault", ["new version", "ignores range", "wrong range"])
def test_a_download_that_cannot_resume_starts_again(start_device, server, key, fault):
    server.bundle, server.cut_after_bytes = bundle(key, 1), 3000
    with start_device(poll_s=0.02) as device:
        server.ignores_range = True
        server.wait_for(Range="bytes=3000-")
        version = 2 if fault == "new version" else 1
        server.bundle = bundle(key, 2) if version == 2 else server.bundle
        server.range_error_bytes = 7 * (fault == "wrong range")
        server.ignores_range = fault == "ignores range"
        server.wait_for_polls(2)
        server.cut_after_bytes = None
        device.wait_for_version(version)
    assert not any("x-edgefed-refusal" in request for request, _ in server.exchanges)


def _claiming(content, offset, number):
    return content[:offset] + struct.pack("<I", number) + content[offset + 4 :]


def _wrong_test(key, good):
    *tests, (given, expected) = decode_bundle(good, key.public_key()).tests
    one_off = bytes([expected[0] ^ 1]) + expected[1:]
    return signed_with_changes(key, good, tests=(*tests, (given, one_off)))


def _stranger():
    return ec.generate_private_key(ec.SECP256R1())


def _stranger_with_our_id(good):
    other = bundle(_stranger(), 6)
    return other[:48] + good[48:56] + other[56:]


BAD_BUNDLES = {
    "truncated": ("not the size that its header gives", lambda key, good: good[:-1]),
    "cut to a stub": ("not a bundle", lambda key, good: good[:50]),
    "truncated, size mended": (
        "bad signature",
        lambda key, good: _claiming(good[:-100], 8, len(good) - 100),
    ),
    "a web page": ("not a bundle", lambda key, good: b"<html>Sign in to this WiFi</html>" * 9),
    "altered scaling": ("bad signature", lambda key, good: flipped(good, 161)),
    "altered model": ("bad signature", lambda key, good: flipped(good, 5000)),
    "altered signature": ("bad signature", lambda key, good: flipped(good, -1)),
    "old, number raised": ("bad signature", lambda key, good: _claiming(bundle(key, 4), 12, 6)),
    "another key": ("signed with an unknown key", lambda key, good: bundle(_stranger(), 6)),
    "another key, our id": ("bad signature", lambda key, good: _stranger_with_our_id(good)),
    "older": ("version 4: older than the live version", lambda key, good: bundle(key, 4)),
    "another name": ("made for another model name", lambda key, good: bundle(key, 6, "pets2")),
    "newer format": ("needs newer firmware", lambda key, good: _claiming(good, 4, 3)),
    "a later section that is required": (
        "version 6: bundle format needs newer firmware",
        lambda key, good: with_sections(key, good, {31: b"later"}),
    ),
    "no scaling": (
        "damaged bundle",
        lambda key, good: with_sections(key, good, {Section.SCALING: None}),
    ),
    "other scaling than the tests had": (
        "wrong input for a test",
        lambda key, good: signed_with_changes(key, good, mean=(0.0, 21.0)),
    ),
    "other markers than the tests had": (
        "wrong input for a test",
        lambda key, good: signed_with_changes(key, mixed_bundle(key, 6), markers=()),
    ),
    "other categories than the tests had": (
        "wrong input for a test",
        lambda key, good: signed_with_changes(
            key, mixed_bundle(key, 6), categories=((), ("big dog", "cat"))
        ),
    ),
    "oversized": (
        "larger than the flash slot",
        lambda key, good: signed_with_changes(key, good, model=bytes(SLOT_BYTES - SECTOR_BYTES)),
    ),
    "large arena": (
        "needs a larger arena",
        lambda key, good: signed_with_changes(key, good, arena_bytes=200_000),
    ),
    "signed nonsense": (
        "damaged model",
        lambda key, good: signed_with_changes(key, good, model=b"\xff\xff\xff\xffTFL3" * 9),
    ),
    "one level off in a test": ("wrong output for a test input", _wrong_test),
}


@pytest.mark.parametrize("case", BAD_BUNDLES)
def test_a_bad_bundle_is_refused_and_the_old_model_keeps_answering(start_device, server, key, case):
    reason, spoil = BAD_BUNDLES[case]
    good = bundle(key, 6)
    with start_device() as device:
        follow(device, server, bundle(key, 5), 5)
        server.bundle = spoil(key, good)
        refusal = refusal_of(device)
        assert reason in refusal
        assert_answers_as(device, 5)
        server.wait_for(X_Edgefed_Refusal=refusal, X_Edgefed_Model_Version="5")
    with start_device() as device:
        assert_answers_as(device, 5)
        follow(device, server, good, 6)
        wait_until(lambda: not device.status().refusal, "the refusal to be forgotten", 60)


def test_a_later_section_that_is_optional_is_passed_over(start_device, server, key):
    content = with_sections(key, bundle(key, 1), {31: b"notes", 40: b""}, optional=(31, 40))
    with start_device() as device:
        follow(device, server, content, 1)


def test_it_follows_a_server_that_has_only_the_first_formats_path(start_device, server, key):
    server.file, server.cut_after_bytes = "bundle", 6000
    with start_device() as device:
        for version in (1, 2):
            follow(device, server, bundle(key, version, format_=1), version)
        wait_until(lambda: device.status().poll == "ok (304)", "a poll that finds nothing new")
    server.wait_for(206)


def test_a_bundle_that_exactly_fills_the_slot_is_taken(start_device, server, key):
    spare_bytes = SLOT_BYTES - SECTOR_BYTES - len(bundle(key, 1, padding_bytes=0))
    with start_device() as device:
        for version in (1, 3):
            follow(device, server, bundle(key, version, padding_bytes=spare_bytes), version)


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"\x00\xff" * 9000,
        b"HTTP/1.1 500 Oops\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nETag: " + b"x" * 20_000 + b"\r\nContent-Length: -5\r\n\r\nEFMB",
        b"HTTP/1.1 206 Partial\r\nContent-Range: bytes 0-9/10\r\n\r\n0123456789",
    ],
    ids=["nothing", "noise", "error", "long header", "range not asked for"],
)
def test_a_confused_server_costs_nothing(start_device, server, key, answer):
    with start_device() as device:
        follow(device, server, bundle(key, 1), 1)
        server.raw_answer = answer
        server.wait_for_polls(2)
        assert_answers_as(device, 1)
        server.raw_answer = None
        follow(device, server, bundle(key, 2), 2)


@pytest.mark.parametrize("version", [1, 2], ids=["signed again", "next version"])
def test_a_bundle_signed_with_the_spare_key_retires_the_first(start_device, server, state, version):
    first = state.signing_key()
    device = start_device()
    with device:
        follow(device, server, bundle(first, 1), 1)
        state.change_signing_key()
        server.bundle = spare_signed = bundle(state.signing_key(), version)
        wait_until(lambda: spare_signed in device.flash_path.read_bytes(), "the download", 60)
        server.wait_for_polls(1)
    server.bundle = bundle(first, 9)
    with device:
        assert re.match("version 9: .*retired", refusal_of(device))
        assert_answers_as(device, version)
        follow(device, server, bundle(state.signing_key(), 3), 3)
