"""Which state folder a command uses, and as whom."""

import logging
import os
import pwd
from pathlib import Path

import platformdirs

from edgefed_common.errors import InputError

log = logging.getLogger(__name__)

SERVICE = "edgefed-agent"
SERVICE_FOLDER = Path("/var/lib") / SERVICE
REFUSED_STATUS = 77
"""EX_NOPERM. Under systemd it ends an agent that the server refuses, which is not restarted."""


def state_folder(given: Path | None, private: bool = True) -> Path:
    """Once there is a service, its folder is the default: that is the agent that runs.

    Without `private`, only the live models are wanted, which any account may read.
    """
    if given is not None:
        return given.absolute()
    if not SERVICE_FOLDER.exists():
        return platformdirs.user_data_path("edgefed") / "agent"
    if private and not os.access(SERVICE_FOLDER, os.R_OK):
        raise InputError(f"the service keeps its state in {SERVICE_FOLDER}; run this with sudo")
    return SERVICE_FOLDER


def become_owner(folder: Path) -> None:
    """Under sudo, act as the folder's owner: see what the agent sees, and leave it its files."""
    if os.geteuid() != 0 or not folder.exists() or (owner := folder.stat()).st_uid == 0:
        return
    try:
        account = pwd.getpwuid(owner.st_uid)
        name, groups = account.pw_name, os.getgrouplist(account.pw_name, account.pw_gid)
    except KeyError:
        name, groups = str(owner.st_uid), []
    log.info("acting as the user %s, who owns %s", name, folder)
    os.setgroups(groups)
    os.setgid(owner.st_gid)
    os.setuid(owner.st_uid)
