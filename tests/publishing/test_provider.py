import gzip
import hashlib
import http.client
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from edgefed_server.provider.polls import MOST_DEVICES, Poll, PollRecord
from tests.publishing.models import model

pytestmark = pytest.mark.programs("curl")

BIG = "pets/latest/model.float32.tflite"
CONTENT = model(1).files["float32"]


@pytest.fixture
def provider(registry, serve):
    registry.publish("pets", model(1))
    return serve()


def test_the_manifest_describes_every_file_that_is_served(provider):
    manifest = json.loads(provider.curl("pets/latest").body)
    assert manifest == json.loads(provider.curl("pets/1").body)
    assert (manifest["version"], manifest["classes"]) == (1, ["cat", "dog", "eel"])
    assert manifest["scores"]["int8"]["clients"]["balanced_accuracy"] == pytest.approx(0.9)
    assert "confusion" not in manifest["scores"]["int8"]["clients"]
    assert len(manifest["files"]) == 5
    for file, described in manifest["files"].items():
        body = provider.curl(f"pets/1/{file}").body
        assert described == {"size": len(body), "sha256": hashlib.sha256(body).hexdigest()}


def test_curl_resumes_a_download(provider, tmp_path):
    partial = tmp_path / "model.tflite"
    partial.write_bytes(CONTENT[:70_000])
    line = ["curl", "-sf", "--noproxy", "*", "--compressed", "-C", "-", "-o", partial]
    sent = subprocess.check_output([*line, "-w", "%{size_download}", f"{provider.url}/{BIG}"])
    assert (partial.read_bytes(), int(sent)) == (CONTENT, 130_000)


@pytest.mark.parametrize("encoding", [(), ("--compressed",)])
def test_curl_revalidates_until_there_is_a_new_version(provider, registry, tmp_path, encoding):
    etag = str(tmp_path / "etag")
    assert provider.curl(BIG, *encoding, "--etag-save", etag).body == CONTENT
    unchanged = provider.curl(BIG, *encoding, "--etag-compare", etag)
    assert (unchanged.status, unchanged.body) == (304, b"")
    assert unchanged.headers["Cache-Control"] == "public, no-cache"
    registry.publish("pets", model(2))
    assert provider.curl(BIG, *encoding, "--etag-compare", etag).body == model(2).files["float32"]


def test_an_etag_that_a_proxy_weakened_still_revalidates(provider):
    etag = provider.curl(BIG).headers["ETag"]
    assert provider.curl(BIG, If_None_Match=f'"other", W/{etag}').status == 304


def test_if_match_gets_only_the_file_that_it_names(provider, registry):
    etag = provider.curl(BIG).headers["ETag"]
    for wanted, status in ((etag, 206), ("*", 206), (f'"a", {etag}', 206), (f"W/{etag}", 412)):
        assert provider.curl(BIG, Range="bytes=100-", If_Match=wanted).status == status
    registry.publish("pets", model(2))
    refused = provider.curl(BIG, Range="bytes=100-", If_Match=etag, If_None_Match="*")
    assert (refused.status, refused.body) == (412, b"")


def test_a_resume_across_a_publish_starts_again(provider, registry):
    etag = provider.curl(BIG).headers["ETag"]
    rest = provider.curl(BIG, Range="bytes=100-", If_Range=etag)
    assert (rest.status, rest.body) == (206, CONTENT[100:])
    registry.publish("pets", model(2))
    whole = provider.curl(BIG, Range="bytes=100-", If_Range=etag)
    assert (whole.status, whole.body) == (200, model(2).files["float32"])


@pytest.mark.parametrize(
    ("asked", "status", "content_range", "body"),
    [
        ("0-0", 206, "bytes 0-0/200000", slice(0, 1)),
        ("-5", 206, "bytes 199995-199999/200000", slice(-5, None)),
        ("199990-999999", 206, "bytes 199990-199999/200000", slice(-10, None)),
        ("200000-", 416, "bytes */200000", slice(0, 0)),
        ("9" * 30 + "-", 416, "bytes */200000", slice(0, 0)),
        ("0-1,5-6", 200, None, slice(None)),
        ("9-3", 200, None, slice(None)),
    ],
)
def test_ranges(provider, asked, status, content_range, body):
    reply = provider.curl(BIG, Range=f"bytes={asked}")
    assert (reply.status, reply.headers.get("Content-Range")) == (status, content_range)
    assert reply.body == CONTENT[body]


def test_head_gives_the_headers_of_a_get(provider):
    head, get = provider.curl(BIG, "-I"), provider.curl(BIG)
    assert head.body == b""
    assert head.headers | {"Date": ""} == get.headers | {"Date": ""}


def test_gzip_goes_only_to_those_who_accept_it(provider):
    packed, plain = provider.curl(BIG, Accept_Encoding="br, GZIP;q=0.5"), provider.curl(BIG)
    assert gzip.decompress(packed.body) == plain.body == CONTENT
    assert packed.headers["ETag"] != plain.headers["ETag"]
    assert packed.headers["Vary"] == plain.headers["Vary"] == "Accept-Encoding"
    assert provider.curl(BIG, Accept_Encoding="gzip; q=0.0").body == CONTENT


def test_caches_may_keep_a_numbered_version_but_no_refusal(provider):
    assert provider.curl("pets/1").headers["Cache-Control"] == "public, max-age=31536000, immutable"
    assert provider.curl("pets/2").headers["Cache-Control"] == "no-store"
    assert provider.curl(BIG).headers["Content-Location"] == "../1/model.float32.tflite"


def test_nothing_but_the_served_files_can_be_reached(provider):
    for path in (
        "pets/1/model.keras",
        "pets/1/model.json",
        "pets/1/version.json",
        "pets/index.json",
        "pets/01/bundle",
        "pets/1/..%2f..%2f..%2fsigning-key.pem",
        "pets/1/../../../signing-key.pem",
        "../1/bundle",
        "%2e%2e/1/signing-key.pem",
        "pets%0a/1/bundle",
        "pets/1%0a/bundle",
        "pets%00/1/bundle",
        "other/latest",
    ):
        assert provider.curl(path).status == 404, path
    assert provider.curl("pets/1/bundle", "-X", "PUT").status == 405


def test_a_read_token_guards_everything_and_keeps_it_out_of_shared_caches(provider, serve, polls):
    guarded = serve("sesame")
    for wrong in ("", "Bearer sesam", "Basic sesame", "Bearer sésame"):
        for path in ("pets/1", "other/latest/bundle"):
            assert guarded.curl(path, Authorization=wrong, X_Edgefed_Device="x").status == 401
    assert polls.devices() == []
    reply = guarded.curl("pets/1", Authorization="Bearer sesame")
    assert reply.status == 200
    assert reply.headers["Cache-Control"].startswith("private")


def test_a_missing_bundle_is_explained(provider, registry):
    registry.publish("pets", model(files={**model().files, "int8": bytes(5_000_000)}))
    reply = provider.curl("pets/latest/bundle")
    assert reply.status == 404
    assert b"flash slot" in reply.body


def test_a_rotten_file_is_not_served(provider, registry, caplog):
    (registry.path / "pets/1/model.float32.tflite").write_bytes(CONTENT[::-1])
    reply = provider.curl(BIG)
    assert reply.status == 500
    assert str(registry.path).encode() not in reply.body
    assert "model.float32.tflite" in caplog.text


@pytest.mark.slow
def test_downloads_during_publishes_are_each_one_whole_version(provider, registry):
    models = {number: model(number) for number in range(1, 16)}
    address = urlsplit(provider.url)

    def download_until_the_last():
        connection, number = http.client.HTTPConnection(address.netloc), 0
        while number < 15:
            connection.request("GET", f"{address.path}/{BIG}")
            reply = connection.getresponse()
            previous, number = number, int(reply.headers["Content-Location"].split("/")[1])
            assert reply.read() == models[number].files["float32"]
            assert number >= previous
        connection.close()

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(download_until_the_last) for _ in range(2)]
        for number in range(2, 16):
            registry.publish("pets", models[number])
        for reader in readers:
            reader.result()


def test_polls_are_recorded_as_short_plain_text(provider, polls):
    provider.curl(BIG)
    for device, holding in (("a", "1"), ("b", "7"), ("b", "1"), ("c" * 500, "-1")):
        provider.curl(
            "pets/latest/bundle",
            X_Edgefed_Device=device,
            X_Edgefed_Model_Version=holding,
            X_Edgefed_Firmware="0.1\t\u202e",
            X_Edgefed_Refusal="r" * 500,
        )
    assert [poll.device for poll in polls.devices()] == ["a", "b", "c" * 64]
    assert {(poll.firmware, poll.refusal) for poll in polls.devices()} == {("0.1??", "r" * 128)}
    assert polls.running(3600) == {"pets": {1: 2}}
    assert polls.running(0) == {}, "silent ones do not count"


def test_the_longest_silent_device_makes_room_and_the_record_outlives_a_restart(state, polls):
    for number in (*range(MOST_DEVICES), 0, MOST_DEVICES):
        polls.note(Poll(str(number), "pets", None, 1, None, 0.0))
    polls.save()
    devices = {poll.device for poll in PollRecord(state.path / "polls.json").devices()}
    assert devices == set(map(str, range(MOST_DEVICES + 1))) - {"1"}
