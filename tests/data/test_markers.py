"""Values that mean "no reading": what one table shows, and what the fleet makes of it."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from edgefed_common.data import DataOptions, DataSource, hold_out, read_table, table_from_arrays
from edgefed_common.data.markers import USUAL_MARKERS, marker_text
from edgefed_common.data.options import take_options
from edgefed_common.data.read import table_from_frame
from edgefed_common.errors import InputError
from edgefed_server.schema import Circumstances, agree_schema
from tests.conftest import ROOT
from tests.data.samples import arrays_of, read_text, said, text_of

ROWS = 1000
RANDOM = np.random.default_rng(0)
ROOM = RANDOM.normal(20, 2, ROWS).round(2)
WIDE = RANDOM.integers(-500, 501, ROWS).astype(float)
LABELS = np.resize(["idle", "run"], ROWS)


def marked(column, value, count, start=3):
    column = np.array(column, float)
    column[start : start + count] = value
    return column


def table_of(column, **options):
    x = np.column_stack([np.resize(ROOM, len(column))[::-1], column])
    labels = np.resize(LABELS, len(column))
    return table_from_arrays(x, labels, ("other", "temp"), options=take_options(options))


def markers_of(column, **options):
    markers = table_of(column, **options).markers
    return markers[1] if markers else ()


@pytest.mark.parametrize("value", USUAL_MARKERS)
@pytest.mark.parametrize("count", [1, 50, 900, ROWS])
def test_a_usual_marker_is_found_however_much_of_its_column_it_is(value, count):
    table = table_of(marked(ROOM, value, count, start=0))
    assert table.markers == ((), (value,))
    assert said(table, marker_text(value), "'temp'", f"{count:,} cell", "--missing none")


def test_the_manual_lists_the_usual_markers():
    words = (ROOT / "docs" / "data.md").read_text().replace(",", " ").split()
    assert {marker_text(value) for value in USUAL_MARKERS} <= {w.rstrip(".") for w in words}


@pytest.mark.parametrize(
    ("column", "found"),
    [
        (marked(RANDOM.exponential(220, ROWS) + 7, -200, 900), (-200,)),
        (marked(RANDOM.uniform(-2, 3000, ROWS), -200, 1), (-200,)),
        (marked(RANDOM.normal(-60, 5, ROWS), -127, 9), (-127,)),
        (marked(RANDOM.normal(101_325, 300, ROWS), 65535, 9), (65535,)),
        (marked(RANDOM.integers(4096, size=ROWS), 65535, 9), (65535,)),
        (marked(marked(ROOM, -999, 30), -9999, 1, start=90), (-999, -9999)),
        (marked(marked(ROOM, -999, 30), -5000, 1, start=90), (-999,)),
        (marked(marked(ROOM, -999, 1), 1e9, 2, start=90), (-999,)),
        (marked(np.zeros(ROWS), -999, 5), (-999,)),
        ([20.5, -999, 21.5], (-999,)),
    ],
    ids=[
        *("most of a wide, positive column", "hardly ever negative", "signal strength"),
        *("below its column", "12 bits", "two markers", "a glitch beyond it"),
        *("a glitch at the other end", "a silent channel", "three rows"),
    ],
)
def test_a_value_that_stands_apart_is_a_marker(column, found):
    assert markers_of(column) == found


@pytest.mark.parametrize(
    "column",
    [
        marked(WIDE, -200, 300),
        marked(RANDOM.integers(-200, 201, ROWS), -200, 50),
        marked(RANDOM.integers(65536, size=ROWS), 65535, 50),
        marked(RANDOM.integers(60000, size=ROWS), 65535, 5),
        RANDOM.lognormal(8, 2, ROWS).clip(max=65535),
        (RANDOM.standard_t(1, ROWS) * 300).clip(-32768, 32767).round(),
        marked(marked(RANDOM.normal(0, 4, ROWS), [-350, -150, 420], 3), -200, 1, start=90),
        marked(RANDOM.normal(-196, 0.3, ROWS), -200, 5),
        marked(RANDOM.normal(1013, 1, ROWS), 999, 1),
        RANDOM.choice([-200, 0, 200, 400], ROWS),
        RANDOM.choice([0, 65535], ROWS),
        marked(ROOM, -555, 50),
    ],
    ids=[
        *("inside", "at the bottom", "busy ADC", "nearly full ADC", "saturated light"),
        *("clipped shocks", "a rare shock", "liquid nitrogen", "a low", "steps", "a switch"),
        "not on the list",
    ],
)
def test_any_other_is_a_measurement(column):
    assert markers_of(column) == ()


def test_missing_names_more_for_every_column_or_turns_the_search_off():
    column = marked(marked(ROOM, -999, 5), -5.5, 7, start=90)
    table = table_of(column, missing="-5.5, 0,NaN")
    assert table.markers == ((-5.5, 0), (-5.5, 0, -999))
    assert said(table, "-5.5", "'temp'", "7 cells", "--missing")
    assert markers_of(column, missing="None") == ()
    assert markers_of(column, missing=["none", np.float64(-5.5)]) == (-5.5,)
    for wrong in ("-99g", range(9)):
        with pytest.raises(InputError, match="--missing"):
            take_options({"missing": wrong})


def test_every_source_gives_the_same_markers_and_statistics(tmp_path):
    column = marked(ROOM, -999.9, 60)
    frame = pd.DataFrame({"temp": column, "label": LABELS})
    frame.to_csv(tmp_path / "log.csv", index=False, sep=";", decimal=",")
    np.savez(tmp_path / "rows.npz", x=column[:, None].astype("f4"), y=LABELS)
    windows = np.stack([column, ROOM], axis=1).reshape(-1, 10, 2)
    tables = [
        read_table(tmp_path / "log.csv"),
        DataSource(tmp_path / "log.csv", DataOptions(), tmp_path / "cache").snapshot("a"),
        DataSource(tmp_path / "log.csv", DataOptions(), tmp_path / "cache").snapshot("b"),
        read_table(tmp_path / "rows.npz"),
        table_from_frame(frame),
        table_from_arrays(windows, LABELS[:100]),
    ]
    for table in tables:
        survey = hold_out(table, DataOptions(holdout_share=0)).survey()
        assert (survey.markers[0], survey.present[0]) == ((-999.9,), 0.94)
        assert survey.variance[0] == pytest.approx(ROOM[column > 0].var())
        readings = ROOM[column > 0]
        assert 0 < readings.min() - survey.low[0] <= readings.std() / 4
        assert 0 < survey.high[0] - readings.max() <= readings.std() / 4


def test_a_table_in_many_parts_is_judged_whole():
    calm = np.resize(ROOM, 200_000)
    assert markers_of(marked(calm, -200, 1, start=150_000)) == (-200,)
    assert markers_of(marked(np.concatenate([calm, WIDE]), -200, 5)) == ()


def test_finding_a_marker_moves_no_row_and_one_in_a_held_out_row_is_found(tmp_path):
    def held_out(column, **options):
        rows = [("temp", "label"), *zip(column, LABELS, strict=False)]
        table = read_text(tmp_path, text_of(rows), take_options(options))
        data = hold_out(table)
        return data.held_out_table.positions.tolist(), data.survey().markers

    column = marked(ROOM, -999, 300)
    assert held_out(column)[0] == held_out(column, missing="none")[0]
    row = next(n for n in range(1, 99) if n in held_out(marked(ROOM[:99], -999, 1, n))[0])
    assert held_out(marked(ROOM, -999, 1, row))[1] == ((-999,),)


def survey(column, **options):
    return hold_out(table_of(column, **options)).survey()


def noticed(agreement, *words):
    return any(all(word in text for word in words) for text in agreement.notices)


def test_the_fleet_has_the_union_and_every_device_treats_it_as_missing():
    untold = table_of(marked(ROOM, -5, 1, start=0), missing="none")
    surveys = {
        "dead": survey(np.full(ROWS, -127)),
        "gaps": survey(marked(ROOM, -999, 100)),
        "told": survey(ROOM, missing=-5),
        "clean": survey(ROOM),
    }
    agreement = agree_schema(surveys)
    schema = agreement.schema
    assert (schema.markers, agreement.left_out) == (((-5,), (-999, -127, -5)), {})
    assert (schema.mean[1], schema.scale[1]) == pytest.approx((20, 2), abs=0.2)
    assert noticed(agreement, "-999", "'temp'")
    assert arrays_of(hold_out(untold).training(schema))[0][0, 1] == 0
    assert arrays_of(untold.rows(replace(schema, markers=())))[0][0, 1] < -10


@pytest.mark.parametrize(
    "claim", [survey(np.full(ROWS, -200)), survey(WIDE, missing=-200)], ids=["found", "told"]
)
def test_one_device_makes_no_marker_of_anothers_measurement(claim):
    agreement = agree_schema({"odd": claim, "wide": survey(WIDE)})
    assert not agreement.schema.markers or agreement.schema.markers[1] == ()
    assert noticed(agreement, "-200", "odd", "wide", "'temp'", "--missing")


def test_one_device_does_not_cost_the_others_their_marker():
    column = marked(ROOM, -555, 50)
    surveys = {name: survey(column, missing=-555) for name in "abc"} | {"forgot": survey(column)}
    agreement = agree_schema(surveys)
    assert agreement.schema.markers[1] == (-555,) and noticed(agreement, "forgot", "--missing -555")
    assert agreement.schema.scale[1] < column.std() / 5


def test_a_device_can_neither_flood_the_markers_nor_send_nonsense():
    sound = survey(ROOM)
    for markers in (((), tuple(range(-99, 0))), ((), (np.nan,)), ((1.0,),)):
        agreement = agree_schema({"a": sound, "b": sound, "odd": replace(sound, markers=markers)})
        assert ([*agreement.left_out], agreement.schema.markers) == (["odd"], ())


def test_a_continued_model_keeps_its_markers_and_gains_others():
    first = agree_schema({"a": survey(marked(ROOM, -999, 5))}).schema
    later = agree_schema({"a": survey(marked(ROOM, 65535, 5))}, first).schema
    assert later == replace(first, markers=((), (-999, 65535)))


def released(column):
    return replace(survey(column, missing="none"), low=(), high=())


@pytest.mark.parametrize(
    ("column", "is_marker", "left_out"),
    [
        (ROOM, True, False),
        (marked(ROOM, -200, 1, start=0), True, True),
        (marked(ROOM, -200, 300), True, True),
        (np.full(ROWS, -200), True, True),
        (WIDE, False, False),
    ],
    ids=["clean", "one cell", "many", "all", "a measurement"],
)
def test_a_released_agent_stays_unless_its_rows_may_have_a_marker(column, is_marker, left_out):
    surveys = {"new": survey(marked(ROOM, -200, 5)), "old": released(column)}
    agreement = agree_schema(surveys, circumstances=Circumstances({"old": ["markers"]}))
    assert (bool(agreement.schema.markers), bool(agreement.left_out)) == (is_marker, left_out)
    if left_out:
        assert all(word in agreement.left_out["old"] for word in ("-200", "'temp'", "upgrade"))
        assert agreement.schema.scale[1] == pytest.approx(2, abs=0.2)


@pytest.mark.slow
def test_air_quality_has_one_marker_in_every_column_and_other_real_data_has_none(shared_data):
    [path] = (shared_data / "air-quality").glob("*.csv*")
    table = read_table(path, DataOptions(label="CO(GT)"), task="regression")
    assert "NMHC(GT)" in table.features and set(table.markers) == {(-200,)}
    for path, label in (("dry-bean/*.csv", None), ("room-occupancy/*.csv", None)):
        assert read_table(shared_data / path, DataOptions(label=label)).markers == ()
