"""`edgefed server publish`, `rollback`, `dismiss` and `models`. They need no running daemon."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgefed.cli.server import state_dir_option
from edgefed_common.commands import json_option
from edgefed_common.errors import EdgefedError

if TYPE_CHECKING:
    from edgefed_server.registry.registry import Registry
    from edgefed_server.registry.versions import Version
    from edgefed_server.state import ServerState


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--name", required=True, metavar="MODEL", help="The name that devices ask for.")
@click.option("--new-schema", is_flag=True, help="Allow other features than the name has had.")
@state_dir_option
def publish(run: Path, name: str, new_schema: bool, state_dir: Path | None) -> None:
    """Publish a finished run's model, whatever its scores. This releases a pin."""
    from edgefed_server.registry.descriptions import scores_of
    from edgefed_server.registry.runs import model_of_run

    state, registry = _open(state_dir)
    before = next((listed for listed in registry.listing() if listed.name == name), None)
    version = registry.publish(name, model_of_run(run), new_schema=new_schema)
    _announce(state, registry, version)
    click.echo(scores_of(version))
    if before and before.pinned:
        click.echo(f"The pin on version {before.live} is released.", err=True)


@click.command()
@click.argument("model")
@click.option("--to", type=click.IntRange(1), metavar="VERSION", help="[default: the model before]")
@click.option("--release", is_flag=True, help="Only release the pin.")
@state_dir_option
def rollback(model: str, to: int | None, release: bool, state_dir: Path | None) -> None:
    """Publish an older model under a new number, and pin it.

    Training sessions do not replace a pinned model.
    """
    from edgefed_server.registry.catalog import other_features

    if release and to:
        raise click.UsageError("--release changes no version, so it takes no --to")
    state, registry = _open(state_dir)
    if release:
        was_pinned = registry.release(model)
        click.echo(f"{model} is no longer pinned" if was_pinned else f"{model} was not pinned")
        return
    before = registry.live(model)
    version = registry.rollback(model, to)
    _announce(state, registry, version)
    click.echo(
        f"It is the model of version {version.origin}, and is pinned until "
        f"`edgefed server rollback {model} --release`."
    )
    if before and (change := other_features(before.schema, version.schema)):
        click.echo(f"Unlike version {before.version}, it {change}.", err=True)


@click.command()
@click.argument("model")
@state_dir_option
def dismiss(model: str, state_dir: Path | None) -> None:
    """Stop reporting as a problem that a model was held back. Nothing is published."""
    _, registry = _open(state_dir)
    if registry.dismiss(model):
        click.echo(f"The model held back from {model} is no longer reported")
    else:
        click.echo(f"No model is held back from {model}")


@click.command()
@json_option
@state_dir_option
def models(as_json: bool, state_dir: Path | None) -> None:
    """List the published models, their versions, and how many ESP32s run each."""
    from edgefed_server.damage import findings
    from edgefed_server.provider.polls import POLLS, PollRecord
    from edgefed_server.registry.descriptions import listing_json, listing_text

    state, registry = _open(state_dir)
    describe = listing_json if as_json else listing_text
    running = PollRecord(state.path / POLLS).running(state.config.quiet_after_s)
    click.echo(describe(registry.listing(), running))
    if damage := findings(registry.checks()):
        raise EdgefedError("\n".join(damage))


def _open(state_dir: Path | None) -> tuple["ServerState", "Registry"]:
    from edgefed_server.registry.registry import Registry
    from edgefed_server.state import ServerState

    state = ServerState.open(state_dir)
    return state, Registry(state.models_folder, state.signing_key)


def _announce(state: "ServerState", registry: "Registry", version: "Version") -> None:
    from edgefed_server.provider.mqtt import announce
    from edgefed_server.registry.descriptions import announcement

    click.echo(announcement(version))
    if state.config.mqtt and not announce(state.config.mqtt, registry, version):
        click.echo(
            "The MQTT broker took no notice; the server will send it once running.", err=True
        )
