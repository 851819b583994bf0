"""Diarizing one recording from its samples or its features, with no workflow around it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s, Indexes
from xvecflow.backend.backend import Backend
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.diarization.clustering import link_vectors
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.clustering.linkage import Cluster
from xvecflow.diarization.embedded import Embedded, turns_of
from xvecflow.diarization.local_speakers import LocalFrames
from xvecflow.diarization.overlap import find_candidates
from xvecflow.diarization.segmentation.segmenter import Segmenter
from xvecflow.diarization.shards import Candidates, SystemKey
from xvecflow.diarization.turns import Segment, Spacing, Windows
from xvecflow.extraction.extractor import Embed, Extractor, PieceExtractor
from xvecflow.features.cmn import normalise_and_select
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.speech_times import SpeechTimes
from xvecflow.formats.rttm import Turn

# An hour of speech and ten minutes of it. The context is a multiple of any likely network stride.
_MOST_FRAMES_AT_ONCE, _BLOCK_FRAMES, _CONTEXT_FRAMES = 360_000, 60_000, 480


class EmbeddedBlock(NamedTuple):
    """The x-vectors of a block of audio, with their times."""

    stretch: Embedded
    seconds: float
    """The length of its speech."""


class Analysis(NamedTuple):
    windows: dict[str, Float32s]
    """The x-vectors of the windows or, in their place, of local speakers' parts, by layer."""
    candidates: dict[SystemKey, Candidates]


class Diarizer:
    def __init__(
        self,
        extractor: Extractor,
        features: FeatureSettings,
        settings: DiarizationSettings,
        segmenter: Segmenter | None = None,
        threads: int | None = None,
    ) -> None:
        """Whether overlap is found depends on `segmenter`, not on `settings.segmentation`."""
        given = {"segmentation": "given" if segmenter else None}
        self.features = settings.model_copy(update=given).front_end(features)
        """The settings of the front end. Speech decisions for `embed_block` are for its frames."""
        self._settings, self._segmenter, self._extractor = settings, segmenter, extractor
        self.spacing = Spacing.of(settings, features)
        self.pieces = PieceExtractor(extractor, self.spacing.length, settings.share_frames, threads)

    def embed_block(
        self, samples: Float32s, offset: float = 0, speech: NDArray[np.bool_] | None = None
    ) -> EmbeddedBlock | None:
        """Embed, by the first layer, mono samples at the features' rate that start `offset`
        seconds into a recording. Return None if they hold no speech.

        `speech` replaces the detector's decisions. A segmenter looks for speech only within it.
        """
        features, layer = FrontEnd(self.features)(samples, speech), self._extractor.layers[0]
        if not len(features.values):
            return None
        times = SpeechTimes.of(features.speech, self.features, offset)
        if self._segmenter is None:
            vectors = self.analyse(features.values, {}).windows[layer]
            seconds = len(features.values) * times.frame_seconds
            return EmbeddedBlock(Segment(vectors, times, self.spacing, continues=True), seconds)
        activity = self._segmenter(samples, self.features.sample_rate, offset)
        local = LocalFrames(activity, times, self._settings.window)
        if not len(local.parts):
            return None
        vectors = self.analyse_local(features.values, local, {}).windows[layer]
        seconds = float(local.kept.sum() * times.frame_seconds)
        return EmbeddedBlock(local.speakers(vectors), seconds)

    def turns(
        self,
        blocks: Sequence[EmbeddedBlock],
        backend: Backend,
        count: SpeakerCount,
        threshold: float | None = None,
    ) -> list[Turn]:
        """Say who speaks when in the consecutive blocks of one recording."""
        stretches = [each.stretch for each in blocks]
        return turns_of(stretches, backend, self._settings, count, threshold)

    def analyse(self, frames: Float32s, backends: Mapping[SystemKey, Backend]) -> Analysis:
        """Embed the windows of some speech frames, and the candidates that each back end finds."""
        windows = Windows(len(frames), self.spacing)
        embed = self._prepare(frames, windows.cuts)
        vectors, most = embed(windows.pieces_of_windows()), self._settings.max_speakers
        clusters = {
            key: link_vectors(backend, vectors[key.layer]).candidates(most)
            for key, backend in backends.items()
        }
        return Analysis(vectors, _candidates(clusters, windows, embed))

    def analyse_local(
        self, frames: Float32s, local: LocalFrames, backends: Mapping[SystemKey, Backend]
    ) -> Analysis:
        """As `analyse`, for the parts of local speakers, of which there must be one.

        `frames` is overwritten, so that a long recording is held only once.
        """
        embed = self._prepare(normalise_and_select(frames, 0, local.kept), local.cuts)
        vectors, most = embed(local.pieces_of_parts()), self._settings.max_speakers
        clusters = {
            key: find_candidates(local.speakers(vectors[key.layer]), backend, most)
            for key, backend in backends.items()
        }
        return Analysis(vectors, _candidates(clusters, local, embed))

    def _prepare(self, frames: Float32s, cuts: Indexes) -> Embed:
        if len(frames) <= _MOST_FRAMES_AT_ONCE:
            return self.pieces.prepare(frames, cuts)
        return partial(_embed_in_blocks, self.pieces, frames, cuts)


def _embed_in_blocks(
    extractor: PieceExtractor, frames: Float32s, cuts: Indexes, groups: Sequence[Indexes]
) -> dict[str, Float32s]:
    """Embed groups of pieces of a long recording, holding only one block's activations.

    A short group, such as a window, is embedded whole. A long one gets the mean of its x-vectors
    in each block, weighted by length, as a long utterance's chunks are.
    """
    by_block: dict[int, list[tuple[int, Indexes]]] = defaultdict(list)
    for row, group in enumerate(groups):
        numbers = cuts[group] // _BLOCK_FRAMES
        if cuts[group[-1] + 1] - cuts[group[0]] < _BLOCK_FRAMES // 8:
            numbers[:] = numbers[0]
        for number in np.unique(numbers).tolist():
            by_block[number].append((row, group[numbers == number]))
    lengths, vectors = np.diff(cuts), dict[str, Float32s]()
    for rows, parts in (zip(*block, strict=True) for block in by_block.values()):
        first, last = min(each[0] for each in parts), max(each[-1] for each in parts) + 1
        start = max(0, cuts[first] // _CONTEXT_FRAMES - 1) * _CONTEXT_FRAMES
        block = frames[start : cuts[last] + _CONTEXT_FRAMES]
        # The context frames on each side form extra pieces, which are not pooled.
        block_cuts = np.union1d(cuts[first : last + 1] - start, [0, len(block)])
        renumbered = [each - first + int(cuts[first] > start) for each in parts]
        shares = np.array(
            [
                lengths[each].sum() / lengths[groups[row]].sum()
                for row, each in zip(rows, parts, strict=True)
            ]
        )
        for layer, found in extractor.prepare(block, block_cuts)(renumbered).items():
            if layer not in vectors:
                vectors[layer] = np.zeros((len(groups), found.shape[1]), np.float32)
            vectors[layer][list(rows)] += shares[:, None] * found
    return vectors


def _candidates(
    clusters: Mapping[SystemKey, Sequence[Cluster]], parts: Windows | LocalFrames, embed: Embed
) -> dict[SystemKey, Candidates]:
    # Back ends often find the same clusters, so each distinct one is embedded only once.
    distinct = {c.members.tobytes(): c.members for own in clusters.values() for c in own}
    rows = {members: row for row, members in enumerate(distinct)}
    pooled = embed(list(map(parts.pieces_of_cluster, distinct.values()))) if rows else {}
    return {
        key: Candidates(
            vectors=pooled[key.layer][[rows[each.members.tobytes()] for each in own]],
            shares=np.array([parts.share_of(each.members) for each in own]),
            formed=np.array([each.formed for each in own]),
            absorbed=np.array([each.absorbed for each in own]),
        )
        for key, own in clusters.items()
    }
