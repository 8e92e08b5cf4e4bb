"""The real agent trains a round on each ARM system under qemu-user, and is compared with x86-64.

    .ci/check-arm [SYSTEM...]

After about 20 steps, and not an epoch: on one processor alone, a nudge of 1e-7 to a weight grows
to 0.1 in an epoch.
"""

import json
import os
import shlex
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import h5py
import numpy as np

from edgefed.local.fleet import LocalFleet
from edgefed.local.sensor_logs import CLASSES, FEATURES, draw
from tests.arm.systems import AGENT, SYSTEMS, make_environment, make_root, python_of, run

IN_CI = ("pi-os-12", "armv7", "glibc-2.31")
HOST = "x86-64"
TOLERANCE = 1e-5
ON_32_BITS = (
    ("--task", "regression", "--window", 16, "--stride", 4, "--learning-rate", 0.01),
    ("--task", "anomaly"),
)
"""NumPy refuses some integers there, in code that only these reach."""

_PARTS = {"cortex-a7": 0xC07, "cortex-a53": 0xD03, "cortex-a57": 0xD07, "cortex-a76": 0xD0B}
_FEATURES = {
    "arm64": "fp asimd evtstrm crc32 cpuid",
    "armhf": "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32 lpae evtstrm",
}


def describe_processor(system):
    """qemu-user shows this machine's /proc and /sys, on which LiteRT's cpuinfo library crashes."""
    processor = (
        f"Features\t: {_FEATURES[system.architecture]}\nCPU implementer\t: 0x41\n"
        f"CPU architecture: {8 if system.architecture == 'arm64' else 7}\nCPU variant\t: 0x0\n"
        f"CPU part\t: {_PARTS[system.cpu]:#x}\nCPU revision\t: 4\n"
    )
    cpus = "sys/devices/system/cpu"
    files = {"proc/cpuinfo": "\n".join(f"processor\t: {n}\n{processor}" for n in range(4))}
    files |= {f"{cpus}/{name}": "0-3" for name in ("possible", "present", "online")}
    files[f"{cpus}/kernel_max"] = "3"
    for n in range(4):
        own = dict.fromkeys(("core_id", "thread_siblings_list", "core_cpus_list"), n)
        own |= dict.fromkeys(
            ("core_siblings_list", "cluster_cpus_list", "package_cpus_list"), "0-3"
        )
        own["physical_package_id"] = 0
        files |= {f"{cpus}/cpu{n}/topology/{name}": value for name, value in own.items()}
        files[f"{cpus}/cpu{n}/cache/index2/shared_cpu_list"] = "0-3"
        files[f"{cpus}/cpu{n}/cache/index2/size"] = "512K"
    for name, content in files.items():
        (system.root / name).parent.mkdir(parents=True, exist_ok=True)
        (system.root / name).write_text(f"{content}\n")


def write_python(system, path):
    """A script that stands for the system's Python, also to the processes that this starts."""
    qemu = "qemu-aarch64" if system.architecture == "arm64" else "qemu-arm"
    # No package's script has run, so nothing has chosen a BLAS.
    blas = ":".join(
        f"{system.root}/usr/lib/arm-linux-gnueabihf/{name}" for name in ("blas", "lapack")
    )
    line = [qemu, "-cpu", system.cpu, "-L", str(system.root), "-E", f"LD_LIBRARY_PATH={blas}"]
    line += ["-U", "PYTHONDONTWRITEBYTECODE", "-U", "PYTHONPATH"]
    python = shlex.quote(str(python_of(system)))
    path.write_text(f'#!/bin/sh\nexec {shlex.join(line)} -0 "$0" {python} "$@"\n')
    path.chmod(0o755)
    return path


def prepare(system):
    """Gives the Python of an environment that has the agent."""
    make_root(system)
    describe_processor(system)
    make_environment(system, system.folder / "venv", python_of(system).parent)
    return write_python(system, system.folder / "venv/bin/python")


class EmulatedFleet(LocalFleet):
    def __init__(self, folder, pythons):
        super().__init__(folder)
        self.pythons = pythons

    def agent_line(self, name, *arguments):
        line = super().agent_line(name, *arguments)
        return [str(self.pythons[name]), "-c", AGENT, *line[4:]] if name in self.pythons else line


def write_log(path, rows):
    """With times, a marker and a category, so that most of the reader has a part."""
    values, labels = draw(np.random.default_rng(0), rows)
    order = np.argsort(labels, kind="stable")  # Windows need runs of one label.
    values, labels = values[order], [CLASSES.index(labels[n]) for n in order]
    values[::25, 3] = -999
    lines = [",".join(["time", *FEATURES[1:], "shift", "label"])]
    for n, (row, label) in enumerate(zip(values, labels, strict=True)):
        cells = [f"{value:.4f}" for value in row[1:]]
        moment = f"2040-01-01 {n // 60:02}:{n % 60:02}:00"
        lines.append(",".join([moment, *cells, ("day", "night")[n % 2], str(label)]))
    path.write_text("\n".join(lines) + "\n")
    return path


def weights_of(run_folder):
    found = []
    with (
        zipfile.ZipFile(run_folder / "model.keras") as archive,
        h5py.File(archive.open("model.weights.h5")) as file,
    ):
        file.visititems(
            lambda _, item: found.extend(np.ravel(item) if hasattr(item, "shape") else ())
        )
    return np.array(found, np.float64)


def train_on(fleet, name, *flags):
    folder = fleet.folder / f"run-{len([*fleet.folder.glob('run-*')])}"
    one_round = ("--rounds", 1, "--learning-rate", 0.1, "--select", "last")
    run(*fleet.command_line("train", *one_round, "--devices", name, "--out", folder, *flags))
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["status"] == "completed", summary
    return folder, weights_of(folder)


def compare(fleet, systems):
    data = write_log(fleet.folder / "log.csv", 700)
    fleet.add_agents(dict.fromkeys([HOST, *fleet.pythons], data), "--categorical", "shift")
    folder, expected = train_on(fleet, HOST)
    _, untrained = train_on(fleet, HOST, "--learning-rate", 1e-20)
    print(f"On {HOST}, the round moves a weight by {np.abs(expected - untrained).max():.2g}")
    assert np.abs(expected - untrained).max() > 1000 * TOLERANCE

    run(*fleet.command_line("publish", folder, "--name", "live"))
    for system in systems:
        libraries = Path(f"/proc/{fleet.agents[system.name].pid}/maps").read_text()
        difference = np.abs(train_on(fleet, system.name)[1] - expected).max()
        print(
            f"{system.name} ({system.cpu}, glibc 2.{system.glibc}, Python {system.python}, "
            f"{system.runtime}): its weights are within {difference:.2g} of those"
        )
        assert difference < TOLERANCE
        assert f"site-packages/{system.runtime.replace('-', '_')}/" in libraries

    for system in (system for system in systems if system.architecture == "armhf"):
        for flags in ON_32_BITS:
            own, host = (train_on(fleet, name, *flags)[1] for name in (system.name, HOST))
            difference = np.abs(own - host).max()
            print(f"{system.name}, {' '.join(map(str, flags))}: within {difference:.2g}")
            assert difference < TOLERANCE

    found = json.loads(run(*fleet.command_line("evaluate", "live", "--json")))
    confusions = {name: device["score"]["confusion"] for name, device in found["devices"].items()}
    assert confusions == dict.fromkeys(fleet.agents, confusions[HOST]), found
    assert all(device.models == {"live": 1} for device in fleet.admin.status().devices)
    print("Each holds the live model, and scores it alike")


def main(names):
    if unknown := set(names) - SYSTEMS.keys():
        raise SystemExit(f"no system {unknown.pop()}; there are {', '.join(SYSTEMS)}")
    started, systems = time.monotonic(), [SYSTEMS[name] for name in names]
    pythons = {system.name: prepare(system) for system in systems}
    with tempfile.TemporaryDirectory() as folder, EmulatedFleet(Path(folder), pythons) as fleet:
        compare(fleet, systems)
    print(f"That took {time.monotonic() - started:.0f} s, and {sum(os.times()[:4]):.0f} CPU s")


if __name__ == "__main__":
    main(sys.argv[1:] or IN_CI)
