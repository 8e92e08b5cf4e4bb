import gzip
import io
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from edgefed_common.data import DataOptions, limits, read_table
from edgefed_common.errors import InputError
from tests.data.samples import (
    HEADER,
    LABELS,
    ROWS,
    VALUES,
    labels_of,
    read_text,
    said,
    text_of,
    values_of,
)

TABLE = [HEADER, *ROWS]
CLEAN = text_of(TABLE)
COMMAS = [[cell.replace(".", ",") for cell in row] for row in TABLE]
TYPED = [[*values, label] for values, label in zip(VALUES, LABELS, strict=True)]


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def parquet_file():
    columns = dict(zip(HEADER, zip(*TYPED, strict=True), strict=True))
    parquet.write_table(pa.table(columns), content := io.BytesIO())
    return content.getvalue()


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


SAVED = {
    "clean": CLEAN,
    "tabs": text_of(TABLE, delimiter="\t"),
    "pipes": text_of(TABLE, delimiter="|"),
    "spaces": text_of(TABLE, delimiter=" "),
    "semicolons and decimal commas": text_of(COMMAS, delimiter=";"),
    "quoted decimal commas": text_of(COMMAS),
    "all quoted": text_of(TABLE, quoting=1),
    "single quotes": text_of(TABLE, quoting=1, quotechar="'"),
    "padded": CLEAN.replace(",", " , "),
    "separator at each end": CLEAN.replace("\n", ",\n"),
    "separator after rows only": text_of([HEADER, *([*row, ""] for row in ROWS)]),
    "empty first column": text_of([["", *row] for row in TABLE]),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Pump 7, March 2026\nExported by the logger\n\n" + CLEAN,
    "padded title": "Pump log,,,\nRows,6,,\n,,,\n" + CLEAN,
    "excel's hint": "sep=;\n" + text_of(COMMAS, delimiter=";"),
    "numpy's header": "# " + CLEAN,
    "units": text_of([HEADER, ["°C", "hPa", "1/min", "-"], *ROWS]),
    "repeated header": text_of([HEADER, *ROWS[:3], HEADER, *ROWS[3:]]),
    "footer": CLEAN + "End of report\n",
    "r's row numbers": text_of([HEADER, *([n + 1, *row] for n, row in enumerate(ROWS))]),
    "thousands": CLEAN.replace("1013.25", '"1,013.25"').replace("28500", '"28,500"'),
    "negative in brackets": CLEAN.replace("-0.75", "(0.75)"),
    "typographic minus": CLEAN.replace("-0.75", "\u22120.75"),
    "label in another case": CLEAN.replace("7300,idle", "7300, IDLE "),
    "label in wide letters": CLEAN.replace("7300,idle", "7300,\uff49\uff44\uff4c\uff45"),
    "label in colour": CLEAN.replace("7300,idle", "7300,\x1b[32midle\x1b[0m"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode()),
    "arff": (
        "% pumps\n@relation pumps\n@attribute 'Température' real\n@ATTRIBUTE pressure numeric\n"
        "@attribute rpm integer\n@attribute State{idle,arrêt,'running fast'}\n@data\n% rows\n"
        + text_of(ROWS).replace("running fast", "'running fast'")
    ),
    "xlsx": workbook([HEADER, *TYPED]),
    "xlsx with a cover and a title": workbook([["About"]], [["Pump 7"], [], HEADER, *TYPED]),
    "xlsx with a note": workbook([HEADER, *TYPED[:5], [*TYPED[5], None, "check this"]]),
    "parquet": parquet_file(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, how):
    table = read_text(tmp_path, SAVED[how])

    assert table.features == tuple(HEADER[:3])
    assert values_of(table) == VALUES
    assert labels_of(table) == LABELS


def test_a_clean_file_has_no_warnings(tmp_path):
    assert read_text(tmp_path, CLEAN).warnings == ()


def test_the_digest_follows_the_content_and_not_the_format(tmp_path):
    digests = {read_text(tmp_path, SAVED[how]).digest() for how in ("clean", "xlsx", "arff")}
    edits = (CLEAN.replace("950", "951"), CLEAN.replace("640,running fast", "640,idle"))

    assert len(digests) == 1
    assert len(digests | {read_text(tmp_path, text).digest() for text in edits}) == 3


def test_the_encoding_is_found_when_the_first_accent_comes_late(tmp_path):
    text = "a,label\n" + "0.5,plain\n" * 40_000 + "1.5,arrêt\n"

    for encoding in ("utf-8", "cp1252"):
        assert read_text(tmp_path, text.encode(encoding)).class_counts["arrêt"] == 1


def test_the_first_row_of_a_file_without_a_header_is_data(tmp_path):
    table = read_text(tmp_path, "\n" + text_of(ROWS))

    assert values_of(table) == VALUES
    assert table.features == ("column_1", "column_2", "column_3")


@pytest.mark.parametrize("header", ["0,1,2,3", "400,410,420,class"])
def test_a_header_of_numbers_is_no_row(tmp_path, header):
    table = read_text(tmp_path, f"{header}\n0.5,0.25,0.75,1\n0.1,0.2,0.3,0\n")

    assert (len(table), table.features) == (2, tuple(header.split(",")[:3]))


def test_a_comma_that_could_mean_either_needs_the_decimal_option(tmp_path):
    text = "a;label\n1,250;x\n2,500;y\n"

    with pytest.raises(InputError, match=r"'1,250'.*line 2 .*--decimal"):
        read_text(tmp_path, text)
    assert values_of(read_text(tmp_path, text, DataOptions(decimal="comma"))) == [[1.25], [2.5]]
    assert values_of(read_text(tmp_path, text, DataOptions(decimal="point"))) == [[1250], [2500]]


def test_a_point_that_could_separate_thousands_is_named(tmp_path):
    table = read_text(tmp_path, "a;label\n950;x\n1.250;y\n2.500;x\n28.395;y\n")

    assert said(table, "'a'", "'1.250'", "--decimal comma")


def test_a_folder_is_one_table_with_columns_matched_by_name(tmp_path):
    (tmp_path / "2.csv").write_text("a,b,label\n1.5,2.5,x\n")
    (tmp_path / "10.tsv.gz").write_bytes(gzip.compress(b"LABEL\tB\tA\tc\nX\t4.5\t3.5\t7.5\n"))
    (tmp_path / "README.md").write_text("Pump logs")

    table = read_table(tmp_path)

    assert table.features == ("a", "b", "c")
    np.testing.assert_equal(values_of(table), [[1.5, 2.5, np.nan], [3.5, 4.5, 7.5]])
    assert list(table.class_counts.values()) == [2]
    assert said(table, "'c'", "1 missing cell", "line 2 of 2.csv")
    assert said(table, "README.md")


REFUSED = {
    "empty": b"",
    "no rows": text_of([HEADER]),
    "4 columns.* 6 cells": CLEAN.replace(".", ","),
    "line 3 .* quote": CLEAN.replace("arrêt", '"arrêt'),
    "'rpm'": CLEAN.replace("pressure", "RPM"),
    "line 5 .* order": text_of([HEADER, *ROWS[:3], HEADER[::-1], *ROWS[3:]]),
    "damaged gzip": gzip.compress(CLEAN.encode())[:-20],
    "damaged xlsx": SAVED["xlsx"][:-100],
    "damaged Parquet": SAVED["parquet"][:-100],
    "Excel": b"\xd0\xcf\x11\xe0" + bytes(100),
    "unpack": zipped(rows=CLEAN),
    "--encoding": bytes(range(128, 256)) * 9 + b"\n",
    "not text": bytes(range(1, 256)) * 9,
    "tar archive": bytes(257) + b"ustar" + bytes(250) + CLEAN.encode(),
    "sparse ARFF": "@relation r\n@attribute a real\n@attribute label {x}\n@data\n{0 1,1 x}\n",
    "1,048,576": "1," * 600_000,
    "10,001 columns": "1," * 10_000 + "x\n",
    "1,000 classes": "a,label\n" + "".join(f"0.5,c{n}\n" for n in range(1001)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_unusable_file_is_refused_with_the_cause(tmp_path, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path, REFUSED[cause])


def test_a_missing_file_suggests_the_nearest(tmp_path):
    (tmp_path / "pumps.csv").touch()

    with pytest.raises(InputError, match=r"'pumps\.csv'"):
        read_table(tmp_path / "pump.csv")


def test_a_gzip_file_is_refused_as_soon_as_it_expands_past_the_limit(tmp_path):
    # The damaged end would give another message if the reader went that far.
    bomb = gzip.compress(b"1.5,2.5,x\n" * 1_000_000) * 100 + b"\x1f\x8bdamaged"

    with pytest.raises(InputError, match="limit of 100"):
        read_text(tmp_path, bomb)


@pytest.mark.parametrize("member", ["x.npy", "xl/workbook.xml"])
def test_an_archive_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch, member):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)

    with pytest.raises(InputError, match="limit of 100"):
        read_text(tmp_path, zipped(**{member: bytes(1_000_000)}))


def test_parquet_on_a_device_says_what_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)

    with pytest.raises(InputError, match="server extra"):
        read_text(tmp_path, SAVED["parquet"])


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(
    st.sampled_from(list(SAVED)),
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 40),
            st.binary(max_size=4) | st.sampled_from([b",", b"\n", b'"', b"\0"]),
        ),
        min_size=1,
        max_size=4,
    ),
)
def test_damage_gives_rows_or_a_message_and_never_a_crash(tmp_path_factory, how, edits):
    content = SAVED[how] if isinstance(SAVED[how], bytes) else SAVED[how].encode()
    for where, cut, pasted in edits:
        at = int(where * len(content))
        content = content[:at] + pasted + content[at + cut :]
    try:
        table = read_text(tmp_path_factory.getbasetemp(), content, name="damaged")
    except InputError as error:
        assert "damaged" in str(error)
    else:
        assert sum(table.class_counts.values()) == len(table) > 0
