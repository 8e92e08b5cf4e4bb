"""Make this release's sample: `python -m tests.stored.make_sample`. See README.md."""

import os
import shutil
import subprocess
import time
import zipfile
from importlib.metadata import version
from pathlib import Path

import keras
import numpy as np

from edgefed.local.fleet import EDGEFED, LocalFleet, wait_until
from edgefed_server import keys
from tests.firmware.bundles import bundles_in_each_layout
from tests.stored.make_series import make_series
from tests.stored.test_samples import AGENTS, MADE_IN, NO_READING, SECRETS
from tests.stored.test_sums import CHANGES, one_round

PETS = {"cat": (4, 25, 27), "dog": (9, 42, 20), "rabbit": (2, 18, 5)}
SWEEP = """seeds = 1
[settings]
data = "data/north.csv"
model = "mlp"
clients = 2
rounds = 2
[grid]
learning_rate = [0.01, 0.1]
"""
LEFT_OUT = (
    *SECRETS,
    *("*.log", "*.png", "*.svg", "report.html", "tiny.keras", "flash", "rows", "lock"),
    *(".lock", ".*.partial"),
)


def write_rows(path, count, seed):
    random = np.random.default_rng(seed)
    names = random.choice(list(PETS), count)
    values = np.array([PETS[name] for name in names]) * random.normal(1, 0.1, (count, 3))
    values[20::40, 2] = NO_READING
    lines = [
        f"{a:.1f},{b:.1f},{c:.1f},{name}" for (a, b, c), name in zip(values, names, strict=True)
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(["weight_kg,height_cm,tail_cm,label", *lines, ""]))


def edgefed(*arguments, **more):
    line = [*EDGEFED, *map(str, arguments)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, **more).stdout


def fill(fleet):
    state = ("--state-dir", fleet.state.path)
    model = ("--model", "tiny.keras", "--min-clients", 2)
    fleet.add_agents({name: f"data/{name}.csv" for name in AGENTS})
    fleet.join("gone", "data/north.csv")
    edgefed("server", "revoke", "gone", *state)
    edgefed("server", "invite", "east", *state)
    edgefed("server", "compare", *model, "--out", "comparison", *state)

    private = ("--dp-noise", 0.05, "--allow-unprotected-statistics", "--test-data", "data/test.csv")
    schedule = ("--name", "pets", "--every", "24h", "--out", "server/runs/pets")
    edgefed("server", "train", *model, "--rounds", 8, "--epochs", 3, *private, *schedule, *state)
    run = wait_until(lambda: fleet.admin.status().schedules[0].last, "the schedule's run")
    assert run.published, run
    Path("predictions.csv").write_bytes(edgefed("predict", run.folder, "data/test.csv"))

    edgefed("server", "evaluate", "pets", *state)
    Path("signing-key.pub").write_bytes(keys.public_pem(fleet.state.public_keys()[0]))
    for layout, content in bundles_in_each_layout(fleet.state.signing_key()).items():
        Path(f"packed-{layout}.bundle").write_bytes(content)
    wifi = (
        "--wifi-ssid",
        "sample",
        "--wifi-password",
        "not-a-secret",
        "--server",
        "sample.invalid",
    )
    edgefed("esp32", "provision", "--name", "pets", *wifi, *state)
    polling = ("--name", "pets", "--flash", "flash", *state)
    for _ in range(2):  # Its second poll names the version that it got from the first.
        edgefed("esp32", "host", *polling, input=b"4,25,27\n")
    wait_until(lambda: 'model_version":1' in _text("server/polls.json"), "the polls to be saved")
    edgefed("server", "backup", "backup.zip", *state)

    slow = ("--rounds", 12, "--epochs", 400, "--learning-rate", 0.0005, "--strategy", "fedavgm")
    fleet.spawn("train", *model, *slow, "--prune", 0.25, "--clusters", 8, "--out", "interrupted")
    while _text("interrupted/metrics.csv").count("\n") < 10:
        time.sleep(0.002)
    fleet.kill_server()
    assert Path("interrupted/checkpoint").is_dir(), "the run ended too soon; try again"


def _text(path):
    return Path(path).read_text() if Path(path).exists() else ""


def without_secrets(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if name not in SECRETS}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def main():
    sample, scratch = Path(__file__).absolute().with_name(version("edgefed")), Path(MADE_IN)
    if sample.exists():
        raise SystemExit(f"{sample} exists, and a released sample is never made again")
    scratch.mkdir()
    try:
        os.chdir(scratch)
        for seed, (name, count) in enumerate([("north", 150), ("south", 150), ("test", 60)]):
            write_rows(Path(f"data/{name}.csv"), count, seed)
        keras.utils.set_random_seed(0)
        layers = [
            keras.Input((3,)),
            keras.layers.Dense(8, "relu"),
            keras.layers.Dense(3, "softmax"),
        ]
        keras.Sequential(layers).save("tiny.keras")
        with LocalFleet(scratch) as fleet:
            fill(fleet)
        without_secrets("backup.zip")
        Path("tiny.toml").write_text(SWEEP)
        edgefed("sweep", "tiny.toml", "--out", "sweep")
        for path in [*Path("sweep/runs").glob("*/*"), Path("tiny.toml")]:
            if path.name != "result.json":
                path.unlink()
        shutil.rmtree("agents/gone")
        shutil.copytree(scratch, sample, ignore=shutil.ignore_patterns(*LEFT_OUT))
        make_series(sample / "series", scratch / "series")
        (sample / "sums").mkdir()
        one_round(sample / "sums", [*CHANGES])
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
