"""Diarization timelines for the report: the reference's turns above, and the system's below."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from matplotlib.ticker import MaxNLocator

from xvecflow.diarization.scoring import Example
from xvecflow.formats.rttm import Turn
from xvecflow.report.charts.drawing import COLOURS, GREY, Pen

# Beyond this, turns are too thin to see.
MOST_SECONDS = 300


class Bar(NamedTuple):
    """Positions and sizes are in percent of the row."""

    left: float
    width: float
    top: float
    height: float
    colour: str
    turn: Turn


@dataclass(frozen=True)
class Timeline:
    example: Example
    rows: dict[str, list[Bar]]
    ticks: list[tuple[float, float]]
    """Each tick's position in percent, and its time in seconds."""
    key: list[tuple[str, Pen]]
    is_cut: bool


def timeline(example: Example) -> Timeline:
    rows = {"Ours": example.found}
    if example.reference is not None:
        rows = {"Reference": example.reference, **rows}
    every = [turn for turns in rows.values() for turn in turns]
    first, last = min(turn.start for turn in every), max(turn.end for turn in every)
    start = first if first > MOST_SECONDS / 10 else 0.0
    seconds = min(last - start, MOST_SECONDS) or 1.0
    speakers = list(dict.fromkeys(turn.speaker for turn in every if turn.start < start + seconds))
    colours = dict(zip(speakers, COLOURS, strict=False))
    key = [(speaker, Pen(colour)) for speaker, colour in colours.items()]
    if len(speakers) > len(colours):
        key.append((f"{len(speakers) - len(colours)} more", Pen(GREY)))
    times = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(start, start + seconds)
    places = ((100 * (time - start) / seconds, float(time)) for time in times)
    return Timeline(
        example,
        {label: _bars(turns, start, seconds, colours) for label, turns in rows.items()},
        [(round(place, 2), time) for place, time in places if 0 <= place <= 93],
        key,
        is_cut=last - start > MOST_SECONDS,
    )


def _bars(
    turns: Sequence[Turn], start: float, seconds: float, colours: dict[str, str]
) -> list[Bar]:
    """People who speak at once share the row's height."""
    shown = [turn for turn in turns if turn.start < start + seconds]
    times = sorted({round(min(time, start + seconds), 2) for turn in shown for time in turn[:2]})
    bars = []
    for begin, end in pairwise(times):
        active = [turn for turn in shown if turn.start <= (begin + end) / 2 < turn.end]
        across = round(100 * (begin - start) / seconds, 2), round(100 * (end - begin) / seconds, 2)
        for lane, turn in enumerate(active):
            down = round(100 * lane / len(active)), round(100 / len(active))
            bars.append(Bar(*across, *down, colours.get(turn.speaker, GREY), turn))
    return bars
