"""Tiny real int8 models, and the things that they are published from."""

import socket
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from edgefed_common.bundle import decode_bundle
from edgefed_common.schema import Schema
from edgefed_common.toolchain import PRECISIONS
from edgefed_server.records import ExportedModel, FileResult
from tests.firmware.model_builder import classifier
from tests.views.runs import make_run, score

EDGEFED = str(Path(sys.executable).with_name("edgefed"))
CLASSES = ("cat", "dog", "eel")


def schema_of(features=("a", "b", "c"), classes=CLASSES, mean=0.0):
    count = len(features)
    return Schema(features, classes, (mean,) * count, (1.0,) * count, (count,))


def model(mark=1, schema=None, **changes):
    """Every file differs with `mark`. Only the int8 file is a real model."""
    schema = schema or schema_of()
    random = np.random.default_rng(mark)
    files = {
        "float32": random.integers(4, size=200_000, dtype=np.uint8).tobytes(),
        "float16": b"float16 %d" % mark,
        "int8": classifier(random.integers(-9, 9, (len(schema.classes), len(schema.features)))),
    }
    scored = score(0.3, 85 * np.eye(len(schema.classes), dtype=int) + 5)
    values = {
        "schema": schema,
        "keras": b"keras %d" % mark,
        "files": files,
        "results": {name: FileResult(len(files[name]), 1, None, scored) for name in PRECISIONS},
        "round": mark,
    }
    return ExportedModel(**values | changes)


def live_bundle(state, registry, name="pets"):
    return decode_bundle(registry.read(registry.live(name), "bundle"), state.public_keys()[0])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def get(url):
    """The status and the text."""
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=120)) as connection:
        connection.request("GET", parts.path or "/")
        answer = connection.getresponse()
        return answer.status, answer.read().decode(errors="replace")


def command(state, *words):
    """`edgefed server ...` in a process of its own."""
    line = [EDGEFED, "server", *map(str, words), "--state-dir", str(state.path)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def finished_run(path, mark=1, schema=None):
    made = model(mark, schema)
    folder = make_run(path, classes=made.schema.classes, rounds=1, files=made.results)
    folder.write_model(made.schema, made.keras, made.files)
    with zipfile.ZipFile(path / "model.keras", "w") as archive:
        archive.writestr("config.json", "{}")
    return path
