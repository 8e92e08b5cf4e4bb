"""What is simulated: a table, divided among clients, and the rows that none of them sees."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgefed.datasets import Use, default_model
from edgefed.partitions import parse_groups, parse_partition, partition, set_aside, set_groups_aside
from edgefed_common.data import DataOptions, Table
from edgefed_common.data.holdout import usable_runs
from edgefed_common.errors import InputError
from edgefed_common.flower import DirectGrid
from edgefed_common.settings import Settings, parse_settings
from edgefed_common.wording import listed
from edgefed_models.catalogue import check_model
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.records import DataUsed
from edgefed_server.schema.front_end import NEEDS_A_WINDOW
from edgefed_server.training import Host, check_settings, settled

log = logging.getLogger(__name__)


def use_for(values: Mapping[str, Any], how: str, test_by: str | None = None) -> Use:
    """What the data must be read for, given the user's settings and partition."""
    task = settled(parse_settings(values)).task
    return Use(parse_partition(how).by, parse_groups(test_by), task)


def settings_for(table: Table, values: Mapping[str, Any]) -> Settings:
    """The user's settings, checked before anything slow starts."""
    shaped = (len(table.shape) > 1 or table.vocabulary) and table.task != "anomaly"
    settings = parse_settings({"model": default_model(table), **values} if shaped else values)
    check_settings(settings, seeded=True)
    check_model(settings.model)
    return settled(settings)


@dataclass(frozen=True)
class Scenario:
    clients: dict[str, Table]
    options: DataOptions
    data: DataUsed
    set_aside: Table | None

    @classmethod
    def divide(
        cls,
        table: Table,
        how: str,
        clients: int | None,
        settings: Settings,
        options: DataOptions,
        test_by: str | None = None,
    ) -> "Scenario":
        """With a test file, the clients share every row. Without, a fifth is set aside first.

        For anomalies that takes `test_by`: rows can be judged only beside a device's own baseline.
        """
        shared, test, rule = table, None, parse_partition(how)
        if settings.windowing:
            usable_runs(table, options, settings.windowing)
        elif table.sound:
            raise InputError(f"{table.name} is {NEEDS_A_WINDOW}")
        if test_by and settings.test_data:
            raise InputError("--test-by and --test-data both give the test rows; choose one")
        if test_by:
            shared, test, names = set_groups_aside(table, parse_groups(test_by), settings.seed)
            log.warning("note: set aside for testing, by %s: %s", test_by, listed(names, 10))
        elif not settings.test_data and settings.task != "anomaly":
            shared, test = set_aside(table, settings.seed, options, settings.window)
        if settings.task == "anomaly" and not (rule.by or table.sound) and len(table.files) > 1:
            log.warning("note: if each file is from a machine of its own, give --partition file")
        tables = partition(shared, rule, clients, settings.seed, settings.window)
        data = DataUsed(table.name, len(table), len(tables), how, table.digest())
        return cls(tables, options, data, test)

    def host(self, grid: DirectGrid, **more: Any) -> Host:
        """Simulated clients queue for the cores, and never hang or leave."""
        simulated: dict[str, Any] = {"deadlines": False, "fixed_members": True, "seeded": True}
        rows: dict[str, Any] = {"set_aside": self.set_aside, "data": self.data}
        return Host(grid, KerasToolchain(), **simulated, **rows, **more)
