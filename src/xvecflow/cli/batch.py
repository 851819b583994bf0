"""Asking a system about many files, of which some may be bad."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import typer

from xvecflow.cli import terminal
from xvecflow.errors import InputError
from xvecflow.formats.quantities import percentage, rounded_up
from xvecflow.hardware.heap import keep_freed_memory
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.recognition.speech import Channel, OneChannel
    from xvecflow.recognition.system import System
    from xvecflow.speech.marks import SpeechMarks

Answer = TypeVar("Answer")

_LARGEST_KEPT = 32 << 20
_FILES_PER_THREAD, _MOST_AT_ONCE = 2, 8


class File(NamedTuple):
    path: str
    id: str
    """The path as it was given or, as in the workflow, from inside the folder that was."""
    fault: str | None = None
    side: int | None = None
    """With `--channel each`: which of the file's channels this is, from 1."""
    is_mono: bool = False

    @property
    def name(self) -> str:
        return self.path if self.side is None else f"{self.path}, channel {self.side}"


def parse_channel(text: str | None) -> "Channel":
    from xvecflow.recognition.speech import read_channel

    return read_channel(text)


def enrolled_channel(text: str | None, of_files: "Channel") -> "OneChannel":
    from xvecflow.recognition.system import enrolled_channel_of

    if text == "each":
        raise InputError("--enroll-channel takes one channel. Give its number, or 'mix'.")
    return enrolled_channel_of(of_files if text is None else parse_channel(text))


def read_marks(path: Path | None) -> "SpeechMarks | None":
    """Read them once for all files, so that a fault in them is named once."""
    from xvecflow.speech.marks import SpeechMarks

    return SpeechMarks(path) if path else None


def list_files(given: Sequence[str], channel: "Channel" = None) -> list[File]:
    files = _files(given)
    return [side for file in files for side in _sides(file)] if channel == "each" else files


def _sides(file: File) -> list[File]:
    from xvecflow.recognition.inputs import AudioInput

    try:
        count = 0 if file.fault else AudioInput(file.path, None).channels
    except InputError as error:
        return [file._replace(fault=str(error))]
    return [file._replace(side=n + 1, is_mono=count == 1) for n in range(count)] or [file]


def _files(given: Sequence[str]) -> list[File]:
    from xvecflow.corpus.datasets.folder import list_folder

    files = []
    for path in given:
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            files.append(File(path, path))
            continue
        try:
            listing = list_folder(Path(path), None)
        except InputError as error:
            files.append(File(path, path, str(error)))
            continue
        reasons = {each.id: "" for each in listing.utterances}
        reasons |= {name: reason for name, _, reason in listing.left_out}
        for name, reason in sorted(reasons.items()):
            whole = str(Path(path, name))
            files.append(File(whole, name, f"{whole}: {reason}." if reason else None))
    return files


def require_distinct(files: Sequence[File], name_of: Callable[[File], str], output: Path) -> None:
    first: dict[str, File] = {}
    for file in files:
        if (
            not file.fault
            and file.side in (None, 1)
            and (other := first.setdefault(name_of(file), file)) is not file
        ):
            raise InputError(
                f"{output}: {other.path} and {file.path} would both be called '{name_of(file)}' "
                "there. Give them once each, by the folder above both."
            )


@contextmanager
def open_system(
    source: str,
    device: str,
    min_speech: float | None,
    trust_code: bool,
    **choices: Any,
) -> Iterator["System"]:
    """`choices` are keywords of `System`. The commands that may diarize give `clustering`."""
    # What a user's own network prints must not get into the answers.
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        with showing_progress("Loading the system"):
            from xvecflow.recognition.system import System

            system = System(
                source,
                device=device,
                min_speech=min_speech,
                trust_code=trust_code,
                **choices,
            )
            # The settings of the allocator and of denormals, which a library must not impose.
            if system.runtime == "torch" or ("clustering" in choices and find_spec("torch")):
                from xvecflow.hardware.device import open_device

                stack.enter_context(open_device("cpu"))
            else:
                keep_freed_memory(_LARGEST_KEPT, max_total=2 * _LARGEST_KEPT)
        with system.counting_warnings():
            yield system


def leave_cores_to_the_network() -> None:
    """Keep numpy to one thread. After a product, its others would spin on the network's cores."""
    if "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def share_cores(files: int) -> tuple[int, int | None]:
    """Return how many files to embed at once, and the threads for each.

    Whole files keep the cores busier than one file's layers do, but each takes its own memory.
    """
    from xvecflow.extraction.runtime_extractor import cores

    at_once = max(1, min(cores(), files // _FILES_PER_THREAD, _MOST_AT_ONCE))
    return at_once, None if at_once == 1 else cores() // at_once


@dataclass(frozen=True)
class FileResults(Generic[Answer]):
    outcomes: list[tuple[File, Answer | InputError]]

    @property
    def answers(self) -> list[tuple[File, Answer]]:
        return [(file, each) for file, each in self.outcomes if not isinstance(each, InputError)]

    def print_json(self, fields: Callable[[Answer], Mapping[str, object]]) -> None:
        from xvecflow.recognition.records import file_record

        terminal.print_json(
            [file_record(file.path, file.side, each, fields) for file, each in self.outcomes]
        )

    def finish(self) -> None:
        if failed := len(self.outcomes) - len(self.answers):
            if len(self.outcomes) > 1:
                terminal.note(f"Error: {failed} of {len(self.outcomes)} files could not be used.")
            raise typer.Exit(1)


def answer_each(
    doing: str,
    files: Sequence[File],
    answer: Callable[..., Answer],
    channel: "Channel",
    speech: "SpeechMarks | None",
    mapping: Callable[..., Iterable["Answer | InputError"]] | None = None,
) -> FileResults[Answer]:
    """`answer` is a method of a system, which is given each path, and its channel and marks.

    `mapping` replaces `map`, to work on several files at once.
    """
    outcomes: list[tuple[File, Answer | InputError]] = []
    with showing_progress(doing) as progress:

        def within_file(done: int, total: int) -> None:
            progress(len(outcomes) + done / max(total, 1), len(files))

        def outcome(file: File) -> Answer | InputError:
            try:
                if file.fault:
                    raise InputError(file.fault)
                return answer(
                    file.path,
                    channel=file.side or channel,
                    speech=speech,
                    progress=None if mapping else within_file,
                )
            except InputError as error:
                # A new one, as the traceback would keep the samples in memory.
                return InputError(str(error))

        for file, found in zip(files, (mapping or map)(outcome, files), strict=True):
            if isinstance(found, InputError):
                terminal.complain(found)
            outcomes.append((file, found))
            progress(len(outcomes), len(files))
    return FileResults(outcomes)


def parse_rate(false_accept: str | None, threshold: float | None) -> float | None:
    from xvecflow.recognition.false_accepts import parse_false_accept

    return None if false_accept is None else parse_false_accept(false_accept, threshold)


def threshold_terms(threshold: float | None, rate: float | None) -> list[str]:
    """Return what the line above a table of decisions says of their threshold."""
    if threshold is None:
        return []
    if not rate:
        return [f"decided by a score of {threshold:g} or more"]
    score = rounded_up(threshold, 6)
    return [f"decided by a score of {score} or more for {percentage(rate)} false accepts"]


def warn_if_uncalibrated(system: "System", threshold: float | None) -> None:
    if not system.calibrated:
        advice = " For a decision, give --threshold, or see 'xvecflow calibrate'."
        terminal.note(
            f"WARNING: {system.folder} is uncalibrated, so there are scores and no likelihood "
            f"ratios.{advice * (threshold is None)}"
        )
