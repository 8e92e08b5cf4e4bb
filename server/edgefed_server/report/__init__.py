"""A finished training session as one page and one picture."""

import msgspec

from edgefed_common.files import write_atomically
from edgefed_common.settings import Settings
from edgefed_common.tasks import task_of
from edgefed_server.report.curves import learning_curves, resource_curves
from edgefed_server.report.pages import render
from edgefed_server.report.picture import draw_picture
from edgefed_server.report.tables import class_results, client_results, mistakes, resources, weakest
from edgefed_server.run_folder import CURVES, REPORT, RunFolder


def write_report(folder: RunFolder) -> None:
    """Write curves.png and report.html from the other files of a run folder."""
    summary, schema, rounds = folder.summary(), folder.schema(), folder.rounds()
    settings = msgspec.convert(summary.settings, Settings)
    learning = learning_curves(
        rounds, summary.windows, settings.early_stop_window, summary.best_round
    )
    spending = resource_curves(rounds, summary.energy_estimated)

    title = f"{summary.data.name}: {summary.status.replace('_', ' ')} at round {summary.rounds_run}"
    write_atomically(folder.path / CURVES, draw_picture(title, [learning, spending]))

    exported = summary.files.get("float32")
    score = exported and exported.score
    clients = client_results(summary, folder.clients())
    confusion = score.confusion if score and schema.classes else []
    classes = class_results(schema.classes, confusion) if confusion else []
    page = render(
        "report.html",
        name=folder.path.resolve().name,
        summary=summary,
        schema=schema,
        task=task_of(schema),
        learning=learning,
        spending=spending,
        settings=settings,
        exported=exported,
        score=score,
        classes=classes,
        weakest=weakest(classes),
        mistakes=mistakes(schema.classes, confusion) if confusion else [],
        clients=clients,
        resources=resources(rounds, clients),
    )
    write_atomically(folder.path / REPORT, page.encode(errors="replace"))
