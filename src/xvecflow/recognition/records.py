"""Answers as the JSON objects that the commands print and the server sends."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeVar

from numpy.typing import NDArray

from xvecflow.errors import InputError
from xvecflow.formats.rttm import Turn
from xvecflow.recognition.answers import Identification, Verification

Answer = TypeVar("Answer")
Record = dict[str, object]


def file_record(
    file: str,
    channel: int | None,
    outcome: Answer | InputError,
    fields: Callable[[Answer], Mapping[str, object]],
) -> Record:
    """`channel` is given only if each channel has an answer of its own."""
    place: Record = {"file": file} if channel is None else {"file": file, "channel": channel}
    if isinstance(outcome, InputError):
        return place | {"error": str(outcome)}
    return place | dict(fields(outcome))


def xvector_fields(xvector: NDArray[Any]) -> Record:
    return {"xvector": xvector.tolist()}


def verification_fields(
    enrolled: str, name: str | None, calibrated: bool, answer: Verification
) -> Record:
    """`name` is the person's, if `enrolled` is a gallery."""
    whom = {"enrolled": enrolled} if name is None else {"enrolled": enrolled, "name": name}
    return {**whom, "calibrated": calibrated, **asdict(answer)}


def identification_fields(calibrated: bool, answer: Identification) -> Record:
    return {"calibrated": calibrated, **asdict(answer)}


def turn_fields(turns: Sequence[Turn]) -> Record:
    rounded = (turn._replace(start=round(turn.start, 3), end=round(turn.end, 3)) for turn in turns)
    return {
        "speakers": len({turn.speaker for turn in turns}),
        "turns": [turn._asdict() for turn in rounded],
    }
