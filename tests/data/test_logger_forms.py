"""The same readings, as loggers, serial monitors, databases and NumPy write them."""

import io
import json
import os

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from edgefed_common.data import DataOptions, DataSource, hold_out, read_table
from edgefed_common.errors import InputError
from tests.data.samples import (
    ACTIVITIES,
    AXES,
    MOTION,
    MOTION_LABELS,
    labels_of,
    motion,
    read_text,
    said,
    unscaled,
)

HEADER, ROW = "ax,ay,az,label\n", "{x},{y},{z},{label}"
PAIRS = "ax:{x},ay:{y},az:{z},label:{label}"
OBJECT = '{{"ax": {x}, "ay": {y}, "az": {z}, "label": "{label}"}}'
BARE = ("column_1", "column_2", "column_3")
BANDS = ("410", "435", "460")
NUMBERS = [str(ACTIVITIES.index(label)) for label in MOTION_LABELS]
FRAME = pd.DataFrame(MOTION, columns=AXES).assign(label=MOTION_LABELS)


def savetxt(**arguments):
    np.savetxt(text := io.StringIO(), np.c_[MOTION, list(map(int, NUMBERS))], **arguments)
    return text.getvalue()


def influx(columns, line):
    width = columns.count(",") + 1
    above = (
        f"#group,false,false,false{',false' * width}\n"
        f"#datatype,string,long,dateTime:RFC3339{',double' * width}\n"
        f"#default,_result,,{',' * width}\n,result,table,_time,{columns}\n"
    )
    return motion(",,0,2024-01-01T{time}Z," + line, above).splitlines(keepends=True)


PIVOTED = influx("ax,ay,az,state", ROW)
REORDERED = influx("state,az,ay,ax", "{label},{z},{y},{x}")
FORMS = {
    "a semicolon after each row": (motion(ROW + ";", HEADER), AXES),
    "a semicolon after a number": (
        motion("{label},{x},{y},{z};"),
        ("column_2", "column_3", "column_4"),
    ),
    "decimal commas and an empty column": (
        motion("{x};{y};{z};;{label}", "ax;ay;az;note;label\n").replace(".", ","),
        AXES,
    ),
    "empty columns and stray commas": (
        motion("{x};{y};{z};{label};;,", "ax;ay;az;label;;,,,\n", ";;;;;,,,\n").replace(".", ","),
        AXES,
    ),
    "a name in per cent": (motion(ROW, "% " + HEADER), ("% ax", "ay", "az")),
    "C strings": (motion(ROW + "\0", HEADER), AXES),
    "a row of totals": (motion("2024-03-01," + ROW, "date," + HEADER, "Total,5,540,3,\n"), AXES),
    "wavelengths": (motion(ROW, "410,435,460,fruit\n"), BANDS),
    "wavelengths after the label": (motion("{label},{x},{y},{z}", "fruit,410,435,460\n"), BANDS),
    "wavenumbers": (motion(ROW, "4000.5,3998,3995.5,oil\n"), ("4000.5", "3998", "3995.5")),
    "angles": (motion(ROW, "-45,0,45,shape\n"), ("-45", "0", "45")),
    "a row of units with a 1": (motion(ROW, HEADER + "1,m/s,1,-\n"), AXES),
    "two rows of units": (motion(ROW, HEADER + "g,g,g,\nSmp,Smp,Avg,Smp\n"), AXES),
    "a row of dashes": (motion("2024-03-01," + ROW, f"date,{HEADER},-,-,-,\n"), AXES),
    "a comment among the rows": (motion(ROW, HEADER, "# 1.5,2.5,3.5,run\n"), AXES),
    "savetxt": (savetxt(header="ax ay az label"), AXES),
    "savetxt with two separators": (savetxt(header="ax ay az label", delimiter=","), AXES),
    "savetxt with commas above spaces": (savetxt(header="ax, ay, az, label", comments="#"), AXES),
    "savetxt with several lines": (
        savetxt(header="Pump seven bench log\nax ay az state\ng g g none", footer="end 1 2 3"),
        AXES,
    ),
    "savetxt with a list": (savetxt(header="rate: 100 Hz\ncolumns: ax ay az label"), AXES),
    "savetxt with a sentence": (savetxt(header="recorded on bench three"), BARE),
    "savetxt with wavelengths": (savetxt(header="410 435 460 fruit"), BANDS),
    "the serial monitor": (motion("{time} -> " + ROW, "10:00:00.000 -> " + HEADER), AXES),
    "the serial monitor after a boot": (motion("{time} -> " + ROW, "09:59:59.0 -> IMU ok\n"), BARE),
    "Tera Term": (motion("[2024-01-01 {time}] " + ROW, HEADER), AXES),
    "a phone's terminal": (motion("{time} " + ROW, "10:00:00.000 " + HEADER), AXES),
    "Python's logging": (motion("2024-01-01 10:00:00,120 INFO " + ROW), BARE),
    "ESP-IDF's log": (motion("\x1b[0;32mI ({n}) imu: " + ROW + "\x1b[0m"), BARE),
    "a time with a zone": (motion("2024-01-01 {time} +0100," + ROW, "when," + HEADER), AXES),
    "a tag": (motion("DATA: " + ROW), BARE),
    "tuples": (motion("({x}, {y}, {z}, '{label}')"), BARE),
    "the plotter": (motion(PAIRS), AXES),
    "the plotter with tabs": (motion(PAIRS.replace(",", "\t")), AXES),
    "the plotter with spaces": (motion(PAIRS.replace(",", "  ").replace(":", ": ")), AXES),
    "the plotter with decimal commas": (motion(PAIRS.replace(",", " ")).replace(".", ","), AXES),
    "the plotter after a boot": (motion("{time} -> " + PAIRS, "rst:0x1,len:1184\nIMU ok\n"), AXES),
    "equals signs": (motion(PAIRS.replace(":", "=")), AXES),
    "JSON Lines": (motion(OBJECT), AXES),
    "JSON Lines from a broker": (motion("pump/1 " + OBJECT), AXES),
    "nested JSON Lines": (
        motion('{{"a": {{"x": {x}, "yz": [{y}, {z}]}}, "label": "{label}"}}'),
        ("a.x", "a.yz.0", "a.yz.1"),
    ),
    "printed dicts": (motion(OBJECT.replace('"', "'")), AXES),
    "a JSON list": (FRAME.to_json(orient="records", indent=1), AXES),
    "a JSON list under a name": (FRAME.to_json(orient="table"), AXES),
    "InfluxDB": ("".join(PIVOTED), AXES),
    "InfluxDB without annotations": ("".join(PIVOTED[3:]), AXES),
    "InfluxDB's tables": ("".join([*PIVOTED[:24], "\n", *REORDERED[:4], *REORDERED[24:]]), AXES),
    "InfluxDB with one field a row": (
        "\n".join(
            "".join(influx("_value,_field,_measurement,state", f"{{{a[1]}}},{a},imu,{{label}}"))
            for a in AXES
        ),
        AXES,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows_to_train_on_and_to_classify(tmp_path, form):
    text, features = FORMS[form]

    table = read_text(tmp_path, text)
    to_classify = read_text(tmp_path, text, schema=unscaled(features, ACTIVITIES))
    on_device = DataSource(tmp_path / "rows.csv", DataOptions(), tmp_path / "cache").snapshot("s")

    assert table.features == features
    assert labels_of(table) == (NUMBERS if "savetxt" in form else MOTION_LABELS)
    assert table.x.tolist() == to_classify.x.tolist() == MOTION.tolist()
    assert on_device.digest() == table.digest()


def test_a_monitors_stamps_make_the_rows_a_log(tmp_path):
    table = read_text(tmp_path, FORMS["the serial monitor"][0])

    assert (table.timed, table.timestamps[3], table.warnings) == (True, "10:00:03.120", ())


def test_units_after_a_repeated_header_get_no_prediction_and_a_failed_row_does(tmp_path):
    top = HEADER + "g,g,g,-\n"
    text = motion(ROW, top + "ovf,ovf,ovf,walk\n") + motion(ROW, top)

    table = read_text(tmp_path, text, schema=unscaled(AXES, ACTIVITIES))

    np.testing.assert_equal(table.x, [[np.nan] * 3, *MOTION, *MOTION])


@pytest.mark.parametrize("first", ["0,0,0,walk", "410,435,460,walk", "0.5,8.5,0.25,jump"])
def test_an_odd_first_row_is_still_a_row(tmp_path, first):
    text = motion(ROW, first.replace("460", "460.5") + "\n")

    assert len(read_text(tmp_path, text)) == 61


def test_numbers_that_may_be_a_header_are_named_and_the_label_settles_it(tmp_path):
    counts = np.random.default_rng(0).integers(300, 600, (40, 3))
    text = "410,437,460,fruit\n" + "".join(f"{a},{b},{c},{'xy'[a % 2]}\n" for a, b, c in counts)

    assert said(read_text(tmp_path, text), "line 1", "--label")
    assert read_text(tmp_path, text, DataOptions(label="fruit")).x.tolist() == counts.tolist()


def test_a_torn_object_keeps_its_place_and_a_late_name_is_reported(tmp_path):
    text = motion(OBJECT) * 17 + '{"ax": 1.5, "ay\n{"ax": 1, "ay": 2, "az": 3, "gx": 4}\n'

    table = read_text(tmp_path, text, schema=unscaled(AXES, ACTIVITIES))

    np.testing.assert_equal(table.x[1020:], [[np.nan] * 3, [1, 2, 3]])
    assert said(table, "JSON", "line 1021") and said(table, "'gx'", "line 1022")


def test_a_column_that_rises_like_a_clock_is_named(tmp_path):
    assert said(read_text(tmp_path, motion("{x},1{n:02}0,{label}")), "'column_2'", "--drop")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (motion(">ax:{x}\n>ay:{y}\n>az:{z}"), "one reading"),
        (motion("imu,state={label} ax={x},ay={y} 17000000000{n:02}"), "line protocol"),
        *[(FRAME.to_json(orient=way), "JSON") for way in ("columns", "index", "split", "values")],
        (FRAME.to_json(orient="records")[:-50], "JSON"),
    ],
    ids=lambda text: text[:12],
)
def test_a_form_that_is_not_read_is_refused_by_name(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path, text)


@pytest.mark.parametrize("between", [", ", " , ", " ,"])
@pytest.mark.parametrize("rows", [1, 30])
def test_whole_numbers_between_padded_commas_have_no_decimal_commas(tmp_path, between, rows):
    lines = [["a", "b", "label"], *([n * n % 11 - 7, 3 * n, "x"] for n in range(rows))]

    table = read_text(tmp_path, "".join(between.join(map(str, line)) + "\n" for line in lines))

    assert table.features == ("a", "b")
    assert next(table.scaled(unscaled("ab", ["x"]))).tolist() == [line[:2] for line in lines[1:]]


def test_a_model_whose_names_kept_their_commas_still_takes_its_file(tmp_path):
    (tmp_path / "pad.csv").write_text("label, a, b\nx, 1, 2\ny, 3, 4\n")
    released = unscaled(["a,", "b"], ["x,", "y,"])

    to_classify = read_table(tmp_path / "pad.csv", DataOptions(), schema=released)

    assert next(to_classify.scaled(released)).tolist() == [[1, 2], [3, 4]]
    assert len(read_table(tmp_path / "pad.csv", DataOptions()).rows(released)) == 2


@pytest.mark.parametrize("at", [0, 1, 30, 60])
@pytest.mark.parametrize("torn", [b"1.5,k\xc3\n", b"1.5,\xe2\x82\n", b"1.\xff\xfe\x81,warm\n"])
def test_a_torn_character_changes_no_other_line(tmp_path, at, torn):
    lines = [f"{n}.5,{('kühl', 'warm')[n % 2]}\n".encode() for n in range(60)]
    lines.insert(at, torn)

    table = read_text(tmp_path, "Temp °C,label\n".encode() + b"".join(lines))

    assert (table.features, table.class_counts) == (("Temp °C",), {"kühl": 30, "warm": 30})
    assert said(table, "broken", f"line {at + 2}")


def test_a_log_whose_first_accent_is_torn_is_still_utf8(tmp_path):
    table = read_text(tmp_path, b"a,label\n0.5,k\xc3\n" + "1.5,kühl\n".encode() * 5)

    assert table.class_counts["kühl"] == 5


@pytest.mark.parametrize(("encoding", "word"), [("shift_jis", "温度"), ("cp1251", "тепло")])
def test_another_encoding_is_read_when_named_and_offered_when_not(tmp_path, encoding, word):
    content = f"{word},label\n1.5,{word}1\n2.5,x\n".encode(encoding)

    table = read_text(tmp_path, content, DataOptions(encoding=encoding))

    assert (table.features, table.classes) == ((word,), (word + "1", "x"))
    assert said(read_text(tmp_path, content), "--encoding")


@pytest.mark.parametrize("name", ["klingon", "base64", "a\0b"])
def test_an_unknown_encoding_is_refused(name):
    with pytest.raises(InputError, match="--encoding"):
        DataOptions(encoding=name)


def random_table(seed):
    """A random table, and the files and options of a random way to save it."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    width, rows = random.integers(2, 7), random.integers(36, 90)
    x = random.normal(random.normal(0, 20, width), random.uniform(0.1, 5), (rows, width)).round(4)
    classes = ["kühl", "run", "stairs_up", "idle"][: random.integers(2, 5)]
    y = pick(np.sort, np.asarray)(random.permutation(np.arange(rows) % len(classes)))
    form = pick("csv", "csv", "comment", "bands", "pairs", "json", "influx")
    labels = pick("column", "one-hot", "file", "folder")
    names = [str(900 + 25 * n) if form == "bands" else f"größe_{n}" for n in range(width)]
    if form == "bands" and width < 3:
        labels = "column"
    between = "," if form == "influx" else pick(",", ";", "\t", " ")
    comma = between != "," and form != "json" and pick(False, True)
    end = pick("", ";") if between != ";" and form not in ("json", "influx") else ""
    stamp = "" if form in ("influx", "comment") else pick("", "10:00:{:02}.5 -> ", "[10:00:{:02}] ")
    prefix, off_on = pick("", "label_", "kind="), pick((0, 1), (False, True))
    if form == "pairs":
        prefix = prefix.replace("=", "_")
    encoding, newline = pick("utf-8", "utf-8-sig", "utf-16", "cp1252"), pick("\n", "\r\n")

    marker, marked = pick(None, -999.0, -9999.0, 65535.0, -555.5), random.integers(width)
    gaps = random.random(rows) < pick(0.05, 0.5, 0.9) if marker else np.zeros(rows, bool)
    x[gaps, marked] = marker
    # A header of numbers is known only by rows that are unlike it.
    at = None if form == "bands" else pick(None, random.integers(width + 1))
    grades = random.choice(["L", "l", "Hoch_ä", "7", "07", "x2"], rows)

    def with_grade(cells, grade):
        return cells if at is None else [*cells[:at], grade, *cells[at:]]

    def text(chosen):
        extra = {"column": ["label"], "one-hot": [prefix + c for c in classes]}.get(labels, [])
        heads, lines = [*with_grade(names, "grade"), *extra], []
        for row in chosen:
            tail = [off_on[int(n == y[row])] for n in range(len(extra))]
            values = with_grade(x[row].tolist(), str(grades[row]))
            values += [classes[y[row]]] if labels == "column" else tail
            cells = [str(value).replace(".", "," if comma else ".") for value in values]
            if form == "json":
                lines.append(json.dumps(dict(zip(heads, values, strict=True)), ensure_ascii=False))
            elif form == "pairs":
                lines.append(between.join(map(":".join, zip(heads, cells, strict=True))))
            else:
                lines.append(",,0,2024-01-01T10:00:00Z," * (form == "influx") + between.join(cells))
        above = {
            "comment": ["# Logged by the test rig", "# " + " ".join(heads)],
            "influx": ["#datatype,string,long", ",result,table,_time," + ",".join(heads)],
            "json": [],
            "pairs": [],
        }.get(form, [between.join(heads)])
        lines = [*above, *(line + end for line in lines)]
        return "".join(stamp.format(n % 60) + line + newline for n, line in enumerate(lines))

    by_name = labels in ("file", "folder")
    files = {"all.txt": range(rows)}
    if by_name:
        place = "{}.1.txt" if labels == "file" else "{}/take.txt"
        files = {place.format(name): np.flatnonzero(y == n) for n, name in enumerate(classes)}
    contents = {name: text(chosen).encode(encoding) for name, chosen in files.items()}
    x[gaps, marked] = 0  # The mean of the schema below
    keys = ["7", "hoch_ä", "l", "x2"]
    inputs = x.astype(np.float32).tolist()
    if at is not None:
        hot = ([float(grade.lower().lstrip("0") == key) for key in keys] for grade in grades)
        inputs = [[*row[:at], *own, *row[at:]] for row, own in zip(inputs, hot, strict=True)]
    options = DataOptions(
        label_from=labels if by_name else None,
        missing=(marker,) if marker == -555.5 else (),
        categorical=() if at is None else ("grade",),
    )
    schema = unscaled(with_grade(names, "grade"), classes)
    if at is not None:
        categories = tuple(with_grade([()] * width, tuple(keys)))
        shares = tuple((0.0,) * len(own) for own in categories)
        schema = replace(schema, categories=categories, shares=shares)
    return contents, options, schema, sorted(zip(inputs, (classes[n] for n in y), strict=True))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TABLES", 100))))
def test_a_random_table_in_a_random_form_is_read_back(tmp_path, seed):
    contents, options, schema, expected = random_table(seed)
    for name, content in contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)

    table = read_table(tmp_path, options)
    schema = replace(schema, markers=hold_out(table).survey().markers)
    to_classify = read_table(tmp_path, options, schema=schema)

    assert table.features == schema.features
    inputs = next(table.scaled(schema)).tolist()
    assert sorted(zip(inputs, labels_of(table), strict=True)) == expected
    assert next(to_classify.scaled(schema)).tolist() == inputs
