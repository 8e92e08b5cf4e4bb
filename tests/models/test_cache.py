"""The cache of compiled models, and the plan's stored form."""

import os
import threading
import time

import pytest

from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Layout, TensorSpec
from edgefed_common.plan import Dropout, Plan
from edgefed_models import cache

LAYOUT = Layout((TensorSpec("kernel", (2, 3), trainable=True, kernel=True),))
PLAN = Plan(LAYOUT, (2,), 3, "adam", 8, b"e", {1: b"t"}, (Dropout("d", (2,), 0.5),), ("odd",))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFED_CACHE", str(tmp_path))
    return tmp_path / "plans"


def test_an_entry_is_made_once_for_each_recipe(folder):
    assert cache.cached("a", lambda: b"first") == b"first"
    assert cache.cached("a", lambda: b"second") == b"first"
    assert cache.cached("b", lambda: b"second") == b"second"


def test_other_code_or_libraries_make_it_anew(folder, monkeypatch):
    cache.cached("a", lambda: b"old")
    monkeypatch.setattr(cache, "_toolchain_digest", lambda: b"upgraded")
    assert cache.cached("a", lambda: b"new") == b"new"


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    cache.cached("a", lambda: b"content")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("a", lambda: b"rebuilt") == b"rebuilt"
    assert cache.cached("a", lambda: b"again") == b"rebuilt"


def test_of_several_that_ask_at_once_one_makes_it(folder):
    made, results = [], []

    def make():
        made.append(time.sleep(0.1))
        return b"content"

    threads = [
        threading.Thread(target=lambda: results.append(cache.cached("a", make))) for _ in "abcd"
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(made), results) == (1, [b"content"] * 4)


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_BYTES", 2500)
    for name in "ab":
        cache.cached(name, lambda: bytes(1000))
    for entry in folder.iterdir():
        os.utime(entry, (0, 0))
    cache.cached("a", bytes)
    cache.cached("c", lambda: bytes(1000))
    assert [len(cache.cached(name, bytes)) for name in "acb"] == [1000, 1000, 0]


def test_a_cache_that_cannot_be_written_only_costs_time(folder, caplog):
    folder.write_text("in the way")
    assert cache.cached("a", lambda: b"content") == b"content"
    assert str(folder) in caplog.text


def test_a_plan_reads_back_as_it_was_written():
    assert Plan.from_bytes(PLAN.to_bytes()) == PLAN


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b[:6] + b"\x02\x00" + b[8:], "upgrade"),
        (lambda b: b[:-3], "damaged"),
        (lambda b: b[:20] + bytes([b[20] ^ 1]) + b[21:], "damaged"),
        (lambda b: b[:7], "not a plan"),
        (lambda b: b"PK" + b, "not a plan"),
    ],
)
def test_a_newer_or_damaged_plan_is_refused(change, message):
    with pytest.raises(EdgefedError, match=message):
        Plan.from_bytes(change(PLAN.to_bytes()))
