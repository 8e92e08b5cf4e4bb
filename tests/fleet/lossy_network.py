"""A training session over a bad network. Run it in a network namespace of its own.

Each agent gets another, joined to this one by a veth pair. Prints what happened, as JSON.
"""

import json
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from edgefed.local.fleet import LocalFleet, wait_until
from edgefed.local.sensor_logs import SensorLog
from tests.fleet.runs import submit, table

SERVER = "192.0.2.1"
AGENTS = ("pi-0", "pi-1")

# Packets are dropped as they arrive, so that the sender's TCP learns nothing, as with real loss.
RULES = """
flush ruleset
table ip lossy {
    counter seen {}
    counter dropped {}
    chain arriving {
        type filter hook input priority 0
        iifname "lo" accept
        counter name seen
        numgen random mod 100 <= MOST counter name dropped drop
    }
}
"""


def sh(enter, script):
    done = subprocess.run([*enter, "sh", "-ec", script], check=True, stdout=subprocess.PIPE)
    return done.stdout


class Network:
    def __init__(self, stack):
        interfaces = json.loads(sh([], "ip -j link"))
        assert all(link["operstate"] == "DOWN" for link in interfaces), "not a new namespace"
        sh([], f"ip link set lo up; ip address add {SERVER}/32 dev lo")
        self.enter = {name: self._add(stack, number) for number, name in enumerate(AGENTS)}

    def _add(self, stack, number):
        holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(holder).stdout.readline()
        enter, near = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"], f"veth{number}"
        gateway, own = (f"192.0.2.{4 * number + end}" for end in (5, 6))
        # One segment a packet, or a whole request could pass or be lost as one.
        up = "gso_max_segs 1 up"
        sh([], f"ip link add name {near} type veth peer name eth0 netns {holder.pid}")
        sh([], f"ip address add {gateway}/30 dev {near}; ip link set {near} {up}")
        sh(enter, f"ip address add {own}/30 dev eth0; ip link set eth0 {up}")
        sh(enter, f"ip route add default via {gateway}")
        return enter

    def lose(self, percent):
        for enter in ([], *self.enter.values()):
            rules = RULES.replace("MOST", str(percent - 1)).encode()
            subprocess.run([*enter, "nft", "-f", "-"], input=rules, check=True)

    def share_lost(self):
        packets = {"seen": 0, "dropped": 0}
        for enter in ([], *self.enter.values()):
            for item in json.loads(sh(enter, "nft -j list counters"))["nftables"][1:]:
                packets[item["counter"]["name"]] += item["counter"]["packets"]
        return packets["dropped"] / packets["seen"]


class DistantFleet(LocalFleet):
    def __init__(self, folder, network):
        super().__init__(folder, host=SERVER, advertise=SERVER)
        self._network = network

    def agent_line(self, name, *arguments):
        return [*self._network.enter[name], *super().agent_line(name, *arguments)]


def main(folder):
    with ExitStack() as stack:
        network = Network(stack)
        fleet = stack.enter_context(DistantFleet(folder, network))
        fleet.add_agents(
            {n: SensorLog(folder / f"{n}.csv", i, 400).path for i, n in enumerate(AGENTS)}
        )
        network.lose(10)
        run = submit(fleet, folder / "run", rounds=10, quorum=2)

        def rounds_done():
            started = (folder / "run/metrics.csv").exists()
            return len(table(run.folder, "metrics.csv")) - 1 if started else 0

        wait_until(lambda: rounds_done() >= 2, "round 2")
        network.lose(100)
        wait_until(lambda: not fleet.online(), "the server to give both links up", poll_s=0.5)
        during = {"online": sorted(fleet.online()), "rounds": rounds_done()}
        network.lose(10)
        run = fleet.admin.follow(run)
        outcome = {"state": run.state, "reason": run.reason, "accuracy": run.accuracy}
        print(json.dumps(outcome | {"partition": during, "share_lost": network.share_lost()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
