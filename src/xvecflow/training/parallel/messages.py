"""What nodes and ranks tell the job: a line of JSON each, on stdout."""

import json
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple

from xvecflow.errors import InputError

Kind = Literal["log", "progress", "finished", "stopped", "input", "fault", "cut_off"]
FAILURES: tuple[Kind, ...] = ("input", "fault", "cut_off")

_MARK = b"xvecflow-message "


class Message(NamedTuple):
    kind: Kind
    text: str = ""
    numbers: tuple[int, ...] = ()
    """A log line's level; or the first, present and last step."""
    rank: int | None = None


Listener = Callable[[Message], None]


def send(message: Message) -> None:
    # One write, so that ranks' lines do not mix. If the job is gone, there is still work to save.
    with suppress(BrokenPipeError):
        os.write(1, _MARK + json.dumps(message).encode() + b"\n")


def parse(line: bytes) -> Message | None:
    """Return the message in a line, unless the line is some library's."""
    _, marked, content = line.partition(_MARK)
    try:
        return Message(*json.loads(content)) if marked else None
    except ValueError:
        return None


def outcome_of(work: Callable[[], None]) -> Message:
    """Do the work, and return the last word about it."""
    try:
        work()
    except KeyboardInterrupt:
        return Message("stopped")
    except InputError as error:
        return Message("input", str(error))
    except OSError as error:
        return Message("input", f"{error}. Fix that, and repeat the command.")
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        summary = traceback.format_exception_only(error)[0].splitlines()[0][:300]
        # Gloo raises plain RuntimeErrors, and names its own source file in them.
        cut_off = "gloo" in summary or type(error).__module__.startswith("torch.distributed")
        return Message("cut_off" if cut_off else "fault", summary)
    return Message("finished")
