"""A sweep's runs on real devices, one after another, through the daemon."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgefed.experiments.folder import SweepFolder, diverged
from edgefed.experiments.measures import MEASURES
from edgefed.experiments.sweep_file import SIMULATION_KEYS, Sweep
from edgefed.experiments.trials import Recipe, Trial, blaming
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.wording import listed
from edgefed_server.daemon.client import Admin, NotRunningError
from edgefed_server.daemon.jobs import Job, News
from edgefed_server.events import LeftOut, Waiting
from edgefed_server.fleet.enrolment import check_joined
from edgefed_server.run_folder import SUMMARY
from edgefed_server.state import ServerState
from edgefed_server.status import RunStatus
from edgefed_server.training import Checkpoint

log = logging.getLogger(__name__)


class Fleet:
    def __init__(self, state_dir: Path | None, devices: tuple[str, ...]) -> None:
        state = ServerState.open(state_dir)
        self.server = state.fingerprint().hex()
        self.devices = devices
        self._admin, self._store = Admin(state), state.store

    def check_sweep(self, sweep: Sweep) -> None:
        for key in SIMULATION_KEYS:
            if sweep.varies(key):
                raise InputError(
                    f"{sweep.path} varies {key}, which only a simulation can; on a fleet, vary "
                    "dataset or devices"
                )
        if self.devices and sweep.varies("devices"):
            raise InputError(f"{sweep.path} varies devices itself; leave out --devices")
        if unused := [key for key in SIMULATION_KEYS if key in sweep.points[0].values]:
            log.warning("note: the devices have their own data, so %s is unused", listed(unused))
        if empty := [name for name in sweep.measures if MEASURES[name].extra]:
            log.warning("note: only a simulation measures %s", listed(empty))

    def check_trials(self, sweep: Sweep, trials: Sequence[Trial]) -> None:
        self._admin.status()  # Raises if no server runs, before the folder is made.
        for trial in trials:
            with blaming(sweep, trial.point):
                check_joined(self._store, trial.recipe.settings.devices)
        if private := sum(trial.recipe.settings.private for trial in trials):
            log.warning(
                "note: each of the %d private runs spends the devices' privacy anew; "
                "`edgefed server devices` shows the totals",
                private,
            )

    def run(
        self, trials: Sequence[Trial], folder: SweepFolder
    ) -> Iterator[tuple[Trial, str | None]]:
        """A run that the settings made fail is passed over. Any other failure ends the sweep.

        The next run would wait for the same absent devices, or undo `edgefed server stop`.
        """
        for trial in trials:
            try:
                run = self._begin(trial.recipe, folder)
                run = run and self._admin.follow(run, _tell)
                if run and run.state in ("failed", "cancelled"):
                    raise (InputError if run.bad_input else EdgefedError)(run.reason)
                folder.record(trial.recipe)
            except NotRunningError:
                raise
            except EdgefedError as error:
                yield trial, str(error)
                if not isinstance(error, InputError):
                    return
            else:
                yield trial, None

    def _begin(self, recipe: Recipe, folder: SweepFolder) -> RunStatus | None:
        """None if the daemon has finished it since the sweep was last here."""
        run_folder, status = folder.run_folder(recipe.run), self._admin.status()
        for run in (status.running, *status.queued):
            if run and run.folder == str(run_folder.path):
                return run
        if (run_folder.path / SUMMARY).is_file():
            summary = run_folder.summary()
            if summary.status != "aborted" or diverged(summary):
                return None
        if Checkpoint(run_folder).exists():
            return self._admin.resume(run_folder.path)
        settings, out = folder.settings_of(recipe), str(run_folder.path)
        return self._admin.submit(
            Job(settings=settings, options=recipe.options, out=out, overwrite=True)
        )


def _tell(news: News) -> None:
    for event in news.events:
        if isinstance(event, Waiting) and event.absent:
            log.info("waiting for %s", listed(event.absent))
        elif isinstance(event, LeftOut):
            for name, reason in event.reasons.items():
                log.info("left out: %s: %s", name, reason)
