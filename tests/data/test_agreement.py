import itertools

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from edgefed_common.data import DataOptions, Survey, hold_out, table_from_arrays
from edgefed_common.errors import InputError
from edgefed_server.schema import agree_schema, misfit


def rows(seed, count=200):
    return np.random.default_rng(seed).normal([20, 1000, 0], [2, 30, 1], (count, 3))


def survey(x, features=("temp", "pressure", "tilt"), classes=("idle", "run")):
    table = table_from_arrays(x, np.resize(classes, len(x)), features)
    return hold_out(table, DataOptions(holdout_share=0)).survey()


@pytest.fixture
def fleet():
    return {f"pi-{n}": survey(rows(n)) for n in range(4)}


def noticed(agreement, *words):
    return any(all(word in text for word in words) for text in agreement.notices)


def test_the_scaling_is_that_of_all_rows_whatever_the_columns_order_and_case():
    a, b, c = rows(0, 100), rows(1, 300) + 2, rows(2)
    b[::3, 0] = np.nan
    surveys = {
        "a": survey(a),
        "b": survey(b[:, ::-1], ("TILT", "Pressure", "temp"), ("RUN", "fault")),
        "c": survey(c),
    }

    schema = agree_schema(surveys).schema

    assert schema.features == ("temp", "pressure", "tilt")
    assert schema.classes == ("fault", "idle", "run")
    np.testing.assert_allclose(schema.mean, np.nanmean(np.vstack([a, b, c]), axis=0), rtol=1e-6)
    np.testing.assert_allclose(schema.scale, np.nanstd(np.vstack([a, b, c]), axis=0), rtol=1e-6)


def test_the_order_of_arrival_has_no_say():
    surveys = {
        "a": survey(rows(0)),
        "b": survey(rows(1), ("Tilt", "Temp", "Pressure"), ("IDLE", "Run")),
        "c": survey(rows(2)[:, :2], ("temp", "pressure")),
    }

    first, *others = (
        agree_schema(dict(order)) for order in itertools.permutations(surveys.items())
    )

    assert all(other == first for other in others)


def test_a_healthy_fleet_has_nothing_to_report(fleet):
    agreement = agree_schema(fleet)
    again = agree_schema(fleet, agreement.schema)

    assert again == agreement
    assert (agreement.left_out, agreement.notices) == ({}, {})
    wire = msgspec.msgpack.encode(fleet["pi-0"])
    assert msgspec.msgpack.decode(wire, type=Survey) == fleet["pi-0"]


def test_one_device_neither_adds_nor_removes_a_feature(fleet):
    fleet["a-short"] = survey(rows(8)[:, :2], ("temp", "pressure"))
    fleet["a-wide"] = survey(rows(9)[:, [0, 1, 2, 2]], ("temp", "pressure", "tilt", "rssi"))

    agreement = agree_schema(fleet)

    assert agreement.schema.features == ("temp", "pressure", "tilt")
    assert agreement.left_out == {"a-short": "lacks the column 'tilt'"}
    assert noticed(agreement, "'rssi'")


def test_a_file_without_a_header_is_matched_by_position(fleet):
    agreement = agree_schema({**fleet, "bare": survey(rows(9), None)})

    assert (agreement.schema.features, agreement.left_out) == (("temp", "pressure", "tilt"), {})
    assert noticed(agreement, "bare", "position")


def test_only_a_column_that_is_constant_in_the_whole_fleet_is_left_out():
    surveys = {f"pi-{n}": survey(rows(n, 50 + n) * [1, 0, 0] + [0, 0.1, n]) for n in range(3)}

    agreement = agree_schema(surveys)

    assert agreement.schema.features == ("temp", "tilt")
    assert noticed(agreement, "never vary", "'pressure'")


@pytest.mark.parametrize("factor", [99, 1000, 1e30])
def test_a_device_on_another_scale_is_named_and_decides_nothing(fleet, factor):
    odd = survey(rows(9) * [1, factor, 1])
    clean = agree_schema(fleet).schema

    for agreement in (
        agree_schema({**fleet, "odd": odd}),
        agree_schema({**fleet, "odd": odd}, clean),
    ):
        assert agreement.schema == clean
        assert "'pressure' on another scale" in agreement.left_out["odd"]
    assert "'pressure' on another scale" in misfit(odd, clean)
    assert misfit(survey(rows(9)), clean) is None


def test_a_device_in_fahrenheit_is_named_and_stays(fleet):
    agreement = agree_schema({**fleet, "odd": survey(rows(9) * [1.8, 1, 1] + [32, 0, 0])})

    assert noticed(agreement, "odd", "'temp'") and not agreement.left_out


def test_of_two_devices_on_different_scales_both_are_named():
    agreement = agree_schema({"a": survey(rows(0)), "b": survey(rows(1) * [1, 1000, 1])})

    assert noticed(agreement, "a has column 'pressure' on another scale")
    assert noticed(agreement, "b has column 'pressure' on another scale")


def test_one_wild_cell_costs_neither_the_device_nor_the_scaling(fleet):
    glitch = rows(9)
    glitch[5, 0] = 65535

    agreement = agree_schema({**fleet, "odd": survey(glitch)})

    assert not agreement.left_out and noticed(agreement, "odd", "'temp'")
    assert agreement.schema.scale[0] == pytest.approx(2, rel=0.1)


def test_a_claimed_row_count_weighs_at_most_the_ratio_times_the_median():
    honest = survey(np.array([[-1.0], [1.0]]), ["a"])
    greedy = replace(honest, training_rows=10**7, class_counts={"run": 10**7}, mean=(6.0,))

    schema = agree_schema({"a": honest, "b": honest, "c": greedy}, max_weight_ratio=4).schema

    assert schema.mean == pytest.approx((6 * 8 / 12,))


@pytest.mark.parametrize(
    "damage",
    [
        {"mean": (float("nan"), 0.0, 0.0)},
        {"mean": (1e300, 0.0, 0.0)},
        {"variance": (-1.0, 1.0, 1.0)},
        {"magnitude": (float("inf"), 1.0, 1.0)},
        {"present": (1.0,)},
        {"training_rows": 0},
        {"training_rows": 10**12, "class_counts": {"idle": 10**12}},
        {"held_out_rows": -1},
        {"class_counts": {"idle": 201, "run": -1}},
        {"class_counts": {"idle": 200, **{f"c{n}": 0 for n in range(999)}}},
        {"class_counts": {"\x1b[2J": 200}},
        {"features": ("temp", "TEMP", "tilt")},
        {"features": ()},
        {"shape": ()},
        {"shape": (5, 3)},
        {"vocabulary": 80},
    ],
    ids=lambda damage: "-".join(damage),
)
def test_a_broken_survey_is_left_out_and_changes_nothing(fleet, damage):
    agreement = agree_schema({"a-broken": replace(survey(rows(9)), **damage), **fleet})

    assert list(agreement.left_out) == ["a-broken"]
    assert agreement.schema == agree_schema(fleet).schema


def test_devices_that_say_the_same_share_one_notice(fleet):
    for name in fleet:
        fleet[name] = replace(fleet[name], warnings=("all", "three" if name != "pi-2" else "one"))

    assert [*agree_schema(fleet).notices] == ["all", "pi-0, pi-1, pi-3: three", "pi-2: one"]


def test_a_fleet_that_cannot_train_is_told_why():
    with pytest.raises(InputError, match=r"two classes.*'idle'"):
        agree_schema({"a": survey(rows(0), classes=["idle"])})
    with pytest.raises(InputError, match="no feature varies"):
        agree_schema({"a": survey(np.ones((9, 3)))})
    with pytest.raises(InputError, match="share none of the columns"):
        agree_schema({"a": survey(rows(0)), "b": survey(rows(1), list("xyz"))})
    with pytest.raises(InputError, match="a has no rows"):
        agree_schema({"a": replace(survey(rows(0)), training_rows=0)})


def test_a_continued_model_keeps_its_inputs_through_a_stuck_sensor_and_gains_classes(fleet):
    fixed = agree_schema(fleet).schema
    stuck = {
        name: survey(rows(7) * [0, 1, 1] + [20, 0, 0], classes=("RUN", "fault")) for name in fleet
    }

    agreement = agree_schema(stuck, fixed)

    assert agreement.schema == replace(fixed, classes=("idle", "run", "fault"))
    assert not agreement.left_out
    assert noticed(agreement, "'temp'", "vary") and noticed(agreement, "new classes", "'fault'")


def test_a_device_whose_sensor_is_stuck_is_named_and_stays(fleet):
    agreement = agree_schema({**fleet, "odd": survey(rows(9) * [1, 0, 1])})

    assert not agreement.left_out and noticed(agreement, "odd", "stuck", "'pressure'")


def test_drift_is_reported_for_a_device_and_for_the_fleet(fleet):
    fixed = agree_schema(fleet).schema

    one = agree_schema({**fleet, "pi-2": survey(rows(9) + np.array([0, 100, 0]))}, fixed)
    every = agree_schema({name: survey(rows(9) + np.array([3, 0, 0])) for name in fleet}, fixed)

    assert len(one.notices) == 1 and noticed(one, "pi-2 has drifted", "'pressure'")
    assert len(every.notices) == 1 and noticed(every, "the fleet has drifted", "'temp'")


def test_a_large_minority_on_another_scale_is_named_and_stays(fleet):
    bright = {f"bright-{n}": survey(rows(n) * [1000, 1, 1]) for n in range(2)}

    agreement = agree_schema(fleet | bright)

    assert not agreement.left_out
    assert all(noticed(agreement, name, "'temp' on another scale") for name in bright)


def test_devices_of_one_row_are_not_judged_by_it():
    x = rows(0, 500)
    surveys = {f"pi-{n}": survey(x[n : n + 1], classes=[n % 2]) for n in range(500)}

    agreement = agree_schema(surveys)

    assert (agreement.left_out, agreement.notices) == ({}, {})
    np.testing.assert_allclose(agreement.schema.scale, x.std(axis=0), rtol=1e-5)


def test_every_device_that_stays_fits_the_schema():
    surveys = {f"pi-{n}": survey(rows(n) * [1, 0, 1]) for n in range(2)}

    agreement = agree_schema({**surveys, "bare": survey(rows(9) * [1, 0, 1], None)})

    assert list(agreement.left_out) == ["bare"] and "add a header" in agreement.left_out["bare"]


def test_a_device_that_numbers_the_classes_which_the_others_name_is_left_out(fleet):
    numbered = {"shed": survey(rows(9), classes=(0, 1))}
    agreement = agree_schema(fleet | numbered)
    assert ([*agreement.left_out], agreement.schema.classes) == (["shed"], ("idle", "run"))
    assert [*agree_schema({"pi": fleet["pi-0"]} | numbered).notices.values()] == ["objection"]
    mixed = {"loft": survey(rows(8), classes=("idle", "0"))}
    for surveys in (fleet, numbered, fleet | numbered | mixed):
        assert not agree_schema(surveys).left_out


def labelled(label, classes=("idle", "run"), given=False, **more):
    return replace(survey(rows(9), classes=classes, **more), label=label, label_given=given)


def test_a_device_that_guessed_another_label_column_is_left_out():
    surveys = {"a": labelled("fault"), "b": labelled("Fault"), "c": labelled("site", ("n", "s"))}
    agreement = agree_schema(surveys)
    assert agreement.schema.classes == ("idle", "run")
    assert all(word in agreement.left_out["c"] for word in ("'site'", "'fault'", "--label"))


def test_two_devices_that_guessed_different_label_columns_are_refused_unless_one_was_told():
    site = labelled("site", ("north", "south"))
    with pytest.raises(InputError, match=r"a: 'fault'.*b: 'site'.*--label"):
        agree_schema({"a": labelled("fault"), "b": site})
    assert [*agree_schema({"a": labelled("fault", given=True), "b": site}).left_out] == ["b"]


def test_numbered_labels_do_not_hide_that_one_devices_label_is_the_others_feature():
    usual = labelled("fault", (0, 1), features=("temp", "pressure", "door"))
    swapped = labelled("door", (0, 1), features=("temp", "pressure", "fault"))
    assert "--label" in agree_schema({"a": usual, "b": usual, "c": swapped}).left_out["c"]


def test_label_columns_of_different_names_and_the_same_classes_train_together():
    agreement = agree_schema({"a": labelled("Class"), "b": labelled("label")})
    assert not agreement.left_out and noticed(agreement, "'Class'", "'label'")


@pytest.mark.parametrize("repeats", [1, 8])
@pytest.mark.parametrize("continued", [False, True])
def test_serial_numbers_among_one_devices_labels_become_no_classes(fleet, repeats, continued):
    labels = [f"SN{n}" for n in range(900)] * repeats + ["idle", "run"] * 50
    serials = {"odd": survey(rows(9, len(labels)), classes=labels)}
    agreement = agree_schema(fleet | serials, agree_schema(fleet).schema if continued else None)
    assert agreement.schema.classes == ("idle", "run")
    assert noticed(agreement, "odd", "900")


def test_a_rare_class_of_one_device_is_kept(fleet):
    rare = {"odd": survey(rows(9), classes=["idle"] * 198 + ["fault"] * 2)}
    assert agree_schema(fleet | rare).schema.classes == ("fault", "idle", "run")


def test_a_model_that_must_do_without_many_columns_is_objected_to():
    wide = survey(rows(1)[:, [0, 1, 2, 2]] + np.arange(4), ("temp", "pressure", "tilt", "rssi"))
    agreement = agree_schema({"wide": wide, "short": survey(rows(0)[:, :2], ("temp", "pressure"))})
    [(text, level)] = agreement.notices.items()
    assert level == "objection" and all(word in text for word in ("short", "'tilt'", "'rssi'"))


def test_a_new_column_is_reported_as_unused_and_not_as_filled_in(fleet):
    wide = survey(rows(9)[:, [0, 1, 2, 2]], ("temp", "pressure", "tilt", "rssi"))
    filled = replace(wide, warnings=("column 'rssi': 9 missing cells, filled with the mean",))
    agreement = agree_schema(fleet | {"new": filled}, agree_schema(fleet).schema)
    assert noticed(agreement, "'rssi'", "new") and not noticed(agreement, "filled")


@pytest.mark.parametrize("field", ["variance", "mean"])
def test_one_devices_part_in_the_scaling_is_bounded(fleet, field):
    claims = {"variance": (180.0**2, 2700.0**2, 90.0**2), "mean": (180.0, 3400.0, 80.0)}
    agreement = agree_schema(fleet | {"odd": replace(survey(rows(9)), **{field: claims[field]})})
    assert (np.divide(agreement.schema.scale, (2, 30, 1)) < 4.5).all()
    assert noticed(agreement, "odd")


def test_a_device_whose_own_class_lies_far_out_counts_in_full(fleet):
    far = rows(9) + np.array([80, 1200, 0])
    schema = agree_schema(fleet | {"odd": survey(far, classes=["fault"])}).schema
    everything = np.vstack([*map(rows, range(4)), far])
    np.testing.assert_allclose(schema.scale, everything.std(axis=0), rtol=1e-5)
