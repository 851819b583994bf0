"""Naming clusters as speakers, and writing them as a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.analysis.voices.search import sums_of_products
from xvecflow.arrays import Float32s, Indexes
from xvecflow.corpus.utterances import COLUMNS, Utterance, to_row
from xvecflow.formats.tsv import gc_paused, write_tsv


class LabelledUtterance(NamedTuple):
    utterance: Utterance
    """As it was listed, with any label that it had."""
    speaker: str
    similarity: float | None
    """To the rest of its cluster. None if it is alone."""


@gc_paused()
def label_utterances(
    utterances: Sequence[Utterance], units: Float32s, labels: Indexes
) -> list[LabelledUtterance]:
    """Return the utterances cluster by cluster. The largest cluster is `speaker1`, with as many
    leading zeros as make the names sort."""
    ranks = np.argsort(-np.bincount(labels), kind="stable").argsort()
    names = [f"speaker{rank + 1:0{len(str(len(ranks)))}}" for rank in ranks.tolist()]
    totals, counts = (x.tolist() for x in sums_of_products(units, labels, np.arange(len(labels))))
    order = ranks[labels].argsort(kind="stable")
    return [
        LabelledUtterance(
            utterances[row],
            names[label],
            round(totals[row] / counts[row], 3) if counts[row] else None,
        )
        for row, label in zip(order.tolist(), labels[order].tolist(), strict=True)
    ]


def write_labelled(path: Path, labelled: Sequence[LabelledUtterance]) -> None:
    rows = (
        (*to_row(Utterance(each.id, speaker, each.session, each.audio)), similarity)
        for each, speaker, similarity in labelled
    )
    write_tsv(path, (*COLUMNS, "similarity"), rows)
