"""A t-SNE map of a sample of x-vectors, marked by speaker."""

import hashlib
import heapq
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from xvecflow.backend.xvector_set import Xvectors, XvectorSet
from xvecflow.formats.quantities import counted
from xvecflow.report.charts.drawing import COLOURS, GREY, MARKERS, Chart, Pen, canvas, data_url

MOST_SPEAKERS = 14
MOST_POINTS = 210
FEWEST_POINTS = 4

_PERPLEXITY = 15
# Speakers with more utterances are preferred, up to this many.
_ENOUGH_UTTERANCES = 5


def embedding_chart(xvectors: XvectorSet, model: str, dataset: str) -> Chart | None:
    """Return None if there are too few different x-vectors to arrange."""
    sample = draw_sample(xvectors)
    if len(np.unique(sample.vectors, axis=0)) < FEWEST_POINTS:
        return None
    points, key = arrange(sample.vectors), []
    with canvas(height=3.3) as axes:
        for number, speaker in enumerate(sorted(set(sample.speakers))):
            colour = COLOURS[number % len(COLOURS)] if speaker else GREY
            pen = Pen(colour, marker=MARKERS[number % len(MARKERS)])
            own = points[[each == speaker for each in sample.speakers]]
            axes.plot(*own.T, ms=5.5, markeredgecolor="white", mew=0.4, **pen.options())
            key.append((speaker or "no speaker label", pen))
        axes.set_position((0.01, 0.01, 0.98, 0.98))
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#dde0e4")
        image = data_url(axes)
    speakers = len(set(sample.speakers) - {""})
    title = counted(len(points), "utterance")
    title += f" of {counted(speakers, 'speaker')}" if speakers else ""
    description = f"Map of the x-vectors that {model} gives for {title} in {dataset}."
    return Chart(f"{dataset}: {title}", image, description, key)


def draw_sample(xvectors: XvectorSet) -> Xvectors:
    """Choose by name, so that every model shows the same utterances, however they are sharded."""
    spoken = defaultdict(list)
    for part in xvectors.by_shard():
        for utterance, speaker in zip(part.utterances, part.speakers, strict=True):
            spoken[speaker].append(utterance)
    speakers = heapq.nsmallest(
        MOST_SPEAKERS,
        spoken,
        key=lambda each: (-min(len(spoken[each]), _ENOUGH_UTTERANCES), _name_hash(each)),
    )
    wanted = {
        utterance
        for speaker in speakers
        for utterance in heapq.nsmallest(
            MOST_POINTS // len(speakers), spoken[speaker], key=_name_hash
        )
    }
    found = {
        utterance: (speaker, vector.copy(), seconds)
        for part in xvectors.by_shard()
        for utterance, speaker, vector, seconds in zip(*part, strict=True)
        if utterance in wanted
    }
    names = sorted(found)
    vectors = np.array([found[name][1] for name in names], dtype=np.float32)
    lengths = np.array([found[name][2] for name in names])
    return Xvectors(names, [found[name][0] for name in names], vectors, lengths)


def _name_hash(name: str) -> bytes:
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).digest()


def arrange(vectors: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return t-SNE coordinates for the vectors, based on their cosine distances."""
    from sklearn.manifold import TSNE

    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    unit = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-30)
    # Unlike Barnes-Hut, the exact method gives the same map with any number of threads.
    tsne = TSNE(
        perplexity=min(_PERPLEXITY, (len(unit) - 1) / 3),
        method="exact",
        init="pca" if unit.shape[1] > 1 else "random",
        max_iter=500,
        random_state=0,
    )
    return np.asarray(tsne.fit_transform(unit), dtype=np.float64)
