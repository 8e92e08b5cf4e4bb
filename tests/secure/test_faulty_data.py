"""The server sees no device's figures, so each device finds its own faults."""

import numpy as np
import pytest

from edgefed_common.data import DataOptions, hold_out
from edgefed_common.data.read import read_table
from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from edgefed_server.training import check_settings
from tests.secure.wire import Wire
from tests.training.harness import edited

LEVEL = 12
"""Added to every cell, which keeps them all above 0."""


def run(table, path, **faults):
    def spoil(name, own):
        return edited(own, lambda x, _: faults.get(name.replace("-", "_"), len)(x))

    raised = edited(table, lambda x, _: np.add(x, LEVEL, out=x))
    wire = Wire(raised, path, clients=5, spoil=spoil)
    return wire, wire.run(rounds=1)


def setting(cells, column, value):
    return lambda x: x.__setitem__((cells, column), value)


def times(column, factor):
    return lambda x: np.multiply(x[:, column], factor, out=x[:, column])


@pytest.mark.slow
def test_faulty_columns_are_named_and_decide_neither_scaling_nor_ranges(large_table, tmp_path):
    sound, summary = run(large_table, tmp_path / "sound")
    assert not summary.warnings
    faulty, summary = run(
        large_table,
        tmp_path / "faulty",
        client_0=setting(slice(5), 0, np.arange(1, 6) * 1e12),
        client_1=setting(slice(None), 1, 0),
        client_2=setting(slice(None), 2, np.nan),
        client_3=times(3, 0.01),
    )
    for name, fault, column in (
        ("client-0", "far outside", "'a'"),
        ("client-1", "stuck", "'b'"),
        ("client-2", "no values", "'c'"),
        ("client-3", "another scale", "'d'"),
    ):
        (text,) = [text for text in summary.warnings if name in text]
        assert fault in text and column in text
    schema = faulty.folder.schema()
    assert schema.scale[0] == pytest.approx(sound.folder.schema().scale[0], rel=0.05)
    assert schema.mean[1] < 6 * schema.scale[1]
    rows = large_table.values(slice(None))[:, 1] + LEVEL
    assert 0 < schema.ranges[1][0] < rows.min() and rows.max() < schema.ranges[1][1]


@pytest.mark.slow
def test_a_unit_a_hundred_times_smaller_is_left_out_wherever_its_bin_lies(large_table, tmp_path):
    for level in (1, 2):
        faults = {f"client_{n}": times(3, level * (100 if n == 2 else 1)) for n in range(5)}
        _, summary = run(large_table, tmp_path / str(level), **faults)
        assert [*summary.left_out] == ["client-2"]
        assert any("test rows" in text and "client-2" in text for text in summary.warnings)


@pytest.mark.slow
def test_a_round_that_dropout_leaves_with_too_few_says_so(table, tmp_path):
    wire = Wire(table, tmp_path, clients=3)
    summary = wire.run(rounds=1, dropout=0.99)
    assert wire.told("no update", "--dropout")
    assert not any(text.endswith(".") for text in summary.warnings)


def test_an_outline_has_the_readers_warnings_without_a_count_or_a_line(tmp_path):
    rows = [f"{n * 7 % 23},{n * 5 % 17},word{n % 3},{'ab'[n % 2]}" for n in range(200)]
    rows[40:77] = ["12 cm,-9999,word0,a"] * 37
    (path := tmp_path / "log7.csv").write_text("\n".join(["t1,v,note,label", *rows, ""]))
    warnings = hold_out(read_table(path, DataOptions())).survey().outline().warnings
    assert any("'t1': no plain number" in text for text in warnings)
    assert any("left out column 'note'" in text for text in warnings)
    assert not any(map(str.isdigit, " ".join(warnings).replace("'t1'", "")))


def test_two_named_devices_are_refused_before_any_wait():
    with pytest.raises(InputError, match=r"--secure-aggregation.*3.*--devices"):
        check_settings(Settings(secure_aggregation=True, devices=("a", "b")))
