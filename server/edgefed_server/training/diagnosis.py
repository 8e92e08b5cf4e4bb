"""What a user must know before trusting a result. It says what was seen, and guesses no cause."""

from collections import defaultdict

import numpy as np

from edgefed_common.tasks import Tally
from edgefed_common.wording import listed
from edgefed_server.events import Notices
from edgefed_server.records import ExportedModel
from edgefed_server.scores import standing_apart, total, without
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.state import State

DID_NOT_LEARN = "the model did not learn"

_TELLING_TEST_ROWS = 100
_FLATTERING_LEAD = 0.25
_GAIN = 0.02
_STILL_GUESSING = 0.75
"""A loss above this share of guessing's is that of a model which knows next to nothing."""
_HARDLY_MOVED = 0.01


def diagnose(cohort: Cohort, state: State, model: ExportedModel, test: Tally | None) -> Notices:
    """`test` is the float32 file's tally on the server's rows. The worst finding comes first."""
    task, found = cohort.task, Notices()
    held_out = _held_out(cohort, model)
    tally = test if test and test.rows >= min(_TELLING_TEST_ROWS, held_out.rows) else held_out
    if not tally.rows:
        return {"no rows were held out, so nothing shows that the model learnt": "objection"}
    if seen := task.no_better_than_guessing(tally) or _as_it_started(cohort, state, tally, test):
        more = _about_training(cohort, state)
        found[f"{DID_NOT_LEARN} enough to show: {seen}{'.' * bool(more)}{more}"] = "objection"
    elif model.round == 0:
        found["no round did better than the starting model, so that is the result"] = "warning"
    floats, int8 = model.results["float32"].score, model.results["int8"].score
    if floats and int8 and (lost := task.int8_loss(floats, int8)):
        found[lost[0]] = "objection" if lost[1] else "warning"
    deciding = test if cohort.settings.test_data or cohort.settings.public_data else held_out
    if deciding and (few := task.too_little(deciding)):
        rows = "the held-out rows" if deciding is held_out else "the server's rows"
        found[f"scores on {rows}, and choices made by them, rest on too little: {few}"] = "warning"
    if test and cohort.left_out and not (cohort.settings.test_data or cohort.settings.public_data):
        found[
            f"the test rows were set aside before training left out {listed([*cohort.left_out])}, "
            "so such rows may be among them and lower the scores"
        ] = "warning"
    cautions = defaultdict(list)
    for name, own in model.by_device["float32"].items():
        for text in task.cautions(own):
            cautions[text].append(name)
    for text, names in cautions.items():
        found[f"{listed(names)}: {text}"] = "warning"
    return found


def _held_out(cohort: Cohort, model: ExportedModel) -> Tally:
    """The devices' rows, less a device whose claims alone would make the model look good."""
    tallies, task = model.by_device["float32"], cohort.task
    scores = {name: task.headline(tally) for name, tally in tallies.items() if tally.rows}
    name = standing_apart(scores, _FLATTERING_LEAD)
    if name and scores[name] == max(scores.values()):
        tallies = without(name, tallies, task)
    return total(tallies, cohort.settings.max_weight_ratio)


def _as_it_started(cohort: Cohort, state: State, tally: Tally, test: Tally | None) -> str | None:
    """Random weights can be luckier than guessing."""
    first, score = state.history[0], cohort.task.headline(tally)
    start = first.server_accuracy if tally is test else first.client_accuracy
    guessing = tally.bounded_loss / tally.rows > _STILL_GUESSING * cohort.task.guess_loss
    if cohort.setup.continues or start is None or not guessing or score > start + _GAIN:
        return None
    return f"it gets {score:.1%} right, and got {start:.1%} before training"


def _about_training(cohort: Cohort, state: State) -> str:
    """What the devices' own training losses add, with the advice that they support."""
    guarantee, guess = cohort.setup.guarantee, cohort.task.guess_loss
    if guarantee and guarantee.warnings():
        return " The noise of privacy is large for so few devices"
    if not state.training_losses or cohort.settings.public_data or cohort.setup.schema.detector:
        return ""
    first, highest, last = state.training_losses
    rate = f"{cohort.settings.first_learning_rate:g}"
    if highest > 2 * guess:
        return (
            f" The training loss rose to {highest:.3g}, where guessing gives {guess:.3g}: try a "
            f"--learning-rate below {rate}"
        )
    trainable = cohort.plan.layout.trainable()
    start = np.frombuffer(cohort.setup.compiled.weights, np.float32)[trainable]
    moved = np.linalg.norm(state.weights.array()[trainable] - start)
    if moved < _HARDLY_MOVED * np.linalg.norm(start):
        return f" The weights hardly moved: try a --learning-rate above {rate}, or more rounds"
    if last < first / 2:
        return (
            f" The training loss fell from {first:.3g} to {last:.3g}, so what it found in the "
            "training rows does not hold on others"
        )
    return f" The training loss went from {first:.3g} to {last:.3g}, and guessing gives {guess:.3g}"
