import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT, skip_unless_ci
from tests.fleet.runs import table

pytestmark = pytest.mark.slow

ALONE = ["unshare", "--user", "--map-root-user", "--net"]


@pytest.mark.programs("unshare", "nsenter", "ip", "nft")
def test_it_finishes_with_a_tenth_of_packets_lost_and_a_partition_that_outlasts_the_links(tmp_path):
    if subprocess.run([*ALONE, "true"], check=False).returncode:
        skip_unless_ci("needs a kernel that lets unshare make namespaces")
    done = subprocess.run(
        [*ALONE, sys.executable, "-m", "tests.fleet.lossy_network", tmp_path],
        cwd=ROOT,
        env=os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
        stdout=subprocess.PIPE,
        check=True,
    )
    outcome = json.loads(done.stdout)
    assert outcome["state"] == "completed", outcome["reason"]
    assert outcome["accuracy"] > 0.9
    assert outcome["share_lost"] == pytest.approx(0.1, abs=0.05)
    assert outcome["partition"]["online"] == []
    assert outcome["partition"]["rounds"] < 10
    assert [row["clients_ok"] for row in table(tmp_path / "run", "metrics.csv")] == ["2"] * 11
