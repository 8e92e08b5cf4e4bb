"""Prometheus metrics, read from a snapshot at each scrape. What was not measured has no sample."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest

from edgefed_common.tasks import leading
from edgefed_common.tasks.measures import LEADING
from edgefed_server.dashboard.snapshot import Snapshot
from edgefed_server.status import RunStatus

Labels = dict[str, str]
Samples = Iterable[tuple[Labels, float | None]]


@dataclass(frozen=True, eq=False)
class _Collector:
    snapshot: Snapshot

    def collect(self) -> Iterator[Metric]:
        for gauges in (_server, _devices, _session, _models, _answers, _evaluations):
            yield from gauges(self.snapshot)


def metrics_text(snapshot: Snapshot) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(snapshot))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _gauge(name: str, meaning: str, samples: Samples) -> Metric:
    return _filled(Metric(f"edgefed_{name}", meaning, "gauge"), "", samples)


def _counter(name: str, meaning: str, samples: Samples) -> Metric:
    return _filled(Metric(f"edgefed_{name}", meaning, "counter"), "_total", samples)


def _filled(metric: Metric, suffix: str, samples: Samples) -> Metric:
    for labels, value in samples:
        if value is not None:
            metric.add_sample(metric.name + suffix, labels, float(value))
    return metric


def _server(snapshot: Snapshot) -> Iterator[Metric]:
    status = snapshot.status
    yield _gauge("info", "The server's version.", [({"version": status.version}, 1)])
    yield _gauge("problems", "Things that need attention.", [({}, len(status.problems))])
    yield _gauge("sessions_running", "1 during a training session.", [({}, bool(status.running))])
    yield _gauge("sessions_queued", "Training sessions that wait.", [({}, len(status.queued))])
    yield _gauge(
        "schedule_last_success",
        "1 if the schedule's last run published a model.",
        (
            ({"model": one.name}, _published(one.last))
            for one in status.schedules
            if one.kind == "train"
        ),
    )


def _published(run: RunStatus | None) -> bool | None:
    return None if run is None else run.published is not None


def _devices(snapshot: Snapshot) -> Iterator[Metric]:
    devices = [({"device": one.name}, one) for one in snapshot.status.devices if not one.revoked]
    for name, field, meaning in (
        ("online", "online", "1 while the agent is connected."),
        ("last_seen_timestamp_seconds", "last_seen", "When the agent was last heard."),
        ("epsilon", "epsilon", "Privacy spent over all training sessions."),
    ):
        samples = ((labels, getattr(one, field)) for labels, one in devices)
        yield _gauge(f"device_{name}", meaning, samples)
    yield _gauge(
        "device_answer_seconds",
        "How long the server waited for the device in its last round.",
        ((labels, getattr(one.last_round, "answer_seconds", None)) for labels, one in devices),
    )
    yield _gauge(
        "device_model_version",
        "The live version that the agent was last seen to hold.",
        (
            (labels | {"model": model}, version)
            for labels, one in devices
            for model, version in one.models.items()
        ),
    )
    for name, field, factor, meaning in (
        ("cpu_seconds", "cpu_seconds", 1, "CPU time"),
        ("ram_bytes", "ram_mb", 1e6, "Resident memory"),
        ("temperature_celsius", "temperature_c", 1, "Temperature"),
        ("energy_joules", "energy_joules", 1, "Energy, measured or estimated,"),
    ):
        values = ((labels, getattr(one.last_measured, field, None)) for labels, one in devices)
        samples = ((labels, value and value * factor) for labels, value in values)
        yield _gauge(f"device_{name}", f"{meaning} in the device's last round.", samples)


def _session(snapshot: Snapshot) -> Iterator[Metric]:
    progress = snapshot.progress
    if not (progress.started and progress.rounds):
        return
    last = progress.rounds[-1]
    yield _gauge("session_round", "The last round done.", [({}, last.round)])
    yield _gauge("session_rounds", "The rounds planned.", [({}, progress.started.rounds)])
    yield _gauge("session_round_seconds", "The last round's length.", [({}, last.round_seconds)])
    yield _gauge(
        "session_clients",
        "The last round's clients.",
        [({"result": "ok"}, last.clients_ok), ({"result": "failed"}, last.clients_failed)],
    )
    for measure in LEADING:
        sides = {"held_out": f"client_{measure.key}", "test": f"server_{measure.key}"}
        yield _gauge(
            f"session_{measure.key}",
            f"The last round's {measure.heading}{', from 0 to 1' * measure.share}.",
            [({"rows": rows}, getattr(last, field)) for rows, field in sides.items()],
        )
    yield _gauge(
        "session_loss",
        "The last round's loss.",
        [({"rows": "held_out"}, last.client_loss), ({"rows": "test"}, last.server_loss)],
    )
    yield _gauge("session_epsilon", "Privacy spent so far.", [({}, progress.epsilon)])


def _models(snapshot: Snapshot) -> Iterator[Metric]:
    listings = [({"model": model.listing.name}, model.listing) for model in snapshot.models]
    yield _gauge(
        "model_live_version",
        "The version that the provider serves as latest.",
        ((labels, listing.live) for labels, listing in listings),
    )
    yield _gauge(
        "model_held_back",
        "1 from when a model is held back until a later one is published.",
        ((labels, listing.name in snapshot.status.held_back) for labels, listing in listings),
    )
    yield _gauge(
        "model_esp32s",
        "Devices that still poll, by the version in their last poll.",
        (
            ({"model": model.listing.name, "version": str(version or "other")}, number)
            for model in snapshot.models
            for version, number in model.esp32s.items()
        ),
    )


def _answers(snapshot: Snapshot) -> Iterator[Metric]:
    views = [
        ({"model": model.listing.name, "version": str(view.version)}, view)
        for model in snapshot.models
        for view in model.answers
    ]
    for name, field, meaning in (
        ("answers", "answers", "Decisions that ESP32s have reported."),
        ("suspect_answers", "suspect", "Those whose input was suspect."),
        ("alarms", "alarms", "Those that were anomalies."),
    ):
        samples = ((labels, getattr(view.counts, field)) for labels, view in views)
        yield _counter(f"esp32_{name}", meaning, samples)
    yield _counter(
        "esp32_class_answers",
        "Those of each class.",
        (
            (labels | {"class": name}, count)
            for labels, view in views
            for name, count in view.classes.items()
        ),
    )
    yield _counter(
        "esp32_inference_seconds",
        "The time that they took.",
        ((labels, view.counts.time_us / 1e6) for labels, view in views),
    )
    yield _gauge(
        "esp32_answer_sum",
        "The sum of their values, or of their anomaly scores.",
        ((labels, view.counts.total) for labels, view in views),
    )
    for name, field, meaning in (
        ("suspect_devices", "suspect_devices", "ESP32s whose recent inputs are often suspect."),
        ("crashed_devices", "crashed", "ESP32s whose last reset was a crash or a power fault."),
        ("least_free_bytes", "least_free_bytes", "The least free heap of any ESP32."),
    ):
        samples = ((labels, getattr(view, field)) for labels, view in views)
        yield _gauge(f"esp32_{name}", meaning, samples)


def _evaluations(snapshot: Snapshot) -> Iterator[Metric]:
    latest = [({"model": name}, one) for name, one in snapshot.status.evaluations.items()]
    devices = [
        (labels | {"device": name}, device)
        for labels, one in latest
        for name, device in one.devices.items()
    ]
    yield _gauge(
        "evaluation_timestamp_seconds",
        "When the model was last evaluated.",
        ((labels, one.time) for labels, one in latest),
    )
    yield _gauge(
        "evaluation_version",
        "The version that was evaluated.",
        ((labels, one.version) for labels, one in latest),
    )
    yield _gauge(
        "evaluation_score",
        "How it did on all devices' newest rows.",
        (
            (labels | {"measure": figure.measure.key}, figure.value)
            for labels, one in latest
            for figure in (one.score.figures() if one.score else ())
        ),
    )
    yield _gauge(
        "evaluation_device_score",
        "How it did on one device's newest rows.",
        (
            (labels | {"measure": figure.measure.key}, figure.value)
            for labels, device in devices
            if (figure := leading(device.score))
        ),
    )
    yield _gauge(
        "evaluation_drifted_features",
        "How many of the device's features have drifted.",
        ((labels, len(device.drifted)) for labels, device in devices),
    )
    yield _gauge(
        "evaluation_drift",
        "1 for each feature that has drifted on a device.",
        ((labels | {"feature": name}, 1) for labels, device in devices for name in device.drifted),
    )
