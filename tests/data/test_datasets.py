import hashlib
import io
import json
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h5py
import numpy as np
import pytest
from scipy.fft import idct

from edgefed.datasets import UnavailableError, blond, default_model, dry_bean, load, shakespeare
from edgefed_common.data import DataOptions
from edgefed_common.errors import InputError
from tests.data.samples import labels_of, values_of

ARFF = b"@relation b\n@attribute Area real\n@attribute Class {A,B}\n@data\n1.5,A\n2.5,B\n"


def archive_of(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(dry_bean.MEMBER, member)
    return content.getvalue()


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if self.server.body is None:
            self.server.closing.wait()
            return
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.requests, server.status, server.body = 0, 200, archive_of(ARFF)
        server.closing = threading.Event()
        monkeypatch.setattr(dry_bean, "URL", f"http://127.0.0.1:{server.server_port}/beans.zip")
        monkeypatch.setattr(dry_bean, "SHA256", hashlib.sha256(ARFF).hexdigest())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("EDGEFED_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("EDGEFED_OFFLINE")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFED_DATA", str(tmp_path))
    return tmp_path


def test_dry_bean_is_downloaded_once_and_again_if_the_copy_is_damaged(publisher, tmp_path):
    tables = [load("dry-bean"), load("dry-bean")]
    assert publisher.requests == 1

    next((tmp_path / "cache").rglob("*.arff")).write_bytes(ARFF[:-6])
    tables.append(load("dry-bean"))

    assert publisher.requests == 2
    assert all((t.name, values_of(t)) == ("dry-bean", [[1.5], [2.5]]) for t in tables)


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (200, archive_of(ARFF + b"9,A\n"), "wrong checksum"),
        (200, b"<html>Sign in to the WiFi</html>", "not the published archive"),
        (404, b"", "Not Found"),
        (200, None, "timed out"),
    ],
    ids=["changed", "portal", "gone", "silent"],
)
def test_a_bad_download_is_refused_and_not_kept(
    publisher, tmp_path, monkeypatch, status, body, cause
):
    publisher.status, publisher.body = status, body
    if body is None:
        monkeypatch.setattr(dry_bean, "SILENCE_TIMEOUT_S", 0.2)

    with pytest.raises(UnavailableError, match=cause):
        load("dry-bean")
    assert not list(tmp_path.rglob("*.arff"))


def test_nothing_is_downloaded_offline_or_when_the_user_has_the_file(publisher, root, monkeypatch):
    with monkeypatch.context() as offline, pytest.raises(UnavailableError, match="EDGEFED_OFFLINE"):
        offline.setenv("EDGEFED_OFFLINE", "1")
        load("dry-bean")
    (root / "dry-bean").mkdir()
    (root / "dry-bean" / "Dry_Bean_Dataset.csv").write_text("Area,Class\n7.5,A\n")

    assert values_of(load("dry-bean")) == [[7.5]]
    assert publisher.requests == 0


def test_digits_need_no_files():
    table = load("digits")

    assert (table.name, len(table), table.shape) == ("digits", 1797, (64,))
    assert default_model(table) == "bean-cnn"


def test_an_absent_or_mistyped_name_is_never_replaced():
    with pytest.raises(UnavailableError, match="EDGEFED_DATA"):
        load("plaid")
    with pytest.raises(InputError, match="'dry-bean'"):
        load("drybean")


def shard(folder, **users):
    (folder / "all.json").write_text(json.dumps({"users": list(users), "user_data": users}))
    return str(folder / "all.json")


def spelled(tokens):
    return "".join(shakespeare.ALPHABET[int(token)] for token in tokens)


def test_leaf_images_keep_their_writers_and_all_62_classes(tmp_path):
    path = shard(
        tmp_path, f2={"x": [[1.0] * 783 + [0.2]], "y": [36]}, f1={"x": [[0] * 784], "y": [10]}
    )

    table = load(path, group_by="Writer")

    assert (table.shape, len(table.class_counts)) == ((28, 28, 1), 62)
    assert (table.groups.tolist(), labels_of(table)) == (["f1", "f2"], ["10", "36"])
    assert table.x[1, 27, 26:, 0].tolist() == [255, 51]


def test_leaf_text_keeps_capitals_apart(tmp_path):
    table = load(shard(tmp_path, fool={"x": ["To b", "o bé"], "y": ["E", "e"]}))

    assert (table.vocabulary, default_model(table)) == (80, "shakespeare-lstm")
    assert (list(map(spelled, table.x)), spelled(labels_of(table))) == (["To b", "o b "], "Ee")


@pytest.mark.parametrize(
    "user",
    [
        {"x": [[1, 2]], "y": [1, 2]},
        {"x": [[1, 2], [3]], "y": [1, 2]},
        {"x": 3},
        {"x": [[1], "a"], "y": [1, 2]},
    ],
)
def test_a_broken_shard_is_named(tmp_path, user):
    with pytest.raises(InputError, match=r"all\.json.*LEAF"):
        load(shard(tmp_path, someone=user))


def test_plays_are_cut_by_speaker_into_windows_that_do_not_overlap(root):
    line = "The pump is hot and I am tired, so tired."
    scene = f"COOK\n  [Aside] {line}\n  Exit GUARD\nGUARD\n  No.\n**** SCENE ****\n  A yard\n"
    (root / "shakespeare").mkdir()
    (root / "shakespeare" / "farce.txt").write_text("  A Farce\n" + scene * 30)

    table = load("shakespeare", group_by="speaker")

    text = "".join(spelled([*x, y]) for x, y in zip(table.x, labels_of(table), strict=True))
    assert text == " ".join([line] * 30)[: 15 * 81]
    assert set(table.groups) == {"farce: COOK"}
    assert load("shakespeare", DataOptions(max_rows=3)).positions.tolist() == [0, 7, 14]


def wave(rms, harmonic=1, lag_degrees=0.0):
    angle = 2 * np.pi * 50 * np.arange(25_600) / 6400 + 0.3
    return rms * np.sqrt(2) * np.sin(harmonic * angle - np.radians(lag_degrees))


@pytest.mark.parametrize(
    ("current", "powers"),
    [
        (wave(2), [460, 460, 0, 0]),
        (wave(2, lag_degrees=60), [230, 460, 230 * 3**0.5, 0]),
        (wave(2, lag_degrees=-90), [0, 460, -460, 0]),
        (wave(4) + wave(3, harmonic=3), [920, 1150, 0, 690]),
        (wave(0), [0, 0, 0, 0]),
    ],
    ids=["heater", "coil", "capacitor", "rectifier", "off"],
)
def test_blond_powers_are_those_of_known_loads(current, powers):
    features = blond.event_features(wave(230), current)

    assert features.shape == (192, 68) and np.isfinite(features).all()
    np.testing.assert_allclose(features[:, :4], [powers] * 192, atol=1e-3)


def test_blond_cycles_start_at_the_currents_first_zero_crossing():
    current = wave(1)
    crossing = int(np.ceil((np.pi - 0.3) / (2 * np.pi) * 128))
    current[crossing + 10 * 128 :] *= 3

    active = blond.event_features(wave(230), current)[:, 0]

    np.testing.assert_allclose(active, [230] * 10 + [690] * 182)


def test_blond_mfccs_hold_a_tones_pitch_and_level():
    noise = np.random.default_rng(0).normal(0, 1e-3, 25_600)
    quiet, loud = (
        blond.event_features(wave(230), gain * (wave(1, 20) + noise))[:, 4:] for gain in (1, 10)
    )

    # 1,000 Hz is 1,000 mel, and the 64 bands divide 0 to 1,935.8 mel into 65 steps.
    assert set(idct(quiet[1:-1], norm="ortho").argmax(axis=1)) == {round(1000 / 1935.8 * 65) - 1}
    np.testing.assert_allclose(loud - quiet, [[20 * 8] + [0] * 63] * 192, atol=1e-6)


def test_blond_events_are_read_by_their_index(root):
    folder = root / "blond" / "event_snippets" / "medal-3"
    folder.mkdir(parents=True)
    index = ",Medal,Socket,Appliance,Type,Timestamp\n0,3,1,Dell 7,Monitor,2017-01-02 10_00_00\n"
    (root / "blond" / "events.csv").write_text(index)
    with h5py.File(folder / "3_1_Dell 7_2017-01-02 10_00_00.h5", "w") as file:
        file["data/block0_values"] = np.column_stack([wave(230), wave(0.2)])

    table = load("blond", group_by="medal")

    assert (table.shape, labels_of(table), table.groups.tolist()) == ((192, 68), ["Monitor"], ["3"])
    np.testing.assert_allclose(table.x[0, :, 0], 46, rtol=1e-5)
    (root / "blond" / "events.csv").write_text(index.replace("Dell", "HP"))
    with pytest.raises(InputError, match="3_1_HP 7"):
        load("blond")


def test_plaid_traces_of_any_length_become_windows_of_one_shape(root):
    (root / "plaid").mkdir()
    text = f"# Traces\n@data\n{','.join(['10'] * 100)}:0\n{','.join(['0.5,1.5'] * 400)}:7\n"
    (root / "plaid" / "PLAID_TRAIN.ts").write_text(text)

    table = load("plaid")

    assert (table.shape, labels_of(table)) == ((192, 12), ["0", "7"])
    np.testing.assert_allclose(10 ** table.x[:, 100, :3], [[10, 10, 0], [1, 1.5, 0.5]], atol=1e-3)
    (root / "plaid" / "PLAID_TRAIN.ts").write_text(text + "1,2:3\n")
    with pytest.raises(InputError, match="line 5"):
        load("plaid")
