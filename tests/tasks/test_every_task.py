"""What must hold whatever the task, on single rows and on windows."""

import csv
import io
from typing import NamedTuple

import numpy as np
import pytest

import edgefed
from edgefed_common.tasks import Tally, task_of
from edgefed_common.tasks.measures import MEASURES
from edgefed_server.run_folder import RunFolder
from tests.experiments import conftest as command
from tests.firmware.machines import shaking

pytestmark = pytest.mark.slow

HEADINGS = {measure.key: measure.heading for measure in MEASURES}
MEASURE = {"classification": "accuracy", "regression": "rmse", "anomaly": "false_alarms"}
COLUMNS = {
    "classification": ["prediction", "confidence"],
    "regression": ["value"],
    "anomaly": ["score", "anomaly"],
}
CASES = [
    pytest.param((task, window), id=f"{task}-{window}", marks=pytest.mark.xdist_group(task))
    for task in MEASURE
    for window in (None, 32)
]


def log(task, window, seed, rows=6000):
    """Without a window, a gauge shows the speed. With one, only the pitch does."""
    frame = shaking(rows, seed)
    if not window:
        frame["gauge"] = (frame.speed + np.random.default_rng(seed).normal(0, 12, rows)).round(1)
    return frame.drop(columns="speed") if task == "anomaly" else frame


class Case(NamedTuple):
    task: str
    window: int | None
    folder: object

    @property
    def settings(self):
        settings = {"data": str(self.folder / "logs"), "partition": "file", "task": self.task}
        settings |= {} if self.task == "anomaly" else {"label": "speed", "rounds": 6}
        return settings | ({"window": self.window, "stride": 8} if self.window else {})

    @property
    def baseline(self):
        return {"baseline": self.folder / "logs/0.csv"} if self.task == "anomaly" else {}

    @property
    def run(self):
        return edgefed.load_run(self.folder / "run")

    def simulate(self, out, **changes):
        return edgefed.simulate(**self.settings | changes, out=out, progress=False)

    def figure(self, run):
        return run.summary["files"]["int8"]["clients"][MEASURE[self.task]]


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    case = Case(*request.param, tmp_path_factory.mktemp("task"))
    (case.folder / "logs").mkdir()
    for seed in range(3):
        log(*request.param, seed).to_csv(case.folder / f"logs/{seed}.csv", index=False)
    new = log(*request.param, seed=9, rows=1500)
    if case.task == "anomaly":
        new.loc[1000:, "z"] += 3
    new.to_csv(case.folder / "new.csv", index=False)
    case.simulate(case.folder / "run")
    return case


def test_it_learns_and_answers_new_rows_rightly(case):
    assert case.run.summary["status"] == "completed" and not case.run.summary["warnings"]
    answers = case.run.answers(case.folder / "new.csv", "int8", **case.baseline)
    rows = np.array([answer.get("row", n) for n, answer in enumerate(answers, 1)]) - 1
    assert rows.tolist() == list(range(31, 1500, 8) if case.window else range(1500))
    truth = rows >= 1000 if case.task == "anomaly" else (rows // 500 + 1) * 100
    found = np.float64(case.run.predict(case.folder / "new.csv", "int8", **case.baseline))
    assert (abs(found - truth) < (0.5 if case.task == "anomaly" else 40)).mean() > 0.93


def test_the_command_prints_what_the_api_gives(case):
    flags = [word for path in case.baseline.values() for word in ("--baseline", path)]
    done = command.edgefed("predict", case.run.path, case.folder / "new.csv", *flags)
    printed = list(csv.DictReader(io.StringIO(done.stdout)))
    numbered = ["row"] if case.window or case.task == "anomaly" else []
    assert list(printed[0]) == numbered + COLUMNS[case.task], done.stderr
    answers = case.run.answers(case.folder / "new.csv", **case.baseline)
    for column in printed[0]:
        expected = [float(answer[column]) for answer in answers]
        assert [float(row[column]) for row in printed] == pytest.approx(expected, 1e-4, 1e-4)


def test_the_records_and_the_report_give_its_own_measure_and_no_other(case):
    own, report = MEASURE[case.task], (case.run.path / "report.html").read_text().casefold()
    assert [key for key in MEASURE.values() if f"client_{key}" in case.run.metrics[-1]] == [own]
    assert case.run.metrics[-1][f"client_{own}"] is not None
    assert [key for key in MEASURE.values() if HEADINGS[key].casefold() in report] == [own]


def test_a_secure_run_scores_as_an_open_one(case, tmp_path):
    secure = case.simulate(tmp_path / "secure", secure_aggregation=True)
    assert secure.summary["status"] == "completed"
    ours, theirs = (RunFolder(run.path).schema() for run in (secure, case.run))
    for scaling in ("input_scaling", "model_scaling"):
        expected = np.array(getattr(theirs, scaling))
        assert np.array(getattr(ours, scaling)) == pytest.approx(expected, rel=1e-4, abs=1e-5)
    assert case.figure(secure) == pytest.approx(case.figure(case.run), rel=0.05, abs=0.01)


def test_a_continued_run_keeps_its_task_and_its_window(case, tmp_path):
    given = {
        key: case.settings[key] for key in ("data", "partition", "label") & case.settings.keys()
    }
    more = {} if case.task == "anomaly" else {"rounds": 2}
    model = case.run.path / "model.keras"
    again = edgefed.simulate(**given, **more, model=model, out=tmp_path / "again", progress=False)
    before, after = (RunFolder(run.path).schema() for run in (case.run, again))
    assert (after.task, after.front_end, after.target) == (
        case.task,
        before.front_end,
        before.target,
    )
    if case.task != "anomaly":  # It starts where the first run ended.
        best = case.run.metrics[case.run.summary["best_round"]]
        assert again.metrics[0]["client_loss"] == pytest.approx(best["client_loss"], rel=1e-3)
    else:
        assert case.figure(again) == pytest.approx(case.figure(case.run))


def test_a_sweep_tabulates_its_measure(case, tmp_path):
    lines = (f"{key} = {value!r}" for key, value in case.settings.items())
    (tmp_path / "sweep.toml").write_text("\n".join(["seeds = 1", "[settings]", *lines]))
    done = command.edgefed("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    [row] = command.results(tmp_path / "out")
    expected = case.run.summary["files"]["float32"]["clients"][MEASURE[case.task]]
    assert float(row[f"held_out_{MEASURE[case.task]}"]) == pytest.approx(expected)
    assert HEADINGS[MEASURE[case.task]].casefold() in done.stdout.casefold()


def test_a_tally_that_no_rows_could_give_is_refused(case):
    task = task_of(RunFolder(case.run.path).schema())
    for cells, sums in ({(99, 0): 5}, {}), ({(0, 0): -5}, {}), ({(0, 0): 5}, {"made up": 1}):
        with pytest.raises(ValueError, match=r"confusion matrix|sums"):
            task.checked(Tally(5, 1, 1, cells, sums))
