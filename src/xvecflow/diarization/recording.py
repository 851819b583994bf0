"""Diarizing one recording from its features, with no workflow around it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.backend import Backend
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.diarization.count import SpeakerCount
from xvecflow.diarization.shards import Candidates, SystemKey
from xvecflow.diarization.speakers import Segment, find_turns
from xvecflow.diarization.tree import link, pair_scores
from xvecflow.diarization.windows import Spacing, Windows
from xvecflow.extraction.extractor import Extractor
from xvecflow.extraction.pieces import PieceExtractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.speech import SpeechTimes
from xvecflow.formats.rttm import Turn

Floats = NDArray[np.float32]


class Analysis(NamedTuple):
    windows: dict[str, Floats]
    """The windows' x-vectors, by layer."""
    candidates: dict[SystemKey, Candidates]


class Diarizer:
    def __init__(
        self, extractor: Extractor, features: FeatureSettings, settings: DiarizationSettings
    ) -> None:
        self._features = settings.front_end(features)
        self._settings, self._layer = settings, extractor.layers[0]
        self.spacing = Spacing.of(settings, features)
        self.pieces = PieceExtractor(extractor, self.spacing.length, settings.share_frames)

    def turns(
        self,
        samples: Floats,
        backend: Backend,
        speakers: int | None = None,
        threshold: float | None = None,
    ) -> list[Turn]:
        """Say who speaks when in mono samples at the features' rate, by the first layer.

        `speakers` and `threshold` are as for `find_turns`. Silence has no turns.
        """
        features = FrontEnd(self._features)(samples)
        if not len(features.values):
            return []
        vectors = self.analyse(features.values, {}).windows[self._layer]
        segment = Segment(vectors, SpeechTimes.of(features.speech, self._features), self.spacing)
        return find_turns([segment], backend, self._settings, SpeakerCount.of(speakers), threshold)

    def analyse(self, frames: Floats, backends: Mapping[SystemKey, Backend]) -> Analysis:
        """Embed the windows of some speech frames, and the candidates that each back end finds."""
        windows = Windows(len(frames), self.spacing)
        embed = self.pieces.prepare(frames, windows.cuts)
        vectors, most = embed(windows.pieces_of_windows()), self._settings.max_speakers
        clusters = {
            key: link(pair_scores(backend, vectors[key.layer])).candidates(most)
            for key, backend in backends.items()
        }
        # Systems often find the same clusters, and always the whole.
        distinct = {c.members.tobytes(): c.members for own in clusters.values() for c in own}
        rows = {members: row for row, members in enumerate(distinct)}
        pooled = embed(list(map(windows.pieces_of_cluster, distinct.values()))) if rows else {}
        candidates = {
            key: Candidates(
                vectors=pooled[key.layer][[rows[each.members.tobytes()] for each in own]],
                shares=np.array([windows.share_of(each.members) for each in own]),
                formed=np.array([each.formed for each in own]),
                absorbed=np.array([each.absorbed for each in own]),
            )
            for key, own in clusters.items()
        }
        return Analysis(vectors, candidates)
