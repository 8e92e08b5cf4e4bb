"""A training session, on any grid. Start reading at session.py."""

from edgefed_server.training.checkpoint import Checkpoint
from edgefed_server.training.host import Candidate, Host, Publisher
from edgefed_server.training.server_rows import read_server_file
from edgefed_server.training.session import resume_session, start_session
from edgefed_server.training.setup import check_settings, prepare, settled

__all__ = [
    "Candidate",
    "Checkpoint",
    "Host",
    "Publisher",
    "check_settings",
    "prepare",
    "read_server_file",
    "resume_session",
    "settled",
    "start_session",
]
