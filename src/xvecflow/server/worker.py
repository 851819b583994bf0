"""The one thread that runs the network, and the requests that wait for it."""

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from xvecflow.recognition.records import Record
from xvecflow.recognition.system import System
from xvecflow.server.service import Job

Result = TypeVar("Result")

# A check holds its upload in memory, so only a few run at once.
_CHECKS_AT_ONCE = 2


class Worker:
    """Jobs run one at a time, in order: a network keeps state during a call, and torch already
    spreads one call over the cores."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._checks = ThreadPoolExecutor(_CHECKS_AT_ONCE, "check")
        self._network = ThreadPoolExecutor(1, "network")
        self._warnings = _JobWarnings()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Send the library's warnings to the client whom they concern, and not to the terminal,
        where people's names would outlast their removal."""
        library = logging.getLogger("xvecflow")
        usual, library.handlers = library.handlers, [self._warnings]
        try:
            with self._checks, self._network:
                yield
        finally:
            library.handlers = usual

    async def check(self, check: Callable[[], Result]) -> Result:
        """Run something quick, without waiting for the network."""
        return await asyncio.wrap_future(self._checks.submit(check))

    async def run(self, job: Job, receive: Receive) -> tuple[list[Record], list[str]]:
        """Return the job's answer and warnings. If the client leaves before its turn, skip it."""
        queued = self._network.submit(self._with_warnings, job)
        # After the upload, the only message that can come is that the client has gone.
        answer, gone = asyncio.wrap_future(queued), asyncio.ensure_future(receive())
        either: list[asyncio.Future[Any]] = [answer, gone]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            is_skipped = queued.cancel()
        if is_skipped:
            raise ClientDisconnect
        return await answer

    def _with_warnings(self, job: Job) -> tuple[list[Record], list[str]]:
        # A system gives each kind of warning once, but this client has seen none yet.
        self._system._warnings.forget()
        self._system._thresholds.forget_warnings()
        lines = self._warnings.collect()
        with self._system.counting_warnings():
            found = job()
        return found, list(dict.fromkeys(lines))


class _JobWarnings(logging.Handler):
    """Keeps the warnings of the thread that runs jobs. Those of a check come again in its job."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._lines: list[str] = []
        self._thread: int | None = None

    def collect(self) -> list[str]:
        """Return a new list, to which the calling thread's warnings are added from now on."""
        self._lines, self._thread = [], threading.get_ident()
        return self._lines

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self._thread:
            self._lines.append(record.getMessage())
