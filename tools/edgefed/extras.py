"""A plain install is the agent alone. This says how to add the rest."""

from importlib.util import find_spec

from edgefed_common.errors import EdgefedError

_SERVER_MODULES = ("dp_accounting", "h5py", "jinja2", "keras", "paho", "tensorflow")


def require_server_extra() -> None:
    if not all(map(find_spec, _SERVER_MODULES)):
        raise EdgefedError(
            "this needs edgefed's server extra, and only the agent is installed; "
            "in a clone of edgefed, run: pip install '.[server]'"
        )
