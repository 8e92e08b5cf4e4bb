"""A plain install is the agent alone. This says how to add the rest."""

from importlib.util import find_spec

from edgefed_common.errors import EdgefedError

_MODULES = {
    "flower": ("flwr",),
    "server": ("aiohttp", "dp_accounting", "flwr", "h5py", "jinja2", "keras", "paho", "tensorflow"),
}


def require_server_extra() -> None:
    require_extra("server")


def require_extra(name: str) -> None:
    if not all(map(find_spec, _MODULES[name])):
        raise EdgefedError(
            f"this needs edgefed's {name} extra, which is not installed; "
            f"in a clone of edgefed, run: pip install '.[{name}]'"
        )
