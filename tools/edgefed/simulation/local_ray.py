"""Starting Ray so that it talks to this machine alone, or joining a cluster that the user names."""

import logging
import os
import signal
import site
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from edgefed_common.errors import EdgefedError
from edgefed_common.files import cache_folder, write_atomically

ONE_CORE_EACH: dict[str, Any] = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
"""Flower's own default, two cores for a client, would leave half of them idle."""

_OPTIONS = {
    "logging_level": logging.ERROR,
    "runtime_env": {"worker_process_setup_hook": f"{__name__}.import_flower_backend"},
}


def check_ray() -> None:
    if find_spec("ray") is None:
        raise EdgefedError(
            "Flower's simulation engine needs edgefed's ray extra; in a clone of edgefed, run: "
            "pip install '.[ray]'"
        )


def import_flower_backend() -> None:
    """Flower would import TensorFlow with it, in every worker, only to offer a GPU setting."""
    if "tensorflow" not in sys.modules:
        sys.modules["tensorflow"] = None  # type: ignore[assignment]
        try:
            import_module("flwr.simulation.ray_transport.utils")
        finally:
            del sys.modules["tensorflow"]


@contextmanager
def running_ray(address: str | None = None) -> Iterator[None]:
    """With no address, a new Ray on loopback. Enter this before anything imports Ray."""
    check_ray()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not address:
        # Ray's name for "one machine only", on Linux too. It is read as Ray is imported.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    warnings.filterwarnings("ignore", "Tip: In future versions of Ray", FutureWarning)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        if address:
            _join(ray, address)
        else:
            _start_here(ray)
        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would lose the best model.
        import_flower_backend()
        yield
    finally:
        ray.shutdown()


def _join(ray: Any, address: str) -> None:
    try:
        ray.init(address, **_OPTIONS)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise EdgefedError(
            f"cannot join the Ray cluster at {address} ({error}); correct RAY_ADDRESS, or unset "
            "it to use this machine"
        ) from None


def _start_here(ray: Any) -> None:
    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise EdgefedError(
            "Ray was imported before edgefed could keep it on loopback; set "
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 before Python starts"
        )
    inherited = {
        "HOME": str(_private_home()),
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "RAY_worker_niceness": "0",  # At Ray's own 15, they starve on a busy machine.
    }
    with patch.dict(os.environ, inherited):
        # "local" never joins a Ray that happens to be running. Where Ray finds a TPU, it asks
        # the cloud's metadata service about it.
        ray.init("local", resources={"TPU": 0}, include_dashboard=False, **_OPTIONS)


def _private_home() -> Path:
    """Without this file in its HOME, Ray asks the clouds' metadata addresses where it is running.

    It does so with usage statistics off too, and some time after its start, so the file stays.
    """
    home = cache_folder().absolute() / "ray-home"
    home.mkdir(parents=True, exist_ok=True)
    write_atomically(home / "ray_bootstrap_config.yaml", b"max_workers: 0\n")
    return home
