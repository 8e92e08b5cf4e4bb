"""A past run's report. Its folder may since have been pruned, or given to another run."""

from pathlib import Path

from edgefed_server.run_folder import REPORT
from edgefed_server.status import RunStatus, ServerStatus

_COARSEST_FILE_TIME_S = 2.0


def why_no_report(run: RunStatus, status: ServerStatus) -> str | None:
    """None if the report that is in the run's folder is the run's own."""
    path = Path(run.folder, REPORT)
    if run.kind != "train" or run.rounds_run is None or run.ended is None:
        return "it left no result"
    runs = [*status.past, *filter(None, [status.running])]
    successor = any(one.id > run.id and one.started and one.folder == run.folder for one in runs)
    try:
        # A link would let whoever owns the folder publish any file that the server can read.
        written = None if path.is_symlink() else path.stat().st_mtime
    except OSError:
        written = None
    if written is not None and written <= run.ended + (0 if successor else _COARSEST_FILE_TIME_S):
        return None
    if successor or written is not None:
        return "a later run has overwritten its folder"
    if run.scheduled and not path.parent.exists():
        return "its folder was pruned, since a schedule keeps only its newest runs"
    return "its report has been moved or deleted, or could not be written"
