"""WAV files as SciPy and the standard library write them."""

import wave

import numpy as np
import pytest
from scipy.io import wavfile

from edgefed_common.data import DataOptions, read_table
from edgefed_common.errors import InputError
from tests.data.samples import said
from tests.streams.logs import windowed

TONE = np.rint(12_000 * np.sin(np.arange(900) / 5)).astype(np.int16)
BY_FILE = DataOptions(label_from="file")


def read(path):
    return read_table(path, BY_FILE).values(slice(None))[:, 0]


@pytest.mark.parametrize(
    ("samples", "tolerance"),
    [
        (TONE, 0),
        (TONE.astype(np.int32) << 16, 0),
        (np.float32(TONE / 32768), 0),
        (TONE / 32768, 0),
        (np.uint8(TONE // 256 + 128), 256),
    ],
    ids=["16 bits", "32 bits", "float", "double", "8 bits"],
)
def test_every_width_gives_the_same_samples(tmp_path, samples, tolerance):
    wavfile.write(tmp_path / "hum.wav", 8000, samples)
    assert read(tmp_path / "hum.wav") == pytest.approx(TONE, abs=tolerance)


def test_24_bits_do_too(tmp_path):
    with wave.open(str(tmp_path / "hum.wav"), "wb") as file:
        file.setparams((1, 3, 8000, 0, "NONE", ""))
        file.writeframes(b"".join((int(x) << 8).to_bytes(3, "little", signed=True) for x in TONE))
    assert read(tmp_path / "hum.wav").tolist() == TONE.tolist()


def test_two_channels_are_averaged_with_a_warning(tmp_path):
    wavfile.write(tmp_path / "hum.wav", 8000, np.stack([TONE, 0 * TONE], axis=1))
    assert read(tmp_path / "hum.wav") == pytest.approx(TONE / 2)
    assert said(read_table(tmp_path, BY_FILE), "hum.wav", "channels")


def test_a_file_at_another_rate_is_passed_over_and_named(tmp_path):
    for name, rate in (("a", 8000), ("b", 16_000), ("c", 8000)):
        wavfile.write(tmp_path / f"{name}.wav", rate, TONE)
    table = read_table(tmp_path, BY_FILE)
    assert [*table.class_counts] == ["a", "c"] and said(table, "b.wav", "16,000 Hz")


@pytest.mark.parametrize("length", range(12, 44, 5))
def test_a_file_that_is_cut_within_its_header_is_refused(tmp_path, length):
    wavfile.write(path := tmp_path / "hum.wav", 8000, TONE)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"hum\.wav"):
        read(path)


def test_a_short_sound_gives_one_window_with_silence_and_none_of_its_neighbour(tmp_path):
    wavfile.write(tmp_path / "long.wav", 8000, TONE)
    wavfile.write(tmp_path / "short.wav", 8000, TONE[:100])
    table = windowed(tmp_path, 400, 250, label_from="file", holdout_share=0)._training
    windows = table.values(slice(None))[..., 0].tolist()
    expected = [TONE[:400], TONE[250:650], TONE[500:], np.append(np.zeros(300), TONE[:100])]
    assert sorted(windows) == sorted(own.tolist() for own in expected)
    assert (table.class_counts, table.sample_rate) == ({"long": 3, "short": 1}, pytest.approx(8000))
