"""Rules for the whole suite: no network, a private cache, and no skipping under CI."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED_DATA = (ROOT.parent / "shared" / "data").resolve()

os.environ.pop("EDGEFED_DATA", None)
os.environ["EDGEFED_OFFLINE"] = "1"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
# One cache for all tests and workers, so that each plan is compiled once.
os.environ.setdefault("EDGEFED_CACHE", str(ROOT / "build" / "test-cache"))

# A shell starts a background job with Ctrl-C ignored, which commands under test would inherit.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def skip_unless_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI may not skip: {reason}")
    pytest.skip(reason)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("programs"):
        for program in marker.args:
            if not shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin:/sbin"):
                skip_unless_ci(f"needs the program {program}")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets."""
    if not (SHARED_DATA / "dry-bean").is_dir():
        skip_unless_ci("needs the data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    """The source of release 0.1.0, taken from git."""
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "-C", ROOT, "archive", "6e59ff9"]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if archive is None or archive.returncode:
        skip_unless_ci("needs the program git, and a clone with its history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
