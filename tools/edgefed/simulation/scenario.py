"""What is simulated: a table, divided among clients, and the rows that none of them sees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgefed.datasets import default_model
from edgefed.partitions import parse_partition, partition, set_aside
from edgefed_common.data import DataOptions, Table
from edgefed_common.flower import DirectGrid
from edgefed_common.settings import Settings, parse_settings
from edgefed_models.catalogue import check_model
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.records import DataUsed
from edgefed_server.training import Host, check_settings


def settings_for(table: Table, values: Mapping[str, Any]) -> Settings:
    """The user's settings, checked before anything slow starts."""
    settings = parse_settings({"model": default_model(table), **values})
    check_settings(settings, seeded=True)
    check_model(settings.model)
    return settings


@dataclass(frozen=True)
class Scenario:
    clients: dict[str, Table]
    options: DataOptions
    data: DataUsed
    set_aside: Table | None

    @classmethod
    def divide(
        cls, table: Table, how: str, clients: int | None, settings: Settings, options: DataOptions
    ) -> "Scenario":
        """With a test file, the clients share every row. Without, a fifth is set aside first."""
        shared, test = table, None
        if not settings.test_data:
            shared, test = set_aside(table, settings.seed, options)
        tables = partition(shared, parse_partition(how), clients, settings.seed)
        data = DataUsed(table.name, len(table), len(tables), how, table.digest())
        return cls(tables, options, data, test)

    def host(self, grid: DirectGrid, **more: Any) -> Host:
        """Simulated clients queue for the cores, and never hang or leave."""
        simulated: dict[str, Any] = {"deadlines": False, "fixed_members": True, "seeded": True}
        rows: dict[str, Any] = {"set_aside": self.set_aside, "data": self.data}
        return Host(grid, KerasToolchain(), **simulated, **rows, **more)
