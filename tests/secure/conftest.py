from tests.training.conftest import large_table, registry, registry_in, table  # noqa: F401
