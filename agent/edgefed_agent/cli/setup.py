"""`edgefed-agent join` and `configure`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgefed_agent.cli.flags import own_state, state_dir_option, work_flags
from edgefed_common.commands import echo_json, json_option, to_copy
from edgefed_common.data_flags import data_flags

if TYPE_CHECKING:
    from edgefed_agent.state import Joined
    from edgefed_common.data import DataOptions

log = logging.getLogger(__name__)

_DATA_HELP = "A file, a folder of files, or a glob in quotes."


@click.command()
@click.argument("token")
@click.option("--data", required=True, metavar="PATH", help=_DATA_HELP)
@data_flags
@click.option(
    "--address", metavar="HOST[:PORT]", help="Where the server is.  [default: the token's]"
)
@work_flags()
@state_dir_option
def join(
    token: str,
    data: str,
    options: "DataOptions",
    address: str | None,
    work: dict[str, Any],
    state_dir: Path | None,
) -> None:
    """Join a fleet with a TOKEN from `edgefed server invite`.

    The data is read first, so a mistake in it does not spend the token.
    """
    from edgefed_agent.enrolment import join_fleet

    joined = join_fleet(own_state(state_dir), token, address, data, options, work)
    log.info(
        "joined as %s. Next: %s, or %s",
        joined.membership.name,
        to_copy("edgefed-agent run"),
        to_copy("sudo edgefed-agent install-service"),
    )


@click.command()
@click.option("--data", metavar="PATH", help=_DATA_HELP)
@data_flags
@click.option("--reset-data-flags", is_flag=True, help="Forget the earlier --label, --drop etc.")
@click.option("--dataset", metavar="NAME", help="Apply the flags above to a named data set.")
@click.option("--remove-dataset", metavar="NAME", help="Forget a named data set.")
@click.option("--address", metavar="HOST[:PORT]", help="Where the server now is.")
@work_flags()
@json_option
@state_dir_option
def configure(
    data: str | None,
    options: "DataOptions",
    reset_data_flags: bool,
    dataset: str | None,
    remove_dataset: str | None,
    address: str | None,
    work: dict[str, Any],
    as_json: bool,
    state_dir: Path | None,
) -> None:
    """Change the settings that are given, and print them all."""
    from msgspec.structs import replace

    from edgefed_agent.config import check_engine
    from edgefed_agent.enrolment import parse_address, with_data, without_data
    from edgefed_agent.state import Joined
    from edgefed_common.data import DataOptions

    state = own_state(state_dir)
    before = state.joined()
    membership, config = before.membership, replace(before.config, **work)
    if "engine" in work:
        check_engine(config)
    if address is not None:
        host, port = parse_address(address, membership.port)
        membership = replace(membership, host=host, port=port)
    needs_restart = Joined(membership, config) != before
    if remove_dataset is not None:
        config = without_data(config, remove_dataset)
    if data is not None or dataset is not None or reset_data_flags or options != DataOptions():
        config = with_data(config, state, dataset, data, options, not reset_data_flags)
    if (after := Joined(membership, config)) != before:
        state.save(after)
    _show(after, as_json)
    if needs_restart:
        log.info("restart a running agent, or run `install-service` again, to apply this")


def _show(joined: "Joined", as_json: bool) -> None:
    import msgspec

    member = joined.membership
    shown: dict[str, Any] = {"device": member.name, "host": member.host, "port": member.port}
    shown |= msgspec.to_builtins(joined.config)
    if as_json:
        echo_json(shown)
        return
    sets = {"data": shown.pop("data")}
    sets |= {f"data set {name}": data for name, data in shown.pop("named").items()}
    for name, value in shown.items():
        click.echo(f"{name}: {value}")
    for name, data in sets.items():
        options = ", ".join(
            f"{key} {','.join(map(str, value)) if isinstance(value, tuple | list) else value}"
            for key, value in data["options"].items()
            if value
        )
        click.echo(f"{name}: {data['path']} ({options})")
