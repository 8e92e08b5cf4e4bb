"""Doing one job on the fleet."""

import dataclasses
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import msgspec

from edgefed_common.tasks.measures import fields_of, leading
from edgefed_common.toolchain import Toolchain
from edgefed_server.daemon.history import RunEntry
from edgefed_server.evaluations import save_evaluation
from edgefed_server.events import Event, Notice
from edgefed_server.fleet import enrolment
from edgefed_server.fleet.grid import FleetGrid
from edgefed_server.monitoring import evaluate_fleet
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.publishing.publisher import GatedPublisher
from edgefed_server.records import Summary
from edgefed_server.registry.registry import Registry
from edgefed_server.registry.versions import HeldBack, Version
from edgefed_server.run_folder import RunFolder
from edgefed_server.state import ServerState
from edgefed_server.status import RunStatus
from edgefed_server.training import Host, resume_session, start_session


@dataclasses.dataclass(frozen=True)
class JobRunner:
    state: ServerState
    registry: Registry
    toolchain: Toolchain

    def run(self, entry: RunEntry, grid: FleetGrid, tell: Callable[[Event], None]) -> RunStatus:
        """The run as it ended. Raises if it left no result."""
        job, folder = entry.job, RunFolder(Path(entry.job.out))
        with closing(self.state.ledger() if job.settings.private else Ledger()) as ledger:
            host = Host(grid, self.toolchain, tell, grid.stopped, self._enrolled, ledger)
            if job.kind == "compare":
                from edgefed_server.comparison import compare_fleet

                compare_fleet(host, job.settings, folder.path)
                return msgspec.structs.replace(entry.run, state="completed")
            if job.kind == "evaluate" and job.name:
                found = evaluate_fleet(host, self.registry, job.name, job.settings, job.rows)
                save_evaluation(self.state.evaluations_folder / job.name, found)
                return msgspec.structs.replace(entry.run, state="completed")
            if job.name is None:
                return _ended(entry.run, self._train(entry, host, folder), None)
            publisher = GatedPublisher(
                self.registry,
                job.name,
                every=job.publish_every,
                new_schema=job.new_schema,
                max_weight_ratio=job.settings.max_weight_ratio,
                tell=tell,
                run=folder.path,
            )
            with closing(publisher):
                summary = self._train(entry, dataclasses.replace(host, publisher=publisher), folder)
            return _ended(
                entry.run, summary, publisher.outcome or self._published(entry.run, summary)
            )

    def _train(self, entry: RunEntry, host: Host, folder: RunFolder) -> Summary:
        if entry.begun:
            return resume_session(host, folder)
        job, settings = entry.job, entry.job.settings
        if entry.fruitless_starts <= 1:  # An earlier start may have left its first files.
            folder.check_free(job.overwrite)
        if entry.run.scheduled and job.name and (live := self.registry.keras_path(job.name)):
            host.tell(Notice(f"starting from version {live.parent.name} of {job.name}"))
            settings = msgspec.structs.replace(settings, model=str(live))
        return start_session(host, settings, job.options, folder)

    def _published(self, run: RunStatus, summary: Summary) -> Version | HeldBack | None:
        """The verdict on a run that had finished when the server went down, before it was noted."""
        if not run.name or summary.status == "aborted":
            return None
        live = self.registry.live(run.name)
        published = live if live and live.run == run.folder else None
        return self.registry.held_back(run.name) or published

    def _enrolled(self) -> dict[int, str]:
        devices = enrolment.enrolled(self.state.store)
        return {enrolment.node_id(d.name): d.name for d in devices if not d.revoked}


def _ended(run: RunStatus, summary: Summary, verdict: Version | HeldBack | None) -> RunStatus:
    float32 = summary.files.get("float32")
    return msgspec.structs.replace(
        run,
        state=summary.status,
        reason=summary.reason,
        rounds_run=summary.rounds_run,
        **fields_of(leading(float32 and float32.score)),
        energy_estimated=summary.energy_estimated,
        published=verdict.version if isinstance(verdict, Version) else None,
        held_back=verdict.reason if isinstance(verdict, HeldBack) else None,
    )
