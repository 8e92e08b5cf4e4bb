"""A sweep from its file to its table."""

import logging
import signal
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

from edgefed.experiments import tables
from edgefed.experiments.extra_scores import has_tflite_micro
from edgefed.experiments.folder import SweepFolder
from edgefed.experiments.measures import DEFAULT_MEASURES, MEASURES
from edgefed.experiments.on_fleet import Fleet
from edgefed.experiments.outcomes import Published, gather
from edgefed.experiments.simulated import check_simulations, run_simulations
from edgefed.experiments.sweep_file import Sweep
from edgefed.experiments.trials import Trial, plan_trials
from edgefed_common.errors import InputError
from edgefed_common.wording import plural

log = logging.getLogger(__name__)


def run_sweep(
    sweep: Sweep, out: Path, jobs: int, fleet: Fleet | None = None, published: Published = ()
) -> tuple[str, int]:
    """Do the runs that the folder lacks. Returns the table, and how many are still missing."""
    folder = SweepFolder(out)
    folder.check()
    source = sweep.path.read_bytes()
    trials = _plan(sweep, fleet)
    runs: dict[str, Trial] = {}
    for trial in (*(trial.start for trial in trials if trial.start), *trials):
        runs.setdefault(trial.recipe.run, trial)
    to_do = [trial for run, trial in runs.items() if folder.result(run) is None]
    log.info("%s: %s, %d to do", sweep.title, plural(len(runs), "run"), len(to_do))
    if to_do:
        (fleet.check_trials if fleet else check_simulations)(sweep, to_do)
    with folder.in_sole_use():
        folder.write_index(_index(sweep, list(runs.values())))
        folder.write("sweep.toml", source)
        # Until this sweep has written its own, another's must not pass for them.
        for name in ("results.csv", "table.md", "measures.png", "curves.png"):
            (out / name).unlink(missing_ok=True)
        if others := len(folder.finished_runs() - runs.keys()):
            log.warning(
                "note: %s also holds %s with other settings, data or versions, kept but not used",
                *(out, plural(others, "run")),
            )
        _do(sweep, to_do, folder, jobs, fleet)
        table = _write_results(sweep, trials, folder, published)
    return table, sum(folder.result(run) is None for run in runs)


def _plan(sweep: Sweep, fleet: Fleet | None) -> list[Trial]:
    if fleet:
        fleet.check_sweep(sweep)
        return plan_trials(sweep, fleet.server, fleet.devices)
    if sweep.varies("dataset"):
        raise InputError(
            f"{sweep.path} varies dataset, which only devices have; add --fleet, or vary data"
        )
    if "micro_accuracy" in sweep.measures and not has_tflite_micro():
        log.warning("note: micro_accuracy stays empty until you `pip install --pre tflite-micro`")
    return plan_trials(sweep)


def _do(
    sweep: Sweep, trials: Sequence[Trial], folder: SweepFolder, jobs: int, fleet: Fleet | None
) -> None:
    def outcomes() -> Generator[tuple[Trial, str | None], None, None]:
        if fleet:
            yield from fleet.run(trials, folder)
            return
        for late in (False, True):
            yield from run_simulations([t for t in trials if bool(t.start) == late], folder, jobs)

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with closing(outcomes()) as ended:
            for number, (trial, failure) in enumerate(ended, 1):
                verdict = f"failed: {failure}" if failure else _verdict(sweep, trial, folder)
                log.info("%d/%d  %s: %s", number, len(trials), trial.name, verdict)
    except KeyboardInterrupt:
        ongoing = " The server goes on with its run; `edgefed server stop` ends that." * bool(fleet)
        log.info("\nInterrupted.%s", ongoing)
    finally:
        signal.signal(signal.SIGTERM, before)


def _verdict(sweep: Sweep, trial: Trial, folder: SweepFolder) -> str:
    """With the file's first measure: whoever chooses by held-out rows is shown no test score."""
    result = folder.result(trial.recipe.run)
    assert result is not None
    scores = [
        f"{MEASURES[name].heading} {MEASURES[name].text(value)}{'%' * MEASURES[name].percent}"
        for name in sweep.measures or DEFAULT_MEASURES
        if (value := result.figures[trial.precision].get(name)) is not None
    ]
    return ", ".join([result.status.replace("_", " "), *scores[:1]])


def _index(sweep: Sweep, runs: Sequence[Trial]) -> dict[str, object]:
    data = {t.recipe.sha256["data"]: t.table for t in runs if t.table is not None}
    return {
        "title": sweep.title,
        "seeds": sweep.seeds,
        "versions": runs[0].recipe.versions,
        "data": [{"name": t.name, "rows": len(t), "sha256": digest} for digest, t in data.items()],
        "runs": [trial.recipe.run for trial in runs],
    }


def _write_results(
    sweep: Sweep, trials: Sequence[Trial], folder: SweepFolder, published: Published
) -> str:
    results = gather(sweep, trials, folder, published)
    if not any(point.runs for point in results):
        return ""
    table = tables.table_text(sweep, results)
    folder.write("results.csv", tables.results_csv(sweep, results))
    folder.write("table.md", table.encode())
    from edgefed.experiments import plots  # matplotlib is slow to load, and a refusal needs none.

    folder.write("measures.png", plots.draw_measures(sweep, results))
    folder.write("curves.png", plots.draw_curves(sweep, results))
    return table
