"""Starting a training session without a process for the command, and reading what it left."""

import csv
from pathlib import Path

from edgefed_common.settings import Settings
from edgefed_server.daemon.jobs import Job


def submit(fleet, out, name=None, **settings):
    values = {"rounds": 4, "early_stop_window": 0, "min_clients": 2, "select": "last"} | settings
    return fleet.admin.submit(Job(settings=Settings(**values), out=str(out), name=name))


def train(fleet, out, name=None, **settings):
    return fleet.admin.follow(submit(fleet, out, name, **settings))


def table(folder, name):
    with Path(folder, name).open(newline="") as file:
        return list(csv.DictReader(file))


def rounds_of(folder, device):
    """By round, "trained" or why the device did not."""
    rows = table(folder, "clients.csv")
    return {int(r["round"]): r["reason"] or r["status"] for r in rows if r["client"] == device}


def model(folder):
    return Path(folder, "model.float32.tflite").read_bytes()
