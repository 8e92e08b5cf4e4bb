"""firmware_esp32/test/power_cuts.c and baseline_cuts.c check each cut.

Here their counts show that they made them all.
"""

import math

import pytest

from tests.firmware.bundles import bundle, mixed_bundle, packed_bundle
from tests.firmware.series import of_anomalies, of_quantity, series_bundle, windowed

pytestmark = pytest.mark.slow

WAYS_TO_TEAR = 4


def test_after_a_cut_at_any_write_or_erase_the_old_or_the_new_model_boots(run_rig, state):
    # The first fills an empty device, the second the empty slot, the third overwrites the first.
    key = state.signing_key()
    bundles = [
        bundle(key, 1, padding_bytes=4500, format_=1),
        mixed_bundle(key, 2, padding_bytes=100),
        mixed_bundle(key, 3, padding_bytes=8500),
        bundle(key, 4, padding_bytes=100, format_=1),
        packed_bundle(key, 5),
        series_bundle(key, of_quantity(windowed(window=4, smooth=2)), 6),
        series_bundle(key, of_anomalies(), 7),
    ]
    updates = run_rig("power_cuts", *bundles)

    assert [(update["old"], update["new"]) for update in updates] == [(n, n + 1) for n in range(7)]
    for update, content in zip(updates, bundles, strict=True):
        sectors, chunks = math.ceil(len(content) / 4096), math.ceil(len(content) / 1024)
        record, header, erases_and_marks = 4, 1, 2 * sectors - 1
        assert update["operations"] == record + header + erases_and_marks + chunks
        assert update["kept"] + update["switched"] == WAYS_TO_TEAR * update["operations"]
        assert update["switched"] == 1, "only the last write, and only whole, switches models"
        assert (update["resumed"] > 0) == (sectors > 1)


def test_after_a_cut_at_any_write_or_erase_the_old_or_the_new_baseline_is_in_force(run_rig, state):
    # 64 + 3 * 32 bytes, and 24 for each of the last 360 rows, are three sectors.
    stores = run_rig("baseline_cuts", series_bundle(state.signing_key(), of_anomalies()), "1200")

    erases, body, mark, striking = 3, 1, 1, [0, 1, 1]
    for store, struck in zip(stores, striking, strict=True):
        assert store["operations"] == erases + body + mark + struck
        assert store["kept"] + store["switched"] == WAYS_TO_TEAR * store["operations"]
        assert store["switched"] == 1 + WAYS_TO_TEAR * struck, "only the whole mark switches"
