"""A device without a board: the firmware's core as a process on this machine."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Self, TextIO, cast

import msgspec

from edgefed.esp32.broker import BrokerRelay
from edgefed.esp32.settings import DeviceSettings
from edgefed.esp32.sources import build_program
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.wording import plural

HOST_PACKAGES = "gcc libmbedtls-dev"
_PR_SET_PDEATHSIG = 1
_NO_MODEL = "no model yet"


class Prediction(msgspec.Struct, frozen=True):
    label: str
    confidence: float
    version: int
    suspect: tuple[str, ...] = ()


class FirmwareStatus(msgspec.Struct, frozen=True):
    version: int
    """0 without a model."""
    poll: str
    refusal: str
    inference_us: int
    baseline: str = ""
    """Empty unless the model detects anomalies."""


def build_host_device() -> Path:
    return build_program("host_device", HOST_PACKAGES)


@contextmanager
def running_device(
    program: Path, settings: DeviceSettings, flash: Path, **streams: int | IO[str]
) -> Iterator["subprocess.Popen[str]"]:
    """Leaving it is a power cut."""
    options: dict[str, Any] = {
        "env": os.environ | settings.environment(),
        "encoding": "utf-8",
        **streams,
    }
    with ExitStack() as stack:
        if settings.mqtt:
            socket = stack.enter_context(BrokerRelay(settings)).device_end.fileno()
            options["env"]["EDGEFED_ESP32_mqtt_socket"] = str(socket)
            options["pass_fds"] = [socket]
        process = subprocess.Popen([program, flash], preexec_fn=_end_with_parent(), **options)
        with suppress(BrokenPipeError), process:
            try:
                yield process
            finally:
                process.kill()


def _end_with_parent() -> Callable[[], object] | None:
    """Linux then kills the child however this process ends, by `kill -9` too."""
    # The kernel watches the starting thread, so only the main one stands for the process.
    if sys.platform != "linux" or threading.current_thread() is not threading.main_thread():
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)


def relay_answers(process: "subprocess.Popen[str]") -> None:
    """Print the answers to a piped file as they come, and raise if any line got an error."""
    assert process.stdout
    errors: Counter[bytes] = Counter()
    for line in cast(TextIO, process.stdout).buffer:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
        if line.startswith(b'{"error"'):
            errors[line] += 1
    if not errors:
        return
    cause = json.loads(next(iter(errors)).decode(errors="replace"))["error"]
    if cause == _NO_MODEL:
        raise EdgefedError(
            "the device got no model, and its status above says why; check that the server is "
            "running, and that `edgefed server models` lists this name with a bundle"
        )
    raise InputError(f"{plural(errors.total(), 'line')} got no prediction; the first: {cause}")


class HostDevice:
    """A running device to ask questions of. `folder` keeps its flash and its log."""

    def __init__(
        self,
        settings: DeviceSettings,
        folder: Path,
        device: str = "esp32-host",
        program: Path | None = None,
    ) -> None:
        self._settings = msgspec.structs.replace(settings, device=device)
        self._program = program or build_host_device()
        self.flash_path, self.log_path = folder / f"{device}.flash", folder / f"{device}.log"

    def __enter__(self) -> Self:
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        self._stack = ExitStack()
        with self.log_path.open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = self._stack.enter_context(
                running_device(
                    self._program, self._settings, self.flash_path, stderr=log, **streams
                )
            )
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def ask(self, line: str) -> dict[str, Any]:
        """The answer to a line on the serial port."""
        self._send(f"{line}\n")
        return self._answer()

    def ask_all(self, lines: Sequence[str]) -> list[dict[str, Any]]:
        """The same for many, with no wait between them. None may be a header, which gets none."""
        text = "".join(f"{line}\n" for line in lines)
        sender = threading.Thread(target=self._send, args=(text,), daemon=True)
        sender.start()
        answers = [self._answer() for _ in lines]
        sender.join()
        return answers

    def _send(self, text: str) -> None:
        with suppress(BrokenPipeError):
            print(text, end="", file=self.process.stdin, flush=True)

    def _answer(self) -> dict[str, Any]:
        assert self.process.stdout
        answer = self.process.stdout.readline()
        if not answer:
            raise EdgefedError(f"the host device ended: {self.log_path.read_text()[-2000:]}")
        return msgspec.json.decode(answer, type=dict[str, Any])

    def classify(self, rows: Iterable[Iterable[float]]) -> list[Prediction]:
        """Each row has raw features, in the model's order."""
        answers = [self.ask(",".join(repr(float(value)) for value in row)) for row in rows]
        for answer in answers:
            if "error" in answer:
                raise EdgefedError(f"the host device answered: {answer['error']}")
        return msgspec.convert(answers, list[Prediction])

    def status(self) -> FirmwareStatus:
        return msgspec.convert(self.ask("status"), FirmwareStatus)

    def wait_for_version(self, version: int, timeout_s: float = 60) -> None:
        deadline = time.monotonic() + timeout_s
        while (status := self.status()).version != version:
            if time.monotonic() > deadline:
                raise EdgefedError(f"the host device did not reach version {version}: {status}")
            time.sleep(0.02)
