"""The job's side of the messages: its log, its progress bar, and why it ended."""

import logging
from contextlib import ExitStack
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.training.job import TrainingJob
from xvecflow.training.parallel.messages import Kind, Message
from xvecflow.training.progress import TrainingProgress

logger = logging.getLogger(__name__)

_REPEAT = "Repeat the command to go on from the last checkpoint."


class Account(ExitStack):
    def __init__(self, job: TrainingJob) -> None:
        super().__init__()
        self._job = job
        self._progress: TrainingProgress | None = None
        self._last_words: list[Message] = []

    def hear(self, message: Message) -> None:
        if message.kind == "log":
            logger.log(message.numbers[0], "%s", message.text)
        elif message.kind == "progress":
            first_step, step, steps = message.numbers
            if self._progress is None:
                bar = TrainingProgress(self._job.name, first_step, steps)
                self._progress = self.enter_context(bar)
            self._progress.update(step, message.text)
        else:
            self._last_words.append(message)

    def why_unfinished(self, details: Path) -> BaseException:
        """Find the cause among its effects: when one rank fails, the others lose contact."""
        ranks, see = self._job.train.ranks, f"The ranks' own output is in {details}."
        if cause := self._first("input"):
            return InputError(cause.text)
        if cause := self._first("fault"):
            who = "A node" if cause.rank is None else f"Rank {cause.rank} of {ranks}"
            return InputError(f"{who} failed: {cause.text}\n{see} {_REPEAT}")
        if any(each.kind == "stopped" and each.rank is not None for each in self._last_words):
            return KeyboardInterrupt()
        silent = set(range(ranks)) - {message.rank for message in self._last_words}
        if not silent and (cut_off := self._first("cut_off")):
            return InputError(
                f"The ranks cannot reach one another: {cut_off.text}\n{see} Between nodes, "
                f"check GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME. {_REPEAT}"
            )
        if len(silent) == 1:
            what = f"Rank {min(silent)} of {ranks} died, perhaps for lack of memory."
        else:
            what = f"One of the {ranks} ranks died, or they could not be started."
        return InputError(f"{what} {see} {_REPEAT}")

    def _first(self, kind: Kind) -> Message | None:
        return next((message for message in self._last_words if message.kind == kind), None)
