"""Labels that are no single column: one-hot columns, and the names of files and folders."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from edgefed.cli.data import data
from edgefed_common.data import DataOptions, read_table
from edgefed_common.errors import InputError
from tests.data.samples import AXES, MOTION_LABELS, labels_of, motion, read_text, said

HOT = ("{x},{y},{z},{hot}", "ax,ay,az,walk,sit,run\n")


@pytest.mark.parametrize(
    ("line", "header", "label"),
    [
        (*HOT, None),
        (*HOT, "walk,sit,run"),
        ("{x},{y},{z},{flags}", "ax,ay,az,pose_walk,pose_sit,pose_run\n", None),
        ("{hot},{x},{y},{z}", "walk,sit,run,ax,ay,az\n", None),
        ("{x},{hot},{y},{z},lab", "ax,label_walk,label_sit,label_run,ay,az,site\n", None),
        ("{x},{hot},{y},{z},lab", "ax,pose=walk,pose=sit,pose=run,ay,az,site\n", "pose"),
        ("{x},{y},{z},{label},{hot}", "ax,ay,az,label,is_walk,is_sit,is_run\n", None),
        ("{x},{y},{z},{label},{hot}", "ax,ay,az,label,p,q,r\n", None),
    ],
)
def test_one_hot_columns_are_one_label_and_never_features(tmp_path, line, header, label):
    table = read_text(tmp_path, motion(line, header), DataOptions(label=label))

    assert (table.features, labels_of(table)) == (AXES, MOTION_LABELS)


def test_one_of_them_as_the_label_leaves_the_others_out(tmp_path):
    table = read_text(tmp_path, motion(*HOT), DataOptions(label="run"))

    assert (table.features, table.class_counts) == (AXES, {"0": 40, "1": 20})


def test_all_rows_decide_whether_columns_are_one_hot_and_not_the_first(tmp_path):
    start = "a,p,q\n" + "".join(f"{n}.5,1,0\n" for n in range(1500))

    sorted_by_class = read_text(tmp_path, start + "0.5,0,1\n" * 300 + "0.5,1,1\n0.5,0,0\n")
    independent = read_text(tmp_path, start + "0.5,1,1\n" * 8)

    assert (sorted_by_class.features, sorted_by_class.class_counts) == (
        ("a",),
        {"p": 1500, "q": 300},
    )
    assert said(sorted_by_class, "2 rows", "line 1802")
    assert (independent.features, independent.label) == (("a", "p"), "q")


@pytest.mark.parametrize(
    ("header", "line", "label"),
    [
        ("a,site_n,site_s,label", "{n}.5,{odd},{even},{third}", "label"),
        ("a,site_n,site_s,y", "{n}.5,{odd},{even},0", "y"),
        ("a,running,door,fault", "{n}.5,1,0,0", "fault"),
    ],
)
def test_other_columns_of_0_and_1_stay_features(tmp_path, header, line, label):
    rows = [line.format(n=n * 7 % 11, odd=n % 2, even=1 - n % 2, third=n % 3) for n in range(30)]

    table = read_text(tmp_path, "\n".join([header, *rows]))

    assert (table.features, table.label) == (tuple(header.split(",")[:3]), label)


def test_a_dead_last_channel_is_no_label(tmp_path):
    with pytest.raises(InputError, match="--label"):
        read_text(tmp_path, motion("{x},{y},0", "m00,m01,m02\n"))


def recordings(folder, *names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        rows = "".join(f"{n / 8},{number}.5,{n % 3}.25\n" for n in range(6))
        (folder / name).write_text("Time (s),ax,ay\n" + rows)
    return folder


@pytest.mark.parametrize(
    ("names", "flags", "classes"),
    [
        (["shake.csv", "tap.csv"], ["--label-from", "file"], {"shake": 6, "tap": 6}),
        (
            ["wave.1.csv", "wave.2s4k.csv", "null.csv"],
            ["--label-from=file"],
            {"null": 6, "wave": 12},
        ),
        (["0.5kg.txt", "0.7kg.txt"], ["--label-from=file"], {"0.5kg": 6, "0.7kg": 6}),
        (["a/1.csv", "a/2.csv", "b/1.csv", "all.csv"], ["--label-from=folder"], {"a": 12, "b": 6}),
        (
            ["s1_up_01.csv", "s2_up_01.csv", "s1_in_02.csv"],
            ["--label-pattern=_(\\D+)_"],
            {"in": 6, "up": 12},
        ),
        (
            ["a/x/1.csv", "b/x/1.csv"],
            ["--label-from=folder", "--label-pattern=^\\w+"],
            {"a": 6, "b": 6},
        ),
    ],
)
def test_names_give_the_classes(tmp_path, names, flags, classes):
    result = CliRunner().invoke(
        data, ["inspect", str(recordings(tmp_path, *names)), "--json", *flags]
    )

    facts = json.loads(result.stdout)
    assert (facts["features"], facts["classes"]) == (["ax", "ay"], classes)


def test_edge_impulse_samples_and_arrays_take_their_class_from_their_name(tmp_path):
    options = DataOptions(label_from="file")
    payload = {"interval_ms": 16, "sensors": [{"name": "accX"}, {"name": "accY"}]}
    sample = {"protected": {"ver": "v1"}, "payload": {**payload, "values": [[1.5, 2], [3, 4.25]]}}
    (tmp_path / "wave.1.json").write_text(json.dumps(sample))
    np.savez(tmp_path / "idle.npz", x=np.ones((3, 4, 2)))

    table = read_table(tmp_path / "*.json", options)

    assert (table.features, table.x.tolist()) == (("accX", "accY"), [[1.5, 2], [3, 4.25]])
    assert (table.class_counts, table.timed) == ({"wave": 2}, True)
    assert read_table(tmp_path / "idle.npz", options).class_counts == {"idle": 3}


def test_a_label_column_is_no_feature_when_names_give_the_classes(tmp_path):
    table = read_text(tmp_path, "a,label\n0.5,1\n0.7,2\n", DataOptions(label_from="file"))

    assert (table.features, table.class_counts) == (("a",), {"rows": 2})


def test_the_flags_are_offered_where_they_would_help(tmp_path):
    recordings(tmp_path, "walks/walk_01.csv", "walks/walk_02.csv")

    for folder in (tmp_path, tmp_path / "walks"):
        with pytest.raises(InputError, match="--label-from"):
            read_table(folder)
    assert said(read_table(folder, DataOptions(label_from="file")), "'walk_01'", "--label-pattern")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"label_pattern": "("}, "--label-pattern"),
        ({"label_pattern": r"_(\d)"}, r"--label-pattern.*tap\.csv"),
        ({"label": "ax", "label_from": "file"}, "--label .*--label-from"),
    ],
)
def test_wrong_flags_are_refused(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        read_table(recordings(tmp_path, "tap.csv"), DataOptions(**options))
