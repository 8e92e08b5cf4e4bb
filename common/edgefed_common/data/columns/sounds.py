"""Reading WAV files as a table: a row for each sample, and a series for each file."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from edgefed_common.data.columns.classes import ClassIndex
from edgefed_common.data.columns.targets import named_targets
from edgefed_common.data.formats.files import DataFile
from edgefed_common.data.formats.wav import Sound, samples_of, sound_of
from edgefed_common.data.notes import Notes
from edgefed_common.data.reading import Reading, ReadSpec, RowBatch
from edgefed_common.data.remarks import remark_of
from edgefed_common.data.table import Outline
from edgefed_common.errors import InputError
from edgefed_common.front_end.spec import rate_text, same_rate
from edgefed_common.wording import plural, quoted

FEATURE = "sound"


def read_sounds(files: Sequence[DataFile], spec: ReadSpec, notes: Notes) -> Reading:
    _check_flags(spec)
    sounds = _at_one_rate(_opened(files, notes), spec, notes)
    for doubt, names in {
        "mixed the channels of {} into one": [f.path.name for f, s in sounds if s.channels > 1],
        "{} ends before its header says": [f.path.name for f, s in sounds if s.cut_short],
    }.items():
        if names:
            notes.say(doubt.format(quoted(names, 3)))
    index = ClassIndex("label", spec.name)
    features = spec.schema.features if spec.schema else (FEATURE,)
    outline = Outline(spec.name, features, (1,), label_given=True, sound=True, task=spec.task)
    batches = (b for file, sound in sounds for b in _batches(file, sound, spec, index, notes))
    return Reading(outline, batches, index.finish, notes)


def _check_flags(spec: ReadSpec) -> None:
    options = spec.options
    if spec.schema:
        if not spec.schema.front_end or len(spec.schema.features) > 1:
            raise InputError(f"{spec.name} is sound, and this model takes columns of a table")
    elif options.label or options.drop or options.categorical or options.series or spec.columns:
        raise InputError(f"{spec.name} is sound, so it has no columns for a flag to name")
    elif not options.class_source and spec.task != "anomaly":
        raise InputError(
            f"{spec.name} is sound, which has no label column; give --label-from file or folder, "
            "or --label-pattern"
        )


def _opened(files: Sequence[DataFile], notes: Notes) -> list[tuple[DataFile, Sound]]:
    sounds = []
    for file in files:
        try:
            sounds.append((file, sound_of(file)))
        except InputError as error:
            if not file.growing or len(files) == 1:
                raise
            notes.say("passed over a file: " + remark_of(error))
    return sounds


def _at_one_rate(
    sounds: list[tuple[DataFile, Sound]], spec: ReadSpec, notes: Notes
) -> list[tuple[DataFile, Sound]]:
    """A model answers every file or none. Training does without those at another rate."""
    front_end = spec.schema and spec.schema.front_end
    rates = Counter(sound.sample_rate for _, sound in sounds)
    wanted = front_end.sample_rate if front_end else spec.options.sample_rate
    rate = wanted or max(rates, key=rates.__getitem__, default=0)
    kept = [pair for pair in sounds if same_rate(pair[1].sample_rate, rate, sound=True)]
    others = [pair for pair in sounds if not same_rate(pair[1].sample_rate, rate, sound=True)]
    if not others:
        return kept
    what = f"{others[0][0].path.name} is sampled at {rate_text(others[0][1].sample_rate)}"
    if front_end or not kept:
        whose = "the model takes" if front_end else "--sample-rate says"
        raise InputError(f"{what}, and {whose} {rate_text(rate)}; resample it")
    notes.say(f"passed over {plural(len(others), 'file')} not at {rate_text(rate)}: {what}")
    return kept


def _batches(
    file: DataFile, sound: Sound, spec: ReadSpec, index: ClassIndex, notes: Notes
) -> Iterator[RowBatch]:
    start = 0
    for samples in samples_of(file):
        count = len(samples)
        y, targets, lines = np.full(count, -1, np.int32), None, range(start + 1, start + count + 1)
        if spec.task != "classification":
            targets = named_targets(file.label, spec.task, lines, notes)
        elif file.label:
            y = index.all_of(file.label, lines, notes)
        steps = np.full(count, 1 / sound.sample_rate, np.float32)
        steps[0] = steps[0] if start else np.inf
        ordinals = np.arange(start, start + count, dtype=np.int32)
        places = np.zeros(count, np.int16)
        yield RowBatch(
            samples[:, None], y, ordinals, places, steps=steps, file=file.path, targets=targets
        )
        start += count
