"""Real int8 files scored on made-up devices' rows: class k is the one whose feature k is high."""

import threading

import numpy as np
import pytest

from edgefed_common.data import table_from_arrays
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.tasks import task_of
from edgefed_common.toolchain import PRECISIONS
from edgefed_server.publishing.publisher import GatedPublisher
from edgefed_server.records import ExportedModel, FileResult
from edgefed_server.registry.versions import HeldBack
from edgefed_server.scores import pool
from edgefed_server.training import Candidate
from tests.firmware.model_builder import classifier
from tests.publishing.models import CLASSES, model, schema_of, until

RIGHT = np.eye(3)
SHIFTED = np.roll(RIGHT, 1, axis=0)


class Devices:
    def __init__(self, **label_shifts):
        self.label_shifts = label_shifts or {"north": 0, "south": 0}
        self.away = set()

    def score(self, tflite, schema):
        true = np.arange(300) % 3
        x = 2 * RIGHT[true] + np.random.default_rng(0).normal(0, 0.5, (300, 3))
        replies = {}
        for name in self.label_shifts.keys() - self.away:
            labels = np.array(CLASSES)[(true + self.label_shifts[name]) % 3]
            rows = table_from_arrays(x, labels, features=schema.features).rows(schema)
            replies[name] = task_of(schema).tally(task_of(schema).of_file(tflite), rows)
        return replies

    def candidate(self, weights=RIGHT, schema=None, number=1, final=True, then=lambda: None):
        schema = schema or schema_of()

        def export():
            tflite = classifier(weights)
            replies = self.score(tflite, schema)
            result = FileResult(1, 1, None, pool(replies, task_of(schema), 10))
            parts = {"files": tflite, "results": result, "by_device": replies}
            parts = {name: dict.fromkeys(PRECISIONS, part) for name, part in parts.items()}
            then()
            return ExportedModel(round=number, schema=schema, keras=b"keras", **parts)

        return Candidate(number, final, export, self.score)


@pytest.fixture
def told():
    return []


@pytest.fixture
def publisher(registry, told):
    return lambda **options: GatedPublisher(
        registry, "pets", tell=lambda notice: told.append(notice.text), **options
    )


@pytest.fixture
def finish(publisher):
    """Publishes a good first model. Gives what becomes of a training session's result."""

    def finish(candidate, **options):
        publishing = publisher(**options)
        publishing.offer(candidate)
        return publishing.outcome

    assert finish(Devices().candidate()).version == 1
    return finish


def test_a_worse_model_is_held_back_and_recorded_until_a_good_one_comes(finish, registry, told):
    outcome = finish(Devices().candidate(SHIFTED, number=7))
    assert "clearly below" in outcome.reason
    assert "edgefed server publish RUN --name pets" in told[-1]
    assert (registry.listing()[0].live, registry.listing()[0].held_back) == (1, outcome)
    assert finish(Devices().candidate()).version == 2
    assert registry.listing()[0].held_back is None


def test_a_model_that_learnt_corrupted_labels_is_held_back(finish):
    corrupted = Devices(north=1, south=1).candidate(SHIFTED)
    assert corrupted.export().results["int8"].clients.accuracy > 0.95
    assert "labels may be wrong" in finish(corrupted).reason


def test_bad_labels_that_add_up_slowly_are_found(finish):
    """Each day spoils another thirtieth of the rows, which is too little to show by itself."""
    outcomes = []
    for day in (1, 2):
        devices = Devices(**{f"pi-{number}": int(number < day) for number in range(30)})
        outcomes.append(finish(devices.candidate()))
    assert outcomes[0].version == 2
    assert "labels may be wrong" in outcomes[1].reason


def test_each_model_is_scored_with_its_own_scaling_and_classes(finish):
    classes = ("eel", "cat", "fox", "dog")
    weights = [RIGHT[2], RIGHT[0], -np.ones(3), RIGHT[1]]
    assert finish(Devices().candidate(weights, schema_of(classes=classes, mean=-0.2))).version == 2


def test_only_devices_that_scored_both_models_count(finish):
    devices = Devices(north=0, mislabelled=1)
    leaving = devices.candidate(then=lambda: devices.away.add("mislabelled"))
    assert finish(leaving).version == 2


def test_a_pinned_name_is_not_replaced_or_even_exported_for(finish, registry):
    registry.rollback("pets", to=1)
    outcome = finish(Devices().candidate(then=pytest.fail))
    assert "--release" in outcome.reason


def test_a_model_made_live_by_hand_meanwhile_is_not_replaced_unjudged(finish, registry):
    devices = Devices()

    def score(tflite, schema):
        registry.publish("pets", model(5))
        return devices.score(tflite, schema)

    outcome = finish(Candidate(1, True, devices.candidate().export, score))
    assert isinstance(outcome, HeldBack)
    assert registry.live("pets").round == 5


def test_other_features_are_refused_before_training_unless_allowed(finish, publisher):
    other = schema_of(("x", "y", "z"))
    with pytest.raises(InputError, match="--new-schema"):
        publisher().check(other)
    with pytest.raises(InputError, match="--new-schema"):
        finish(Devices().candidate(schema=other))
    assert finish(Devices().candidate(SHIFTED, other), new_schema=True).version == 2


def test_a_slow_export_holds_up_no_round_and_only_the_newest_due_follows_it(publisher, registry):
    exporting, may_finish, exports = threading.Event(), threading.Event(), []

    def offer(number, final=False):
        def export():
            exports.append(number)
            exporting.set()
            assert may_finish.wait(60)

        publishing.offer(Devices().candidate(number=number, final=final, then=export))

    publishing = publisher(every=2)
    offer(1)
    offer(2)
    assert exporting.wait(60)
    for number in range(3, 8):
        offer(number)
    assert exports == [2]
    may_finish.set()
    until(lambda: len(exports) == 2)
    offer(7, final=True)
    assert [version.round for version in registry.listing()[0].versions] == [7, 6, 2]


def test_a_failed_export_on_the_way_is_told_and_the_result_is_still_published(publisher, told):
    def fail():
        raise EdgefedError("no memory")

    publishing = publisher(every=1)
    publishing.offer(Devices().candidate(final=False, then=fail))
    until(lambda: told)
    publishing.offer(Devices().candidate(number=2))
    assert told == ["Round 1 was not published: no memory", "Published pets version 1"]
