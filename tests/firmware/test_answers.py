"""From a line of CSV or a sensor's readings to a line of JSON."""

import json
import re

import pytest
from msgspec.structs import replace

from edgefed_common.schema import Schema
from edgefed_server.bundling import build_bundle
from tests.firmware.bundles import (
    SCHEMA,
    bundle,
    mixed_bundle,
    mixed_schema,
    packed_bundle,
    sigmoid,
)
from tests.firmware.model_builder import classifier


@pytest.fixture
def answers(start_device, server, state):
    """What a device prints for all of these bytes."""

    def run(text, content=None):
        server.bundle = content or bundle(state.signing_key(), 1)
        with start_device() as device:
            device.process.stdin.buffer.write(text)
            output = device.process.communicate()[0]
            assert device.process.returncode == 0, device.log_path.read_text()
        return [json.loads(line) for line in output.split("\n")[:-1]]

    return run


def said(label, lead, *suspect):
    answer = {"label": label, "confidence": pytest.approx(sigmoid(lead), abs=1 / 256), "version": 1}
    return answer | ({"suspect": list(suspect)} if suspect else {})


def window_bundle(key, steps=3):
    """`rise` is u's last value, and `fall` v's first."""
    schema = Schema(("u", "v"), ("rise", "fall"), (0.0, 0.0), (1.0, 1.0), (steps, 2))
    weights = [[0] * (2 * steps - 2) + [1, 0], [0, 1] + [0] * (2 * steps - 2)]
    return build_bundle("pets", 1, schema, classifier(weights, (1, steps, 2)), key)


@pytest.mark.parametrize("format_", [1, 2])
def test_features_are_scaled_and_quantised_as_the_bundle_says(answers, state, format_):
    content, has_ranges = bundle(state.signing_key(), 1, format_=format_), format_ == 2
    assert answers(b"1,21\n-0.5,23\n1e30,20\n0,-1e30\n", content) == [
        said("cat", 1 - 0.5),
        said("dog", 1.5 + 0.5),
        said("cat", 4, *"a" * has_ranges),  # int8 at a scale of 1/32 ends at 4.
        said("cat", 4, *"b" * has_ranges),
    ]


def test_a_missing_value_counts_as_its_mean(answers):
    gaps = [b"", b"?", b"NaN", b"na", b"N/A", b"inf"]
    assert answers(b"".join(b"1,%s\n" % gap for gap in gaps)) == [said("cat", 1, "b")] * len(gaps)


@pytest.mark.parametrize(
    "text",
    [
        b"1,21",
        b"\xef\xbb\xbf1,21\r\n\r\n,\r\n",
        b' "1" ,\t+2.1E1 \r',
        b"1,21,cat\n",
        b"1,21,B\n",
        b"a,b,fault\n1,21,a\n",
        b"x,a,b\nb,x,a\n21,b,1\n",
        b"1\t21\n",
        b"a;b\n1,0;21,00\n;\n",
        b"a,b,note\n1,21,x;y\n",
        b"a,b,Class\n1,21,0\n",
        b'\xef\xbb\xbf,"Kind, or ""sort""", B ,A\r\n7,"x,y",21,1\r\n',
    ],
)
def test_a_row_means_the_same_however_it_was_saved(answers, text):
    assert answers(text) == [said("cat", 0.5)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"1", "1 cells, but the model's input has 2"),
        (b"0,1,21", "3 cells, but the model's input has 2; send a header line first"),
        (b"1 21", "1 cells"),
        (b"1;1.021,5", "not a number such as -12.5, for 'b'"),
        (b'1,"1,021"', "not a number such as -12.5, for 'b'"),
        (b"1,21 cm", "not a number such as -12.5, for 'b'"),
        (b"a,c\n1,21", "the header must have one column named 'b'"),
        (b"a,b,A\n1,21,2", "the header must have one column named 'a'"),
        (b"a,b\n1,21,cat", "3 cells, but the header has 2"),
        (b"1\x00,21", "must be UTF-8 text"),
        (b"1," * 600_000, "less than 1048576 bytes"),
    ],
    ids=lambda value: value[:12] if isinstance(value, bytes) else "",
)
def test_a_wrong_line_gets_an_error_and_the_next_is_answered(answers, text, reason):
    error, answer = answers(text + b"\na,b\n1,21\n")
    assert reason in error["error"]
    assert answer == said("cat", 0.5)


def test_a_label_stays_text(answers, state):
    label = 'caf\u00e9 "\\n"\n%s\t'
    content = bundle(state.signing_key(), 1, schema=replace(SCHEMA, classes=(label, "dog")))
    assert answers(b"1,21\n", content) == [said(label, 0.5)]


def test_a_window_comes_step_by_step(answers, state):
    content = window_bundle(state.signing_key())
    assert answers(b"0,1,0,0,3,0\n0,1,3,0,0,0\n", content) == [said("rise", 2), said("fall", 1)]


def test_a_packed_model_answers_as_its_weights_say(answers, state):
    assert answers(b"1,21" + b",0,20" * 49, packed_bundle(state.signing_key())) == [
        said("cat", 0.5)
    ]


def test_an_answer_names_its_own_suspect_features_and_no_earlier_lines(answers, state):
    schema = replace(SCHEMA, ranges=((-1.0, 1.0), (19.0, 22.0)))
    content = bundle(state.signing_key(), 1, schema=schema)
    *found, error, last = answers(b"1,22\n1.01,18\n-1,?\n9,oops\n0,19\n", content)
    assert [answer.get("suspect") for answer in found] == [None, ["a", "b"], ["b"]]
    assert ("error" in error, "suspect" in last) == (True, False)


def test_a_marker_counts_as_the_mean_and_its_neighbour_as_a_measurement(answers, state):
    lines = b"-999,cat\n-99,9;cat\n-9.99e2,cat\n-998,cat\n"
    expected = [said("cat", 1, "a")] * 3 + [said("dog", 3, "a")]
    assert answers(lines, mixed_bundle(state.signing_key())) == expected


def test_a_category_is_taken_as_text_with_or_without_a_header(answers, state):
    content = mixed_bundle(state.signing_key(), schema=mixed_schema(("a", "big dog")))
    rows = {
        b"0.5,A": said("cat", 1.5),  # It is a feature's name too, but this is no header.
        b'0.5," BIG   Dog ",dog': said("dog", 0.5),
        b"0.5,eel": said("cat", 0.5, "kind"),
        b"0.5,": said("cat", 0.5, "kind"),
        b"id,Kind,a\n7,big dog,0.5": said("dog", 0.5),
    }
    assert answers(b"\n".join(rows), content) == list(rows.values())
    [after_an_index] = answers(b"7,0.5,big dog", content)
    assert "3 cells" in after_an_index["error"]


# The sensor of test/scripted.c gives broken = NaN, B = 21, a = 1, v = 0 0 0, u = 0 0 2,
# marked = -999, the text DOG as kind, and no text as unset.


def test_a_sensor_supplies_a_category_as_text_or_as_its_code(run_rig, state):
    for features, categories, answer in [
        (("marked", "kind"), ("cat", "dog"), said("dog", 1, "marked")),
        (("marked", "b"), ("20", "21"), said("dog", 1, "marked")),
        (("a", "unset"), ("cat", "dog"), said("cat", 1, "unset")),
    ]:
        content = mixed_bundle(state.signing_key(), schema=mixed_schema(categories, features))
        assert run_rig("scripted", content, "poll", "sense")[1:] == [answer]
    text_for_a_number = bundle(
        state.signing_key(), 1, schema=replace(SCHEMA, features=("a", "kind"))
    )
    _, status = run_rig("scripted", text_for_a_number, "poll", "status")
    assert status["refusal"].endswith("lacks a feature: kind")


def test_a_sensor_supplies_features_by_name(run_rig, state):
    key = state.signing_key()
    with_broken = bundle(key, 1, schema=replace(SCHEMA, features=("A", "broken")))
    for content, answer in [
        (bundle(key, 1), said("cat", 0.5)),
        (with_broken, said("cat", 1, "broken")),
        (window_bundle(key), said("rise", 2)),
    ]:
        assert run_rig("scripted", "sense", content, "poll", "sense")[1:] == [answer]


def test_a_bundle_that_needs_what_the_sensor_lacks_is_refused(run_rig, state):
    key = state.signing_key()
    lacking = bundle(key, 2, schema=replace(SCHEMA, features=("a", "CO\u2082\r\nX: y")))
    *_, status, answer = run_rig(
        "scripted", bundle(key, 1), "poll", lacking, "poll", "status", "sense"
    )
    assert re.fullmatch(r"version 2: .*: CO\?{5}X: y", status["refusal"])
    assert answer == said("cat", 0.5)
    _, status = run_rig("scripted", window_bundle(key, steps=4), "poll", "status")
    assert re.fullmatch("version 1: .*: u", status["refusal"])
