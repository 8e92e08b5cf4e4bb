"""Do one job, and answer on standard output."""

import os
import sys
import threading

import msgspec

from edgefed_common.errors import InputError
from edgefed_common.toolchain import RowShapeError
from edgefed_models.jobs import Job, JobResult


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with os.fdopen(int(sys.argv[1]), "rb") as request:
        job: Job = msgspec.msgpack.decode(request.read(), type=Job)
    output = os.fdopen(os.dup(1), "wb")
    # What TensorFlow prints must not mix with the answer.
    os.dup2(2, 1)
    # Keras imports these if they happen to be installed, at a cost of 160 MB and 2 s.
    sys.modules.update(dict.fromkeys(("matplotlib", "pandas", "scipy", "sklearn")))  # type: ignore[arg-type]
    from edgefed_models.keras_process.work import do

    try:
        answer = JobResult(result=do(job))
    except InputError as error:
        answer = JobResult(refusal=str(error), of_row_shape=isinstance(error, RowShapeError))
    output.write(msgspec.msgpack.encode(answer))
    output.flush()
    # TensorFlow takes most of a second to shut down in good order.
    os._exit(0)


if __name__ == "__main__":
    main()
