"""Making the agent a systemd service, with a user and a state folder of its own."""

import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import edgefed_agent
from edgefed_agent.config import Config, check_engine
from edgefed_agent.home import REFUSED_STATUS, SERVICE, SERVICE_FOLDER
from edgefed_agent.state import AgentState
from edgefed_common import service_units
from edgefed_common.data.formats.listing import find_files
from edgefed_common.data.notes import Notes
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import write_atomically

log = logging.getLogger(__name__)

_GPU_GROUPS = ("video", "render")


class Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]


def agent_unit(program: Path, config: Config, gpu_groups: list[str]) -> str:
    keras = config.engine == "keras"
    service = {
        "User": SERVICE,
        "Group": SERVICE,
        "SupplementaryGroups": " ".join(gpu_groups) if keras else "",
        "StateDirectory": SERVICE,
        # Applications pass through to the live models. All else in it is the service's alone.
        "StateDirectoryMode": "0711",
        "WorkingDirectory": str(SERVICE_FOLDER),
        "UMask": "0077",
        "RestartSec": "30",
        "RestartPreventExitStatus": str(REFUSED_STATUS),
        # The device has a job of its own. Training gets what is left, and is killed first.
        "Nice": "15",
        "CPUWeight": "20",
        "CPUQuota": f"{100 * config.threads}%",
        "IOSchedulingClass": "best-effort",
        "IOSchedulingPriority": "7",
        "MemoryMax": "80%" if keras else "60%",
        "OOMScoreAdjust": "500",
        "ProtectSystem": "strict",
        "ProtectHome": "read-only",
        # A private /tmp would hide data that is there, or that a link or a later `configure` puts
        # there. The real one is read-only like the rest, and temporary files go under /run.
        "PrivateTmp": "no",
        "RuntimeDirectory": SERVICE,
        "RuntimeDirectoryMode": "0700",
        "Environment": f"TMPDIR=/run/{SERVICE}",
        # A GPU is a device, and so may be what a power command reads.
        "PrivateDevices": "no" if keras or config.power.startswith("command:") else "yes",
    }
    command: list[str | Path] = [program, "run", "--state-dir", SERVICE_FOLDER]
    return service_units.unit_text(
        "edgefed agent: federated training on this device", command, service
    )


def install_service(source: AgentState, program: Path, root: Path) -> None:
    """Nothing is enabled until the service's user is known to reach all that it needs."""
    service_units.require_systemd()
    service_units.require_root()
    target = AgentState(root / SERVICE_FOLDER.relative_to("/"))
    joined = source.joined()
    if target.joined_file.exists() and target.joined().membership == joined.membership:
        source, joined = target, target.joined()  # `configure` may have changed it since.
    check_engine(joined.config)
    account = _make_account(root)
    _check_data(joined.config, account)
    _check_program(program, account, root)
    if source != target:
        _bring_state(source, target, account)
    gpu_groups = [name for name, *_ in _entries(root / "etc/group") if name in _GPU_GROUPS]
    service_units.install_unit(SERVICE, agent_unit(program, joined.config, gpu_groups), root)
    if root == Path("/"):
        log.info("from now on, run edgefed-agent with sudo: it then uses the service's state")


def _make_account(root: Path) -> Account:
    declaration = root / "etc/sysusers.d" / f"{SERVICE}.conf"
    declaration.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(declaration, f'u {SERVICE} - "edgefed agent" {SERVICE_FOLDER}\n'.encode())
    service_units.run_tool("systemd-sysusers", f"--root={root}", str(declaration))
    groups = [int(e[2]) for e in _entries(root / "etc/group") if SERVICE in e[3].split(",")]
    for name, _, uid, gid, *_ in _entries(root / "etc/passwd"):
        if name == SERVICE:
            return Account(int(uid), int(gid), groups)
    raise EdgefedError(f"systemd-sysusers did not add the user {SERVICE} to {root / 'etc/passwd'}")


def _entries(file: Path) -> list[list[str]]:
    return [line.split(":") for line in file.read_text().splitlines() if line.count(":") >= 3]


@contextmanager
def _acting_as(account: Account) -> Iterator[None]:
    gid, groups = os.getegid(), os.getgroups()
    os.setgroups(account.groups)
    os.setresgid(account.gid, account.gid, gid)
    os.setresuid(account.uid, account.uid, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(gid, gid, gid)
        os.setgroups(groups)


def _obstacle(paths: list[Path], account: Account) -> tuple[Path, str] | None:
    """The first file or folder that stops the account, and the permission that it lacks there.

    The kernel is asked, so access control lists count.
    """
    steps: dict[tuple[Path, str], int] = {}
    for path in (*paths, *(path.resolve() for path in paths)):
        steps |= {(folder, "x"): os.X_OK for folder in reversed(path.parents)}
        steps |= {(path, "rx"): os.R_OK | os.X_OK} if path.is_dir() else {(path, "r"): os.R_OK}
    with _acting_as(account):
        return next((step for step, mode in steps.items() if not os.access(step[0], mode)), None)


def _check_data(config: Config, account: Account) -> None:
    for data in (config.data, *config.named.values()):
        files = find_files(Path(data.path), data.options, Notes())
        listed = [] if files == [Path(data.path)] else sorted({file.parent for file in files})
        if obstacle := _obstacle([*listed, *files], account):
            path, permission = obstacle
            raise InputError(
                f"the service's user cannot read {data.path}, because of {path}. Allow it with "
                f"`sudo setfacl -m u:{SERVICE}:{permission} {shlex.quote(str(path))}`, or move "
                "the data to a folder such as /srv and run `edgefed-agent configure --data`"
            )


def _check_program(program: Path, account: Account, root: Path) -> None:
    if obstacle := _obstacle(
        [program, Path(sys.executable), Path(edgefed_agent.__file__)], account
    ):
        message = (
            f"the service's user cannot run {program}, because of {obstacle[0]}; "
            "install the agent with `sudo sh install.sh`, which puts it in /opt"
        )
        if root == Path("/"):
            raise InputError(message)
        log.warning("note: on this system %s", message)


def _bring_state(source: AgentState, target: AgentState, account: Account) -> None:
    """The caches stay behind: they rebuild themselves."""
    target.create()
    os.chown(target.folder, account.uid, account.gid)
    for file in (source.baseline.path, source.model_file, source.joined_file):
        if file.exists():
            _copy(file, target.folder / file.name, 0o600, account)
    for folder, mode in ((source.trained, 0o700), (source.published.folder, 0o755)):
        if folder.is_dir():
            copy = target.folder / folder.name
            if copy.is_symlink():  # Root must not write wherever the service's user points.
                copy.unlink()
            copy.mkdir(exist_ok=True)
            copy.chmod(mode)
            os.chown(copy, account.uid, account.gid, follow_symlinks=False)
            for file in (*folder.glob("*.json"), *folder.glob("*.baseline")):
                _copy(file, copy / file.name, mode & 0o666, account)
    log.info("copied the state from %s to %s", source.folder, target.folder)


def _copy(file: Path, copy: Path, mode: int, account: Account) -> None:
    write_atomically(copy, file.read_bytes(), private=True, mode=mode)
    os.chown(copy, account.uid, account.gid, follow_symlinks=False)
