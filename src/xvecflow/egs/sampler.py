"""How many archives there are, and which chunks fill them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xvecflow.config.egs import MAX_ARCHIVES, EgsSettings
from xvecflow.errors import InputError

Examples = NDArray[np.int32]
"""A row per example: utterance, start, length, speaker."""
NO_SPEAKER = -1
"""The speaker of unlabelled audio, which only a teacher can train on."""


@dataclass(frozen=True)
class ArchiveSizes:
    archives: int
    examples_per_archive: int
    lengths: tuple[int, ...]
    """Archive n, counted from 0, holds chunks of `lengths[n % len(lengths)]` frames."""


def plan_archives(settings: EgsSettings, frames: int) -> ArchiveSizes:
    """Choose the number, size and chunk lengths of archives for this many frames of features."""
    spread = settings.max_frames - settings.min_frames
    count = min(settings.lengths, spread + 1, settings.archives or settings.lengths)
    fractions = [0.5] if count == 1 else [n / (count - 1) for n in range(count)]
    lengths = tuple(settings.min_frames + round(spread * each) for each in fractions)
    if settings.archives:
        return ArchiveSizes(settings.archives, settings.examples_per_archive, lengths)
    per_length = math.ceil(settings.passes * frames / sum(lengths))
    archives_per_length = math.ceil(per_length / settings.examples_per_archive)
    if archives_per_length * count > MAX_ARCHIVES:
        raise InputError(
            f"egs.examples_per_archive: {settings.examples_per_archive} would make "
            f"{archives_per_length * count:,} archives, and the limit is {MAX_ARCHIVES:,}. "
            "Raise it, or lower egs.passes."
        )
    return ArchiveSizes(
        archives_per_length * count, math.ceil(per_length / archives_per_length), lengths
    )


class Sampler:
    """Draws chunks by stratified sampling over the utterances, laid end to end by their weights.

    Every speaker thus gets their quota to within two examples, and chunks spread over the whole of
    their speech. No draw is rejected and retried, so no input can make it loop.
    """

    def __init__(
        self,
        utterances: NDArray[np.intp],
        frames: NDArray[np.int64],
        speakers: NDArray[np.int32],
        balance: float,
    ) -> None:
        """`utterances` picks from the other two arrays, which are sorted by speaker."""
        self._utterances = utterances
        self._frames = frames[utterances]
        self._speakers = speakers[utterances]
        groups, labelled = self._speakers - NO_SPEAKER, self._speakers != NO_SPEAKER
        speech = np.bincount(groups, weights=self._frames)[groups]
        self._widths = self._frames / speech**balance
        if labelled.any() and not labelled.all():
            # Unlabelled audio has no speakers to balance, and keeps its share of the frames.
            per_frame = self._widths[labelled].sum() / self._frames[labelled].sum()
            self._widths[~labelled] = per_frame * self._frames[~labelled]
        self._ends = np.cumsum(self._widths)

    def draw(self, count: int, length: int, random: np.random.Generator) -> Examples:
        points = (np.arange(count) + random.random(count)) * (self._ends[-1] / count)
        hit = np.searchsorted(self._ends, points, side="right").clip(max=len(self._ends) - 1)
        along = 1 - (self._ends[hit] - points) / self._widths[hit]
        frames = self._frames[hit]
        # A short utterance wraps round, so it may start anywhere.
        choices = np.where(frames >= length, frames - length + 1, frames)
        starts = (along * choices).astype(np.int64).clip(0, choices - 1)
        columns = [self._utterances[hit], starts, np.full(count, length), self._speakers[hit]]
        return np.stack(columns, axis=1).astype(np.int32)[random.permutation(count)]
