"""The commands of the README, the tutorial and the Python API, as they stand in those files."""

import ast
import csv
import json
import math
import operator
import re
import shlex
import subprocess
import sys
import tomllib
from functools import partial

import pytest

from edgefed_agent.home import SERVICE_FOLDER
from tests.conftest import ROOT
from tests.manual.pages import FENCE, blocks, environment, page, run_in_one_shell

pytestmark = pytest.mark.slow

TUTORIAL, _, REAL_DATA = page("docs/tutorial.md").partition("## Real data")
WRITE_PUMP_CSV = blocks(TUTORIAL, "sh")[0]


def summary(run):
    return json.loads((run / "summary.json").read_text())


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def share_right(predictions, labelled):
    pairs = list(zip(predictions, rows(labelled), strict=True))
    return sum(prediction == row["state"] for prediction, row in pairs) / len(pairs)


def names(text):
    """The tutorial's files, columns, classes, precisions and JSON keys, in order."""
    known = {"pump.csv", "float32", "float16", "int8", "label", "confidence", "version"}
    known |= set(re.findall(r'[",](\w+)(?=[",])', WRITE_PUMP_CSV))
    return [word for word in re.findall(r"\w+(?:\.csv)?", text) if word in known]


def figures(text):
    """All but the best round's number, which a small difference in rounding can move far."""
    numbers = re.findall(r"(?<!\w)(?<!round )\d+(?:[.,]\d+)*", text)
    return [float(number.replace(",", "")) for number in numbers]


def has_in_order(shown, printed, same):
    rest = iter(printed)
    return all(any(same(wanted, found) for found in rest) for wanted in shown)


@pytest.mark.programs("make", "gcc")
def test_the_tutorial_leads_from_a_csv_to_a_device_and_prints_what_it_shows(tmp_path):
    printed = iter(run_in_one_shell(blocks(TUTORIAL, "sh"), tmp_path))
    for language, content in FENCE.findall(TUTORIAL):
        if language == "sh":
            output = next(printed)
        else:
            assert has_in_order(names(content), names(output), operator.eq), output
            near = partial(math.isclose, rel_tol=0.05)
            assert has_in_order(figures(content), figures(output), near), output

    # The classes' means lie about 4 deviations apart, so the best possible score is about 95%.
    assert summary(tmp_path / "runs/simulated")["test_accuracy"]["int8"] > 0.9
    fleet = summary(tmp_path / "runs/fleet")
    assert sorted(fleet["clients"]) == ["pump-0", "pump-1", "pump-2"]
    assert fleet["client_accuracy"]["int8"] > 0.9
    predictions = [row["prediction"] for row in rows(tmp_path / "predictions.csv")]
    assert share_right(predictions, tmp_path / "devices/client-0.csv") > 0.9
    assert not (tmp_path / ".local").exists()
    for log in (*tmp_path.glob("*.log"), *(tmp_path / ".printed").iterdir()):
        assert log.read_bytes().decode().replace("\n", "").isprintable(), f"{log} is not plain"


@pytest.mark.programs("make", "gcc")
def test_the_streams_tutorial_leads_from_samples_to_a_decision_on_a_device(tmp_path):
    tutorial = page("docs/streams.md").partition("## Windows")[0]
    _, predicted, decided = run_in_one_shell(blocks(tutorial, "sh"), tmp_path)

    def parts(text):
        """The words and whole numbers, and apart from them the confidences."""
        confidence = r"\d\.\d{4}"
        return re.sub(confidence, "", text), [*map(float, re.findall(confidence, text))]

    for shown, printed in zip(blocks(tutorial, "text"), (predicted, decided), strict=True):
        last_lines = "".join(printed.splitlines(keepends=True)[-shown.count("\n") :])
        words, confidences = parts(shown)
        assert parts(last_lines) == (words, pytest.approx(confidences, abs=0.05))
    assert summary(tmp_path / "runs/motion")["test_accuracy"]["int8"] > 0.95


@pytest.mark.programs("make", "gcc")
def test_the_readme_s_commands_simulate_train_a_fleet_and_classify(tmp_path):
    commands = [code for code in blocks(page("README.md"), "sh") if not code.startswith("make")]
    # A reader brings a file, and carries the token to a device once the server is up.
    carried = r"until edgefed server status >&2; do sleep 1; done; token=$(\g<0>)"
    commands = [re.sub(r"edgefed server invite \S+", carried, code) for code in commands]
    commands = [code.replace("TOKEN", '"$token"') for code in commands]
    if SERVICE_FOLDER.exists():  # That folder would be the default, and is a real agent's.
        commands = [re.sub(r"edgefed-agent \w+", r"\g<0> --state-dir agent", c) for c in commands]
    own_file = WRITE_PUMP_CSV.replace("pump.csv", "readings.csv")

    _, simulated, fleet = run_in_one_shell([own_file, *commands], tmp_path)

    _, _, table = simulated.partition("prediction,confidence\n")
    predictions = [line.split(",")[0] for line in table.splitlines()]
    assert share_right(predictions, tmp_path / "readings.csv") > 0.9
    answers = [json.loads(line) for line in fleet.splitlines() if line.startswith("{")]
    assert share_right([answer["label"] for answer in answers], tmp_path / "readings.csv") > 0.9


def test_the_python_example_trains_and_predicts(tmp_path):
    [code] = blocks(page("docs/commands.md"), "python")
    line = [sys.executable, "-c", code]
    done = subprocess.run(
        line, cwd=tmp_path, env=environment(tmp_path), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    accuracies, predictions = map(ast.literal_eval, done.stdout.splitlines()[-2:])
    assert accuracies["float32"] > 0.8
    assert predictions == ["0"] * 5  # The wines come sorted by class.


def test_the_tutorial_s_wisdm_command_is_the_measured_experiment(tmp_path, shared_data):
    [command] = blocks(REAL_DATA, "sh")
    words = shlex.split(command.replace("\\\n", ""))
    name = words[words.index("--data") + 1]
    (tmp_path / name).symlink_to(shared_data / "wisdm" / name)

    run_in_one_shell([command], tmp_path)

    result = summary(tmp_path / "runs/wisdm")
    sweep = tomllib.loads((ROOT / "experiments/wisdm.toml").read_text())
    measured = sweep["settings"] | sweep["cases"]["federated"]
    del measured["data"]
    assert result["data"]["partition"] == measured.pop("partition")
    assert {key: result["settings"][key] for key in measured} == measured
    assert result["data"]["clients"] == 36
    assert result["test_accuracy"]["float32"] > 0.8
