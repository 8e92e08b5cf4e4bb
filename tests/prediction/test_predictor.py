"""A row gets the same answer from a file, from a pipe in any pieces, and from a program."""

import gzip
import io
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from edgefed_common.answers import write_answers
from edgefed_common.errors import InputError
from edgefed_common.prediction import Predictor
from tests.data.samples import ACTIVITIES, AXES, MOTION, motion, unscaled
from tests.firmware.model_builder import classifier
from tests.publishing.models import EDGEFED, finished_run

SCHEMA = unscaled(AXES, ACTIVITIES, mean=(0.0, 9.0, 0.0))
MODEL = classifier(2 * np.eye(3, dtype=int))
"""It names the class whose place is that of the row's greatest input."""
HEADER = "ax,ay,az\n"
FORMS = {
    "plain": motion("{x},{y},{z}", HEADER),
    "no header": motion("{x},{y},{z}"),
    "no header, with labels": motion("{x},{y},{z},{label}"),
    "other columns": motion("{time},{z},{label},{x},{y}", "Boot v1.2\n\ntime,AZ,label,ax,ay\n"),
    "decimal commas": motion("{x}0;{y}0;{z}0\r", "\ufeffax;ay;az\r\n").replace(".", ","),
    "json lines": motion('{{"az": {z}, "ax": {x}, "ay": {y}}}'),
    "plotter": motion("{time} -> ax:{x},ay:{y},az:{z}"),
    "messages between": re.sub(
        "([1-4])\n", "\\1\nWiFi lost, try 3\n\n", motion("{x},{y},{z}", HEADER)
    ),
    "notes of two lines": motion('{x},{y},{z},"see\nthe log"', "ax,ay,az,note\n"),
    "no last line end": motion("{x},{y},{z}", HEADER).rstrip(),
    "one document": "[\n" + motion('{{"ax": {x}, "ay": {y}, "az": {z}}},').rstrip(",\n") + "]",
}


class Trickle(io.BytesIO):
    def __init__(self, content, piece_bytes):
        super().__init__(content)
        self.piece_bytes = piece_bytes

    def read1(self, size):
        return super().read1(min(size, self.piece_bytes))


@pytest.fixture
def piped(monkeypatch):
    def answer(content, piece_bytes, out=None):
        content = content.encode() if isinstance(content, str) else content
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=Trickle(content, piece_bytes)))
        predictor, out = Predictor(MODEL, SCHEMA), out or io.StringIO()
        write_answers(lambda: predictor, "-", out)
        return out.getvalue()

    return answer


@pytest.fixture(scope="module")
def from_a_file(tmp_path_factory):
    path, out = tmp_path_factory.mktemp("rows") / "rows.csv", io.StringIO()
    path.write_text(FORMS["plain"])
    write_answers(lambda: Predictor(MODEL, SCHEMA), path, out)
    return out.getvalue()


def test_a_file_gets_the_classes_that_the_weights_give(from_a_file):
    header, *lines = from_a_file.splitlines()
    inputs = np.sort(MOTION - SCHEMA.mean)
    clear = inputs[:, 2] - inputs[:, 1] > 0.3
    expected = np.array(ACTIVITIES)[(MOTION - SCHEMA.mean).argmax(axis=1)]

    assert header == "prediction,confidence" and clear.sum() > 30
    assert (np.array([line.split(",")[0] for line in lines]) == expected)[clear].all()


@pytest.mark.parametrize("piece_bytes", [13, 700, 1 << 20])
@pytest.mark.parametrize("form", FORMS)
def test_a_pipe_gets_the_answers_of_a_file(piped, from_a_file, form, piece_bytes):
    assert piped(FORMS[form], piece_bytes) == from_a_file


@pytest.mark.parametrize("pack", [gzip.compress, lambda text: text.decode().encode("utf-16")])
def test_a_pipe_takes_what_does_not_come_in_lines(piped, from_a_file, pack):
    assert piped(pack(FORMS["plain"].encode()), 64) == from_a_file


@pytest.mark.parametrize("piece_bytes", [13, 700, 1 << 20])
def test_a_pipe_answers_up_to_a_bad_line_and_names_it(piped, from_a_file, piece_bytes):
    out = io.StringIO()

    with pytest.raises(InputError, match="line 62 of standard input"):
        piped(FORMS["plain"] + "1,2,3,4,5\n1,2,3\n", piece_bytes, out)

    assert out.getvalue() == from_a_file


def test_a_pipe_warns_once_of_a_dead_sensor_with_its_line(piped, caplog):
    assert len(piped(FORMS["plain"] + "1,,3\n" * 9, 5).splitlines()) == 70
    (warning,) = caplog.messages
    assert "'ay'" in warning and "line 62" in warning


@pytest.mark.parametrize("content", ["", HEADER, "ax,ay,bz\n1,2,3\n", "1,2\n" * 300])
def test_a_pipe_without_the_models_rows_is_an_error(piped, content):
    with pytest.raises(InputError, match="standard input"):
        piped(content, 100)


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        lambda rows: rows,
        lambda rows: [list(map(str, row)) for row in rows],
        lambda rows: [{"AZ": z, "ay": y, "ax": x, "other": "text"} for x, y, z in rows],
        lambda rows: pd.DataFrame(rows, columns=AXES)[["az", "ax", "ay"]],
    ],
)
def test_a_program_gets_the_answers_of_a_file_in_any_number_of_calls(from_a_file, form):
    predictor, rows = Predictor(MODEL, SCHEMA), MOTION.tolist()

    answers = [a for part in (rows[:1], rows[1:8], rows[8:]) for a in predictor.predict(form(part))]

    lines = [f"{answer['prediction']},{answer['confidence']:.4f}" for answer in answers]
    assert lines == from_a_file.splitlines()[1:]


def test_one_row_needs_no_list_and_is_left_as_it_was():
    predictor, row = Predictor(MODEL, SCHEMA), np.array([0, 9, 2], np.float32)

    assert predictor.predict(row) == predictor.predict(dict(zip(AXES, row, strict=True)))
    assert [answer["prediction"] for answer in predictor.predict(row)] == ["run"]
    assert row.tolist() == [0, 9, 2] and predictor.predict([]) == []


def test_a_programs_missing_and_wild_values_are_named(caplog):
    predictor = Predictor(MODEL, replace(SCHEMA, markers=((), (), (-999.0,))))

    same = predictor.predict([[2, None, 0], [2, np.nan, 0], [2, 9, -999], [2, 9, 0]])
    predictor.predict([[1e6, 9, 0]])

    assert same == [same[-1]] * 4
    assert any("'ay'" in text and "missing" in text for text in caplog.messages)
    assert any("'ax'" in text and "deviations" in text for text in caplog.messages)


def test_a_programs_categories_are_matched_by_name():
    schema = unscaled(["mode", "x"], ACTIVITIES)
    schema = replace(schema, categories=(("7", "3"), ()), shares=((0.5, 0.5), ()))

    answers = Predictor(MODEL, schema).predict([[7, 0], [3, 0], ["7", 2.5]])

    assert [answer["prediction"] for answer in answers] == ["walk", "sit", "run"]


@pytest.mark.parametrize("rows", [[[1, 2]], [[1, 2, 3], [1]], [{"ax": 1, "ay": 2}], 5, [1] * 6])
def test_rows_that_do_not_fit_are_refused(rows):
    with pytest.raises(InputError):
        Predictor(MODEL, SCHEMA).predict(rows)


def test_the_command_answers_a_line_before_the_next_has_come(tmp_path):
    command = [EDGEFED, "predict", finished_run(tmp_path / "run"), "-", "--precision", "int8"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        print("a,b,c\n1,2,3", file=process.stdin, flush=True)
        assert process.stdout.readline() == "prediction,confidence\n"
        first = process.stdout.readline()
        print("1,2,3", file=process.stdin, flush=True)
        assert process.stdout.readline() == first
    assert process.returncode == 0
