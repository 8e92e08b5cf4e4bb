"""Whether the server can do its work: its state is whole, and its disks have room."""

import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from edgefed_common.errors import EdgefedError
from edgefed_server.daemon import schedules
from edgefed_server.daemon.history import History
from edgefed_server.damage import Check, Inspector, findings
from edgefed_server.fleet import enrolment
from edgefed_server.registry.registry import Registry
from edgefed_server.state import LEDGER, STORE, TLS, ServerState, restore_is_pending

_LEAST_FREE_BYTES = 500_000
"""About what the smallest run and its published version take."""


class Health:
    """Each method gives what is wrong, with the remedy. Any thread may use it."""

    def __init__(self, state: ServerState, registry: Registry | None = None) -> None:
        self._state = state
        self.registry = registry or Registry(state.models_folder, state.signing_key)
        self._inspector = Inspector()

    def damage(self) -> list[str]:
        """It reads all that a backup holds."""
        return [*self.vital_damage(), *self.ledger_damage(), *findings(self.registry.checks())]

    def vital_damage(self) -> list[str]:
        """Of the settings, the keys and the store."""
        state = self._state
        return findings(
            [
                self._check_no_restore_is_pending,
                partial(ServerState.open, state.path),
                self._unless_unchanged(TLS, state.fingerprint),
                state.admin_secret,
                state.public_keys,
                state.spare_key,
                self._unless_unchanged(STORE, self._read_store),
            ]
        )

    def ledger_damage(self) -> list[str]:
        return findings([self._unless_unchanged(LEDGER, lambda: self._state.ledger().close())])

    def faults(self, run_folders: Iterable[Path]) -> list[str]:
        """Damage, and whatever else keeps a running server from training or serving."""
        room = [partial(_check_room, folder) for folder in (self._state.path, *run_folders)]
        found = [*self.damage(), *findings([*room, self.registry.check_signatures])]
        return list(dict.fromkeys(found))

    def _unless_unchanged(self, name: str, check: Check) -> Check:
        return partial(self._inspector.run, self._state.path / name, check)

    def _read_store(self) -> None:
        store = self._state.store
        store.check()
        enrolment.enrolled(store)
        schedules.listing(store, History(store))

    def _check_no_restore_is_pending(self) -> None:
        if restore_is_pending(self._state.path):
            raise EdgefedError(
                f"a restore into {self._state.path} is unfinished; run `edgefed server restore` "
                "again, or start the server"
            )


def _check_room(folder: Path) -> None:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if shutil.disk_usage(existing).free < _LEAST_FREE_BYTES:
        disk = next(path for path in (existing, *existing.parents) if path.is_mount())
        raise EdgefedError(f"the disk at {disk} is full, so no run can be saved; free some space")
