"""The Python API, for notebooks. Its work is imported on use: the command loads this file too."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from edgefed.extras import require_server_extra
from edgefed_common.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from edgefed_agent.live_model import LiveModel
    from edgefed_common.prediction import Predictor
    from edgefed_common.toolchain import Precision
    from edgefed_server.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    """A run folder. Get one from `simulate` or `load_run`."""

    path: Path

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        summary: dict[str, Any] = json.loads((self.path / "summary.json").read_bytes())
        return summary

    @property
    def metrics(self) -> list[dict[str, float | None]]:
        """The rows of metrics.csv, from round 0. `pandas.DataFrame` takes them as they are."""
        from edgefed_common.tasks import task_of
        from edgefed_server.records import RoundRecord
        from edgefed_server.run_folder import columns_of

        columns = columns_of(RoundRecord, task_of(self._folder.schema()).measure)
        return [{key: getattr(row, key) for key in columns} for row in self._folder.rounds()]

    @property
    def features(self) -> list[str]:
        return list(self._folder.schema().features)

    @property
    def classes(self) -> list[str]:
        return list(self._folder.schema().classes)

    def probabilities(
        self, x: Any, precision: Precision = "float32", **options: Any
    ) -> NDArray[np.float32]:
        """Each row's probability of each of `classes`, or with a window, each window's.

        `x` holds raw, unscaled rows: a DataFrame or a file's path, whose columns are matched by
        name, or an array in the order of `features`. A missing value, one of the run's markers or
        an unknown category counts as the mean. `options` say how a file is read, as
        `decimal="comma"` does.
        """
        from edgefed_common.data.given import table_to_answer

        predictor = self._predictor(precision, options)
        if not predictor.schema.classes:
            raise InputError(f"this model is for {predictor.schema.task}; use predict or answers")
        return predictor.outputs_for(table_to_answer(x, predictor.schema, predictor.options))

    def predict(self, x: Any, precision: Precision = "float32", **options: Any) -> list[Any]:
        """Each row's or window's most likely class, its quantity, or 1 for an anomaly and else 0.

        The arguments are those of `answers`.
        """
        answers = self.answers(x, precision, **options)
        key = {"classification": "prediction", "regression": "value", "anomaly": "anomaly"}
        return list(map(itemgetter(key[self._folder.schema().task]), answers))

    def answers(
        self,
        x: Any,
        precision: Precision = "float32",
        *,
        baseline: Any = None,
        check: bool = False,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """A dict for each answer, keyed as the columns that `edgefed predict` prints.

        `x` is as for `probabilities`. An anomaly model needs the device's normal rows in
        `baseline`, in any of the same forms.
        """
        from edgefed_common.data.given import table_to_answer

        predictor = self._predictor(precision, options, check)
        if baseline is not None:
            predictor.learn(baseline)
        parts = predictor.feed_table(table_to_answer(x, predictor.schema, predictor.options))
        return [answer for answers in parts for answer in answers]

    def _predictor(
        self, precision: Precision, options: dict[str, Any], check: bool = False
    ) -> Predictor:
        from edgefed_common.data.options import take_options
        from edgefed_common.prediction import Predictor

        reading = take_options(options)
        if options:
            raise InputError(f"no data option {next(iter(options))!r}")
        return Predictor(self._folder.model(precision), self._folder.schema(), reading, check=check)

    @property
    def _folder(self) -> RunFolder:
        from edgefed_server.run_folder import RunFolder

        return RunFolder(self.path)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Open a folder that `simulate` or `edgefed server train` wrote."""
    run = Run(Path(path).expanduser().absolute())
    run._folder.summary()
    return run


def live_model(
    name: str, state_dir: str | os.PathLike[str] | None = None, *, check: bool = False
) -> LiveModel:
    """A published model, as the agent on this device holds it. Any account may use it.

    `predict(rows)` gives a dict for each answer, and `version` follows `publish` and `rollback`.
    `state_dir` is the agent's, if that is not the default. `check` adds `suspect` to each answer.
    Raises InputError if the agent has not received the model.
    """
    from edgefed_agent.home import state_folder
    from edgefed_agent.live_model import LiveModel
    from edgefed_agent.published import PublishedModels

    folder = state_folder(None if state_dir is None else Path(state_dir).expanduser(), False)
    return LiveModel(PublishedModels.of(folder), name, check)


def simulate(
    data: Any,
    y: Any = None,
    *,
    out: str | os.PathLike[str],
    model: Any = None,
    clients: int | None = None,
    partition: str = "iid",
    test_by: str | None = None,
    label: str | None = None,
    drop: Sequence[str] = (),
    holdout: Literal["random", "blocks", "tail"] | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Divide the data among simulated clients, train, and fill the run folder `out`.

    `data` is an array or a DataFrame with its labels in `y`, a DataFrame that has a label column,
    a file's path, or a data set's name. `model` is a Keras model that takes scaled features, a
    `.keras` file's path, or a built-in model's name. The other arguments are the flags of
    `edgefed simulate`, and `settings` are the other data flags and those in docs/settings.md.

    Raises InputError for wrong input. A run that diverges or is interrupted is still returned,
    with its best model and `summary["status"] == "aborted"`.
    """
    require_server_extra()
    import tempfile
    import threading
    from concurrent.futures import ThreadPoolExecutor

    from edgefed.given_data import table_to_train_on
    from edgefed.progress import Progress
    from edgefed.simulation.in_process import simulate_in_process
    from edgefed.simulation.scenario import Scenario, settings_for, use_for
    from edgefed_common.data.options import take_options
    from edgefed_server.run_folder import RunFolder

    folder = RunFolder(Path(out).expanduser())
    folder.check_free(overwrite)
    settings |= {"label": label, "drop": drop, "holdout": holdout}
    options = take_options(settings)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(1) as thread:
        if hasattr(model, "save"):
            model.save(Path(scratch) / "notebook.keras")
            model = Path(scratch) / "notebook.keras"
        settings |= {} if model is None else {"model": model}
        table = table_to_train_on(data, y, options, use_for(settings, partition, test_by))
        checked = settings_for(table, settings)
        table.log_quotes()
        scenario = Scenario.divide(table, partition, clients, checked, options, test_by)
        tell, stop = Progress() if progress else lambda event: None, threading.Event()
        # On a thread of its own, so that interrupting a notebook ends it in good order.
        training = thread.submit(simulate_in_process, scenario, checked, folder, tell, stop)
        try:
            training.result()
        except KeyboardInterrupt:
            stop.set()
            training.result()
    return load_run(folder.path)
