"""The job that extracts the x-vectors of one shard of features."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xvecflow.config.model_card import read_card
from xvecflow.config.training import Device, Precision
from xvecflow.corpus.selection import CopyChoice, Selection, selected_rows
from xvecflow.errors import InputError
from xvecflow.extraction.choice import on_runtime, on_torch
from xvecflow.extraction.runtime_extractor import RuntimeExtractor, is_surely_cpu
from xvecflow.features.store import Shard, speaker_at_speed
from xvecflow.formats.digests import digest
from xvecflow.formats.text import read_utf8
from xvecflow.formats.xvectors import write_xvector_shard
from xvecflow.models.extract_config import parse_extract_config
from xvecflow.models.folder import read_spec, read_weights

if TYPE_CHECKING:
    from xvecflow.extraction.extractor import Extractor

logger = logging.getLogger(__name__)


def extract_xvectors(
    weights: Path,
    features: Path,
    extract_configs: list[Path],
    output: Path,
    layers: list[str],
    device: Device = "auto",
    copies: CopyChoice | None = None,
    clean: Sequence[Path] = (),
    precision: Precision = "float32",
) -> None:
    """Extract, in one forward pass, the node of each extract.config; `layers` names them.

    From a shard of augmented copies, only `copies` are taken. `clean` is as for `choose_copies`.
    """
    shard = Shard(features)
    speakers = choose_copies(shard, copies, clean) if copies else dict(enumerate(shard.speakers))
    entries, utterances = list(speakers), shard.utterances
    nodes = [parse_extract_config(read_utf8(path), str(path)) for path in extract_configs]
    with _extractor(weights.parent, nodes, device, precision) as (extractor, opened):
        started = time.perf_counter()
        found = list(extractor.extract(map(shard.values, entries)))
    rate = shard.frames[entries].sum() / (time.perf_counter() - started)
    logger.info("%d utterances on %s, %.0f frames a second", len(entries), opened, rate)
    vectors = {
        layer: np.array([each[node] for each in found], dtype=np.float32)
        for layer, node in zip(layers, nodes, strict=True)
    }
    if not all(np.isfinite(each).all() for each in vectors.values()):
        raise InputError(f"{weights}: gives x-vectors that are not finite. Lower train.lr.")
    names = [utterances[entry] for entry in entries], list(speakers.values())
    write_xvector_shard(output, shard.source, *names, shard.seconds[entries], vectors)


@contextmanager
def _extractor(
    model: Path, nodes: Sequence[str], device: Device, precision: Precision
) -> Iterator[tuple["Extractor | RuntimeExtractor", str]]:
    """Yield the fastest extractor, and what it runs on. Torch is imported only if it is needed."""
    chunks, device = read_card(model).chunk_sizes, "cpu" if precision == "int8" else device
    if is_surely_cpu(device):
        weights = partial(read_weights, model)
        if fast := on_runtime(str(model), read_spec(model), weights, nodes, chunks, precision):
            yield fast, "cpu, with onnxruntime"
            return
    from xvecflow.hardware.device import open_device
    from xvecflow.models.weights import load_network

    with open_device(device) as opened:
        network = load_network(model, trust_code=True)
        yield on_torch(network, nodes, chunks, precision, opened), str(opened)


def choose_copies(shard: Shard, choice: CopyChoice, clean: Sequence[Path]) -> dict[int, str]:
    """Choose the augmented copies that a back end is trained on: each entry with its speaker.

    `clean` names the clean shards of `choice.within`, which decide what is in it.
    """
    utterances, speakers, corruptions = shard.utterances, shard.speakers, shard.corruptions
    wanted = _selected(choice.within, clean, shard.source) if choice.within else set(utterances)
    groups: dict[tuple[str, float], list[int]] = defaultdict(list)
    for entry, (utterance, speed) in enumerate(zip(utterances, shard.speeds.tolist(), strict=True)):
        if utterance in wanted and (speed == 1 or choice.other_speeds):
            groups[utterance, speed].append(entry)
    chosen = {}
    for (utterance, speed), entries in groups.items():
        if choice.per_utterance:
            # Ordered by a hash of the names, so that the choice does not depend on the shards.
            entries.sort(key=lambda entry: digest(utterance, speed, corruptions[entry]))
        for entry in entries[: choice.per_utterance]:
            chosen[entry] = speaker_at_speed(speakers[entry], speed)
    return dict(sorted(chosen.items()))


def _selected(selection: Selection, clean: Sequence[Path], source: str) -> set[str]:
    shards = [Shard(path) for path in clean]
    return {
        utterance
        for shard, mask in zip(shards, selected_rows(selection, shards), strict=True)
        if shard.source == source
        for utterance in compress(shard.utterances, mask)
    }
