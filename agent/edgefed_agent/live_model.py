"""A published model, for an application on the device."""

import logging
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from edgefed_agent.published import PublishedModels
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.prediction import Predictor
from edgefed_common.shortcut import Shortcut
from edgefed_common.tasks import Answer

log = logging.getLogger(__name__)

_RECHECK_S = 0.02
"""Looking at the file costs as much as a small model does."""


class LiveModel:
    """Get one from `edgefed.live_model`. It follows `publish` and `rollback` by itself.

    Any thread may use it.
    """

    def __init__(
        self, models: PublishedModels, name: str, check: bool = False, baseline: str | None = None
    ) -> None:
        """`baseline` is a file of normal rows, to use in place of the device's baseline."""
        self._normal_rows, self._baseline = baseline, models.baseline(name)
        self.name = name
        self._models, self._path, self._check = models, models.path(name), check
        self._lock = threading.RLock()
        self._stamp, self._due = self._file_stamp(), 0.0
        self._first_features: tuple[str, ...] = ()
        self._load()

    def __repr__(self) -> str:
        return f"<LiveModel {self.name}, version {self.version}>"

    @property
    def version(self) -> int:
        """The number of the version that answers now."""
        return self.current()[1]

    @property
    def features(self) -> list[str]:
        """Their names, in the order that a row without names needs."""
        return list(self.current()[0].schema.features)

    def predict(self, rows: Any) -> list[Answer]:
        """A dict for each answer, keyed as the columns that `predict` prints.

        `rows` are raw and unscaled: lists in the order of `features`, dicts by those names, an
        array, a DataFrame, or a file's path. A single list or dict is one row.
        """
        with self._lock:
            if time.monotonic() > self._due:
                self.current()
            if self._other_features and not _named(rows):
                raise InputError(
                    f"version {self._version} of {self.name} takes other features than the one "
                    "that was opened; give rows as dicts, or call live_model again"
                )
            return (self._shortcut and self._shortcut.answer(rows)) or self._predictor.predict(rows)

    def reset(self) -> None:
        """The next row starts a new series, as after a pause in the samples."""
        with self._lock:
            self._predictor.reset()

    def current(self) -> tuple[Predictor, int]:
        """A version that cannot be read leaves the one before it in use, with a warning."""
        with self._lock:
            self._due = time.monotonic() + _RECHECK_S
            if (stamp := self._file_stamp()) != self._stamp:
                self._stamp = stamp
                try:
                    self._load(self._predictor.rows)
                except (EdgefedError, OSError) as error:
                    log.warning("warning: %s stays at version %d: %s", *self._now(), error)
                else:
                    log.info("%s is now at version %d", *self._now())
            return self._predictor, self._version

    def _now(self) -> tuple[str, int]:
        return self.name, self._version

    def _load(self, rows_so_far: int = 0) -> None:
        model = self._models.read(self.name)
        options = self._models.options()
        own = self._baseline.read() if model.schema.detector and not self._normal_rows else None
        predictor = Predictor(model.tflite, model.schema, options, check=self._check, baseline=own)
        if self._normal_rows:
            predictor.learn(self._normal_rows)
        predictor.rows = rows_so_far
        self._predictor, self._version = predictor, model.version
        self._shortcut = Shortcut.beside(predictor, model.tflite)
        self._first_features = self._first_features or model.schema.features
        self._other_features = model.schema.features != self._first_features

    def _file_stamp(self) -> list[tuple[int, int]]:
        stamps = []
        for path in (self._path, self._baseline.path):
            with suppress(OSError):
                stamps.append(((found := path.stat()).st_ino, found.st_mtime_ns))
        return stamps


def _named(rows: Any) -> bool:
    if isinstance(rows, str | os.PathLike | Mapping) or hasattr(rows, "columns"):
        return True
    return isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows)
