"""One interface to a recording's embedded audio, whether that is windows or local speakers."""

from collections.abc import Sequence

from xvecflow.backend.backend import Backend
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.diarization.clustering.labels import SpeakerCount
from xvecflow.diarization.clustering.linkage import Tree
from xvecflow.diarization.local_speakers import LocalSpeakers
from xvecflow.diarization.overlap import find_overlapping_turns, link_parts
from xvecflow.diarization.turns import Segment, cluster, find_turns
from xvecflow.formats.rttm import Turn

Embedded = Segment | LocalSpeakers


def start_of(stretch: Embedded) -> float:
    return stretch.times.starts[0] if isinstance(stretch, Segment) else stretch.activity.start


def tree_of(stretches: Sequence[Embedded], backend: Backend) -> Tree:
    if local := [each for each in stretches if isinstance(each, LocalSpeakers)]:
        return link_parts(local, backend)
    return cluster([each for each in stretches if isinstance(each, Segment)], backend)


def turns_of(
    stretches: Sequence[Embedded],
    backend: Backend,
    settings: DiarizationSettings,
    count: SpeakerCount,
    threshold: float | None,
) -> list[Turn]:
    """Cluster the embedded segments or blocks of one recording, which are all of one kind."""
    if local := [each for each in stretches if isinstance(each, LocalSpeakers)]:
        return find_overlapping_turns(local, backend, settings, count, threshold)
    segments = [each for each in stretches if isinstance(each, Segment)]
    return find_turns(segments, backend, settings, count, threshold)
