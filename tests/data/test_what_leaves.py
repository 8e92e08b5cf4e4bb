"""A device's answers quote no cell. Each file here hides the digits 7391 in cells."""

import gzip

import msgspec
import pytest

from edgefed_agent.config import DataSet
from edgefed_agent.data_sets import try_reading
from edgefed_agent.device import Device
from edgefed_agent.replies import Refusal, responder
from edgefed_agent.state import AgentState
from edgefed_common import messages
from edgefed_common.data import DataOptions, DataSource, read_table
from edgefed_common.data.logs import snapshot
from edgefed_common.errors import InputError

ROWS = "".join(f"{n % 7}.5,{n % 5}.25,{('idle', 'running')[n % 2]}\n" for n in range(40))
CLEAN = "a,b,label\n" + ROWS


def each_row(line):
    return "".join(line.format(n=n, label="xy"[n % 2]) + "\n" for n in range(40))


WARNED = {
    "an unreadable cell": CLEAN + "pin 7391,1.5,idle\n",
    "a stray comma": CLEAN + '"0,7391",1.5,idle\n',
    "a unit": "a,b,label\n" + each_row("{n}.5,7391.5 kg,{label}"),
    "a constant": "a,b,label\n" + each_row("{n}.5,7391,{label}"),
}
REFUSED = {
    "a doubtful comma": ("a;label\n" + each_row("7,391;{label}"), {}),
    "only units": ("a,label\n" + each_row("7391.5kg,{n}"), {}),
    "a row for a header": ("pin 7391,pin 7391,kind\n" + ROWS, {}),
    "a row for a header, and a label": ("pin 7391,a,kind\n" + ROWS, {"label": "state"}),
    "a row for a header, and no label": ("a,pin 7391\n" + each_row("{n}.5,{n}.25"), {}),
    "a row for a header, and two labels": ("7391 a,b,c\n" + each_row("{label},p,{n}.5"), {}),
}


def answer(path, **options):
    """What goes to the server in answer to a survey."""
    source = DataSource(path, DataOptions(**options), path.parent / "cache")
    device = Device("pi", lambda session, *_: source.open(session))
    request = messages.SurveyRequest(version=messages.VERSION, session="monday")
    reply = responder(device.answer)(request.message_type, msgspec.msgpack.encode(request))
    if isinstance(reply, Refusal):
        return reply
    return msgspec.msgpack.decode(reply, type=messages.SurveyReply).survey


def has_secret(text):
    return "7391" in str(text).replace(",", "")


@pytest.mark.parametrize("text", WARNED.values(), ids=list(WARNED))
def test_a_warning_keeps_its_example_on_the_device(tmp_path, caplog, text):
    (path := tmp_path / "log.csv").write_text(text)

    sent = answer(path).warnings

    assert sent and not has_secret(sent)
    assert has_secret(caplog.text) and has_secret(read_table(path).warnings)
    assert has_secret(try_reading(DataSet(str(path), DataOptions()), AgentState(tmp_path)).warnings)
    assert answer(path).warnings == sent  # From the cache


def test_a_label_that_is_no_training_class_is_not_sent(tmp_path):
    (path := tmp_path / "log.csv").write_text(CLEAN + "1.5,1.5,runn1ng\n9.5,9.5,Total\n")

    survey = answer(path, holdout="tail")

    assert len(survey.warnings) == 2
    assert "runn1ng" not in str(survey) and "Total" not in str(survey)


@pytest.mark.parametrize(("text", "options"), REFUSED.values(), ids=list(REFUSED))
def test_a_refusal_keeps_its_example_on_the_device(tmp_path, caplog, text, options):
    (path := tmp_path / "log.csv").write_text(text)

    reason = answer(path, **options).reason

    assert "log.csv" in reason and not has_secret(reason)
    assert has_secret(caplog.text)
    with pytest.raises(InputError, match=r"7,?391"):
        try_reading(DataSet(str(path), DataOptions(**options)), AgentState(tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        "pin 7391,busy,{label}\n{rows}",
        "7391.5 V,2.5 V,{label}\n{rows}",
        "7391.5,7392.5,{label}\n{rows}",
        "{rows}WARN,card 7391,opened\n{rows}",
        "1.5,2.5,{label}\nWARN,card 7391,opened\n{rows}",
        "# reading 7391 began\n{rows}",
    ],
)
def test_a_row_or_a_message_is_not_sent_as_the_columns_names(tmp_path, text):
    rows = "".join(f"{n % 7}.5,{n % 5}.25,{('walk', 'sit')[n % 2]}\n" for n in range(40))
    (path := tmp_path / "log.csv").write_text(text.format(label="walk", rows=rows))

    survey = answer(path)

    assert (survey.features, survey.label) == (("column_1", "column_2"), None)
    assert not has_secret(survey.warnings)


def test_a_file_that_is_passed_over_is_not_quoted(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (logs / "good.csv").write_text(CLEAN)
    (logs / "comma.csv").write_text(REFUSED["a doubtful comma"][0])
    (logs / "tail.csv.gz").write_bytes(gzip.compress(CLEAN.encode()) + b"zq,1.5,idle\n")

    sent = str(answer(logs).warnings)

    assert "comma.csv" in sent and "tail.csv.gz" in sent
    assert not has_secret(sent) and "zq" not in sent


def test_a_fault_in_the_reader_is_named_by_its_type_alone(tmp_path, monkeypatch, caplog):
    (path := tmp_path / "log.csv").write_text(CLEAN)
    monkeypatch.setattr(snapshot, "reading_of", lambda *_: float("pin 7391"))

    reason = answer(path).reason

    assert "ValueError" in reason and not has_secret(reason) and has_secret(caplog.text)
