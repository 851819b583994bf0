"""torchrun, with its error report reduced to the one rank that caused the failure.

The arguments are the folder for that report, and then torchrun's own.
"""

import re
import signal
import sys
from pathlib import Path

from torch.distributed import run
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError, ProcessFailure

from xvecflow.errors import InputError
from xvecflow.training.parallel.processes import Cause, Failure

# Gloo raises plain RuntimeErrors, and names its own source file in them.
_LOST_CONTACT = re.compile(r"^Dist\w*Error|gloo")
# Below the 30 s after which torchrun kills the ranks that survive a failure.
_SECONDS_OF_FIRST_FAILURES = 20


def root_cause(error: ChildFailedError, ranks: int) -> Failure:
    """Choose among the ranks' failures. torchrun's choice goes by whole seconds, so often errs."""
    first = min(failure.timestamp for failure in error.failures.values())
    found = []
    for rank, failure in sorted(error.failures.items()):
        late = failure.timestamp > first + _SECONDS_OF_FIRST_FAILURES
        stopped_by_torchrun = _exception(failure) is None and (
            late or failure.exitcode == -signal.SIGTERM
        )
        found.append((stopped_by_torchrun, _explain(failure, f"Rank {rank} of {ranks}")))
    return min(found)[1]


def _exception(failure: ProcessFailure) -> str | None:
    """Return "Type: message" from the rank's error file, if it lived to write one."""
    recorded = failure.error_file_data["message"]
    return recorded["message"] if isinstance(recorded, dict) else None


def _explain(failure: ProcessFailure, rank: str) -> Failure:
    exception = _exception(failure)
    if exception is None:
        how = failure.signal_name() if failure.exitcode < 0 else f"status {failure.exitcode}"
        guess = ", perhaps for lack of memory" if failure.exitcode == -signal.SIGKILL else ""
        return Failure(Cause.DIED, f"{rank} died ({how}){guess}.")
    kind, _, message = exception.partition(": ")
    if kind == InputError.__name__:
        return Failure(Cause.BAD_INPUT, message)
    summary = exception.splitlines()[0][:300]
    if _LOST_CONTACT.search(summary):
        return Failure(
            Cause.LOST_CONTACT,
            f"{rank} lost contact with the others: {summary}\nIf no node has died, check "
            "GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME.",
        )
    return Failure(Cause.EXCEPTION, f"{rank} failed: {summary}")


def main(reports: Path, torchrun_arguments: list[str]) -> None:
    arguments = run.parse_args(torchrun_arguments)  # type: ignore[no-untyped-call]
    try:
        run.run(arguments)  # type: ignore[no-untyped-call]
    except SignalException:
        pass
    except ChildFailedError as error:
        failure = root_cause(error, int(arguments.nnodes) * int(arguments.nproc_per_node))
        failure.save(reports)
        # Status 1 makes srun kill the other nodes, so a node that only lost contact leaves the
        # one at fault time to report.
        sys.exit(failure.cause != Cause.LOST_CONTACT)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
