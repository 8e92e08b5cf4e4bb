import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_common import messages
from edgefed_common.data import Survey, limits
from edgefed_server.fleet.enrolment import node_id
from edgefed_server.fleet.reply_limits import Limit, excess, limit_of
from tests.fleet.stage import Agent, joined
from tests.fleet.test_grids import ask

SURVEY, SCORE = messages.SurveyRequest.message_type, messages.ScoreRequest.message_type
encode = msgspec.msgpack.encode

SCALARS = (
    st.none()
    | st.floats()
    | st.integers(-(2**63), 2**64 - 1)
    | st.text(max_size=300)
    | st.binary(max_size=300)
    | st.builds(msgspec.msgpack.Ext, st.just(5), st.binary(max_size=20))
    | st.sampled_from([b"\x91" * 70_000, "é" * 70_000, [0] * 20, dict.fromkeys(range(20))])
)
DOCUMENTS = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=30
)


def values_in(document):
    if isinstance(document, dict):
        return 1 + len(document) + sum(map(values_in, document.values()))
    return 1 + sum(map(values_in, document)) if isinstance(document, list) else 1


@given(DOCUMENTS)
@settings(derandomize=True, deadline=None, max_examples=50)
@pytest.mark.slow
def test_values_are_counted_exactly(document):
    body, values = encode(document), values_in(document)
    assert excess(body, Limit(len(body), values)) is None
    assert excess(body, Limit(len(body), values - 1))


def test_the_largest_survey_that_the_reader_allows_passes():
    def names(count):
        return tuple(chr(0x20000 + n) * limits.MAX_NAME_CHARACTERS for n in range(count))

    features = names(limits.MAX_COLUMNS)
    figures = dict.fromkeys(("present", "mean", "variance", "magnitude"), (0.1,) * len(features))
    counts = dict.fromkeys(names(limits.MAX_CLASSES), 100_000)
    warnings = (chr(0x20000) * 500,) * 20
    survey = Survey(features, (len(features),), 10**8, 10**8, counts, warnings=warnings, **figures)
    assert (
        excess(encode(messages.SurveyReply("pi", "litert", survey)), limit_of(SURVEY, 50)) is None
    )


@pytest.mark.slow
def test_the_largest_confusion_matrix_that_the_reader_allows_passes():
    cells = [(999, 999, 70_000)] * limits.MAX_CLASSES**2
    body = encode(messages.ScoreReply(0.1, cells, messages.Usage(1, 1, 1)))
    assert excess(body, limit_of(SCORE, 50)) is None


@pytest.mark.parametrize("zeros", [30_000_000, 5_000_000], ids=["bytes", "values"])
def test_a_swollen_survey_is_refused_undecoded_and_the_link_stays(port, background, zeros):
    swollen = encode({"mean": msgspec.Raw(b"\xdd" + zeros.to_bytes(4) + bytes(zeros))})
    Agent(background, joined(port.state, "pi"), lambda *_: swollen)
    port.wait_online("pi")
    (refusal,) = ask(port.grid(), {node_id("pi"): b""}, SURVEY).values()
    assert "too large" in refusal.reason
    assert "pi" in port.links.online()
