"""`edgefed-agent doctor`."""

import sys
from pathlib import Path

import click

from edgefed_agent.cli.flags import own_state, state_dir_option
from edgefed_common.commands import echo_json, json_option

_INDENT = 23


@click.command()
@json_option
@state_dir_option
def doctor(as_json: bool, state_dir: Path | None) -> None:
    """Check the platform, the runtime, the data and the way to the server.

    Ends with status 1 if a check fails. A running agent is not disturbed.
    """

    from edgefed_agent.doctor import examine

    findings = []
    for finding in examine(own_state(state_dir)):
        findings.append(finding)
        if not as_json:
            head = f"{finding.status:<9}{finding.check} ".ljust(_INDENT)
            click.echo(head + finding.text.replace("\n", "\n" + " " * _INDENT))
    if as_json:
        echo_json(findings)
    if any(finding.status == "failed" for finding in findings):
        sys.exit(1)
