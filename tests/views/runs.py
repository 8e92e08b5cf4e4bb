"""Made-up run folders of any shape, for the pages to show."""

import msgspec
import numpy as np

from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.tasks import Tally
from edgefed_common.tasks.classification import Classification
from edgefed_server.records import (
    ClientRecord,
    ClientResult,
    DataUsed,
    FileResult,
    RoundRecord,
    Summary,
    Window,
)
from edgefed_server.run_folder import RunFolder

AWKWARD = ("<script>alert(1)</script>", "=1+1", "$x_1$", "豆の種類", '"><img src=x>', "w" * 200)


def make_run(
    path,
    *,
    classes=("cat", "dog", "eel"),
    clients=("north", "south"),
    rounds=12,
    confusion=None,
    test_rows=True,
    held_out_rows=True,
    joules=None,
    **changes,
):
    random = np.random.default_rng(0)
    folder = RunFolder(path)
    folder.start()
    for number in range(rounds + 1):
        error = 0.08 + 0.7 / (1 + 3 * number) + random.uniform(0, 0.01)
        records = [
            ClientRecord(
                round=number,
                client=name,
                status="trained" if number else "evaluated",
                cpu_seconds=0.25,
                ram_mb=90.0,
                energy_joules=joules,
                samples_per_second=4000.0,
                samples_per_second_per_watt=joules and 1000 / joules,
                bytes_up=1000,
                bytes_down=2000,
            )
            for name in clients
        ]
        record = RoundRecord(
            round=number,
            clients_ok=len(clients),
            clients_failed=0,
            client_loss=3 * error if held_out_rows else None,
            client_accuracy=1 - error if held_out_rows else None,
            server_loss=3.1 * error if test_rows else None,
            server_accuracy=0.99 - error if test_rows else None,
            cpu_seconds=0.25,
            ram_mb=90.0,
            energy_joules=joules and joules * len(clients),
            bytes_up=1000 * len(clients),
            bytes_down=2000 * len(clients),
            round_seconds=random.uniform(0.4, 0.6),
        )
        folder.append(record, records)

    if confusion is None:
        confusion = random.poisson(0.4, (len(classes),) * 2) + 90 * np.eye(len(classes), dtype=int)
    scored = score(0.25, np.array(confusion))
    test, pooled = scored if test_rows else None, scored if held_out_rows else None
    sizes = {"float32": 24_012, "float16": 14_400, "int8": 9_912}
    values = {
        "status": "completed",
        "reason": None,
        "rounds_run": rounds,
        "best_round": rounds * 3 // 4,
        "chosen_by": "held-out rows" if held_out_rows else "last round",
        "parameters": 5207,
        "data": DataUsed("pets.csv", 1234, len(clients), "iid"),
        "test_accuracy": dict.fromkeys(sizes, test and test.accuracy),
        "client_accuracy": dict.fromkeys(sizes, pooled and pooled.accuracy),
        "epsilon": None,
        "delta": None,
        "privacy": None,
        "files": {name: FileResult(size, size - 900, test, pooled) for name, size in sizes.items()},
        "clients": {
            name: ClientResult(1000, 100, 0.3, random.uniform(0.7, 1))
            if held_out_rows
            else ClientResult(1000, 0, None, None)
            for name in clients
        },
        "left_out": {},
        "windows": [Window(end, 0.3, 0.91, 0.31, 0.9) for end in range(10, rounds + 1, 5)],
        "notices": [],
        "energy_estimated": False,
        "started": "2026-03-01T09:30:00+00:00",
        "seconds": 12.5,
        "versions": {"edgefed": "0.1.0"},
        "settings": msgspec.to_builtins(Settings()),
    }
    folder.write_model(Schema(("a", "b"), tuple(classes), (0, 0), (1, 1), (2,)), b"", {})
    folder.write_summary(Summary(**values | changes))
    return folder


def score(loss, confusion):
    cells = {pair: count for pair, count in np.ndenumerate(confusion) if count}
    rows = float(np.sum(confusion))
    return Classification(tuple(map(str, range(len(confusion))))).score(
        Tally(rows, loss * rows, cells=cells)
    )
