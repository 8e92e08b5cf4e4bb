"""`edgefed-agent doctor`."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from edgefed_agent.cli.flags import own_state, state_dir_option
from edgefed_common.commands import echo_json, json_option

_INDENT = 23


@click.command()
@json_option
@state_dir_option
def doctor(as_json: bool, state_dir: Path | None) -> None:
    """Check the platform, the data and the way to the server, and train a few steps.

    Ends with status 1 if a check fails. A running agent is not disturbed.
    """
    findings = []
    for finding in _findings(state_dir):
        findings.append(finding)
        if not as_json:
            head = f"{finding['status']:<9}{finding['check']} ".ljust(_INDENT)
            click.echo(head + finding["text"].replace("\n", "\n" + " " * _INDENT))
    if as_json:
        echo_json(findings)
    if any(finding["status"] == "failed" for finding in findings):
        sys.exit(1)


def _findings(state_dir: Path | None) -> Iterable[dict[str, str]]:
    """The other checks need NumPy, which could kill this process too."""
    from msgspec.structs import asdict

    from edgefed_agent.trial import try_training

    if not (trial := try_training()).numpy_loads:
        return [{"check": "runtime", "status": "failed", "text": trial.text}]
    from edgefed_agent.doctor import examine

    return map(asdict, examine(own_state(state_dir), trial))
