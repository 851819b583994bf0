"""Giving one warning for each kind of fault in the audio, however many recordings have it."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import local
from typing import TypeVar

from xvecflow.errors import InputError

ARRAY, BYTES, VOICE = "the array", "the audio bytes", "the voice"
"""The names in messages of audio that has no name of its own."""

_FIRST_REMINDER = 100

Item = TypeVar("Item")
Result = TypeVar("Result")
_Kinds = dict[str, tuple[str, list[str]]]

logger = logging.getLogger(__name__)


def is_anonymous(name: str) -> bool:
    return name.startswith((ARRAY, BYTES, VOICE))


class _Pending(local):
    """What the present thread has met inside `together`, as kind: the first line and the names."""

    def __init__(self) -> None:
        self.depth = 0
        self.kinds: _Kinds = {}
        self.left_out: set[str] = set()


class AudioWarnings:
    """Warnings are held until the outermost `together` ends, and then logged with their counts.

    A caller's loop has no end that could be waited for. So a kind that was logged before, and now
    concerns one more recording, is only counted until the count reaches 100, 1,000 and so on.
    """

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._last_lines: dict[str, str] = {}
        self._pending = _Pending()

    def add(self, name: str, message: str, detail: str = "") -> None:
        """`message` is the same for every recording, and `detail` is about this one."""
        self._add(message, name, f"{name}: {message}{detail}.")

    def add_left_out(self, name: str, fault: InputError | str, consequence: str = "") -> None:
        """Audio that is not used changes the answer, so every call reports it."""
        cause = str(fault).removeprefix(f"{name}: ").removeprefix("left out: ").partition(":")[0]
        kind = f"left out: {cause.rstrip('.')}"
        self._pending.left_out.add(kind)
        self._add(kind, name, f"{fault} {consequence}".rstrip())

    def forget(self) -> None:
        """Start counting again, so that every kind is logged as if it were new."""
        self.counts.clear()
        self._last_lines.clear()
        self._pending.left_out.clear()

    def _add(self, kind: str, name: str, line: str) -> None:
        with self.together():
            self._pending.kinds.setdefault(kind, (line, []))[1].append(name)

    @contextmanager
    def together(self) -> Iterator[None]:
        pending = self._pending
        pending.depth += 1
        try:
            yield
        finally:
            pending.depth -= 1
            if not pending.depth:
                kinds, pending.kinds = pending.kinds, {}
                for kind, (line, names) in kinds.items():
                    self._log(kind, line, names)

    def map_in_threads(
        self, work: Callable[[Item], Result], items: Iterable[Item], threads: int
    ) -> Iterator[Result]:
        """Like `map`. The warnings are given as if the caller had done the work, in order."""

        def holding_warnings(item: Item) -> tuple[Result, _Kinds, set[str]]:
            pending = self._pending
            pending.depth, pending.kinds, pending.left_out = 1, {}, set()
            return work(item), pending.kinds, pending.left_out

        with ThreadPoolExecutor(threads) as pool:
            for result, kinds, left_out in pool.map(holding_warnings, items):
                self._pending.left_out |= left_out
                for kind, (line, names) in kinds.items():
                    for name in names:
                        self._add(kind, name, line)
                yield result

    def _log(self, kind: str, line: str, names: list[str]) -> None:
        # A file may be both enrolled and tested.
        files = dict.fromkeys(name for name in names if not is_anonymous(name))
        count = len(files) + sum(map(is_anonymous, names))
        before = self.counts[kind]
        self.counts[kind] = total = before + count
        if count > 1:
            line = f"{count:,} recordings, such as {line}"
            logger.info("%s: %s", kind, ", ".join(files))
        is_new = not before or (count > 1 and line != self._last_lines.get(kind))
        if is_new or kind in self._pending.left_out:
            self._last_lines[kind] = line
            logger.warning("%s", line)
        elif total >= _FIRST_REMINDER and len(str(total)) > len(str(before)):
            logger.warning("%s That makes %s recordings so far.", line, f"{total:,}")
