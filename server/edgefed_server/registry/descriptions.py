"""Versions in words, tables and JSON, for the commands."""

from collections.abc import Mapping, Sequence

from edgefed_common.stored import to_json
from edgefed_common.tasks import leading, task_of
from edgefed_common.tasks.measures import MEASURES, Measure
from edgefed_common.wording import aligned, quoted
from edgefed_server.registry.versions import ModelListing, Version, manifest

Running = Mapping[str, Mapping[int, int]]
"""How many ESP32s run each version of each model."""


def announcement(version: Version) -> str:
    text = f"Published {version.name} version {version.version}"
    if not version.bundles:
        return f"{text}, without a bundle for microcontrollers: {version.no_bundle}"
    return f"{text}. {caveat}" if (caveat := firmware_caveat(version)) else text


def firmware_caveat(version: Version) -> str | None:
    """Which firmware gets less than the whole model, if any gets a bundle."""
    if version.bundles == [2]:
        return (
            "ESP32s with the firmware of release 0.1.0 keep the model that they have, until you "
            f"upgrade it: {version.no_bundle}"
        )
    schema = version.schema
    if not version.bundles or not schema.markers:
        return None
    marked = [name for name, values in zip(schema.features, schema.markers, strict=True) if values]
    lack = f'the markers for "no reading" in {quoted(marked)} for measurements'
    if version.no_bundle2:
        return f"ESP32s get it in format 1, and so take {lack}: {version.no_bundle2}"
    return f"ESP32s with the firmware of release 0.1.0 get it too, but take {lack}; upgrade them"


def main_measures(version: Version) -> tuple[Measure, Measure]:
    """Its task's first two."""
    first = task_of(version.schema).measure
    return first, MEASURES[MEASURES.index(first) + 1]


def scores_of(version: Version) -> str:
    measures = main_measures(version)
    rows = [
        (precision, source, score.rows, *(m.text(getattr(score, m.key), 2) for m in measures))
        for precision, result in version.results.items()
        for source, score in (("test data", result.test), ("held-out rows", result.clients))
        if score
    ]
    if not rows:
        return "The run stored no scores."
    headings = (measure.heading.removesuffix(" accuracy") for measure in measures)
    return aligned([("file", "scored on", "rows", *headings), *rows])


def _listed_score(version: Version) -> str:
    """A classifier's is its balanced accuracy. The others name theirs."""
    score = version.results["int8"].score
    if score and score.balanced_accuracy is not None:
        return f"{score.balanced_accuracy:.2%}"
    return str(leading(score) or "")


def listing_json(models: list[ModelListing], running: Running) -> str:
    listed = [
        {
            "name": model.name,
            "live": model.live,
            "pinned": model.pinned,
            "held_back": model.held_back,
            "versions": [
                {**manifest(version), "run": version.run, "devices": _devices(version, running)}
                for version in model.versions
            ],
        }
        for model in models
    ]
    return to_json(listed).decode().rstrip()


def listing_text(models: list[ModelListing], running: Running) -> str:
    if not models:
        return "No model is published. `edgefed server train --name MODEL` publishes one."
    classifiers = all(version.schema.classes for model in models for version in model.versions)
    score = "int8 balanced" if classifiers else "int8 score"
    heading = ("model", "version", "published (UTC)", "round", score, "ESP32s", "")
    rows = [_row(model, version, running) for model in models for version in model.versions]
    held_back = [
        f"{model.name}: a model was held back on {held.time:%Y-%m-%d %H:%M}: {held.reason}"
        for model in models
        if (held := model.held_back)
    ]
    table = aligned([heading, *rows]) if rows else "No model is published."
    return "\n".join([table, *held_back])


def _row(model: ModelListing, version: Version, running: Running) -> Sequence[object]:
    live = version.version == model.live
    notes = {
        "live": live,
        "pinned": live and model.pinned,
        f"same model as {version.origin}": version.origin != version.version,
        "no bundle": not version.bundles,
        "not for firmware 0.1.0": version.bundles == [2],
    }
    return (
        model.name,
        version.version,
        f"{version.published:%Y-%m-%d %H:%M}",
        version.round,
        _listed_score(version),
        _devices(version, running),
        ", ".join(note for note, holds in notes.items() if holds),
    )


def _devices(version: Version, running: Running) -> int:
    return running.get(version.name, {}).get(version.version, 0)
