import os

import pytest

from edgefed_agent import attachments
from edgefed_agent.attachments import MissingAttachmentsError, StoredAttachments
from edgefed_common.messages import digest
from tests.agent.samples import fingerprint

PLAN, SCHEMA = b"a plan", b"a schema"
BOTH = [digest(SCHEMA), digest(PLAN)]


def test_a_plan_is_sent_once_and_using_it_writes_nothing(tmp_path):
    with pytest.raises(MissingAttachmentsError, match=",".join(BOTH)):
        StoredAttachments(tmp_path).get(BOTH, [])
    StoredAttachments(tmp_path).get(BOTH, [PLAN, SCHEMA])
    before, restarted = fingerprint(tmp_path), StoredAttachments(tmp_path)
    assert restarted.get(BOTH, []) == [SCHEMA, PLAN]
    assert restarted.get(BOTH[:1], []) == [SCHEMA]
    assert restarted.get(BOTH, []) == [SCHEMA, PLAN]
    assert fingerprint(tmp_path) == before


def test_a_damaged_plan_is_asked_for_again_and_mended(tmp_path):
    StoredAttachments(tmp_path).get(BOTH, [PLAN, SCHEMA])
    (tmp_path / digest(PLAN)).write_bytes(b"a pl\0\0")
    store = StoredAttachments(tmp_path)
    with pytest.raises(MissingAttachmentsError, match=f"^{digest(PLAN)}$"):
        store.get(BOTH, [])
    store.get(BOTH, [PLAN])
    assert StoredAttachments(tmp_path).get(BOTH, []) == [SCHEMA, PLAN]


@pytest.mark.parametrize("limit", [("MOST_FILES", 3), ("MOST_BYTES", 8 + 2 * 100)])
def test_the_oldest_go_first_but_never_one_in_use(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(attachments, *limit)
    store, plans = StoredAttachments(tmp_path), [bytes([n]) * 100 for n in range(6)]
    store.get([digest(SCHEMA)], [SCHEMA])
    os.utime(tmp_path / digest(SCHEMA), (0, 0))
    for day, plan in enumerate(plans, 1):
        store.get([digest(SCHEMA), digest(plan)], [plan])
        os.utime(tmp_path / digest(plan), (day, day))
    assert {path.name for path in tmp_path.iterdir()} == set(map(digest, [SCHEMA, *plans[-2:]]))


def test_training_goes_on_from_memory_when_the_card_cannot_be_written(tmp_path, caplog):
    store = StoredAttachments(tmp_path / "gone" / "plans")
    store.get(BOTH, [PLAN, SCHEMA])
    assert store.get(BOTH, []) == [SCHEMA, PLAN]
    assert "cannot cache the plan" in caplog.text
