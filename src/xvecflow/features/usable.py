"""What is known of a dataset only once its audio has been decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from xvecflow.audio.mixing import SIDES_MIXED
from xvecflow.corpus.selection import Selection, selected_rows
from xvecflow.corpus.utterances import Utterance, read_utterances
from xvecflow.features.store import Shard


@dataclass(frozen=True)
class Usable:
    utterances: list[Utterance]
    """In order of id."""
    seconds: dict[str, float]
    skipped: list[tuple[str, str, str]]
    """Id, path and reason."""
    warnings: dict[str, list[str]]


def find_usable(dataset: Selection, tables: Sequence[Path], shard_files: Sequence[Path]) -> Usable:
    """`tables` follow `dataset.sources()`. Audio that any front end skipped counts as skipped."""
    shards = [Shard(path) for path in shard_files]
    stores = {shard.source: shard.path.parent for shard in shards}
    one_each = [shard for shard in shards if shard.path.parent == stores[shard.source]]
    chosen = {
        (shard.source, name)
        for shard, mask in zip(one_each, selected_rows(dataset, one_each), strict=True)
        for name in compress(shard.utterances, mask)
    }
    reasons = {(s.source, name): why for s in shards for name, why in s.skipped.items()}
    kept, skipped = [], []
    for source, table in zip(dataset.sources(), tables, strict=True):
        for utterance in read_utterances(table):
            if (source, utterance.id) in reasons:
                reason = reasons[source, utterance.id]
                skipped.append((utterance.id, utterance.audio.location, reason))
            elif (source, utterance.id) in chosen:
                kept.append(utterance)
    ids = {utterance.id for utterance in kept}
    seconds: dict[str, float] = {}
    warned: dict[str, set[str]] = {}
    for shard in shards:
        seconds.update(zip(shard.utterances, shard.seconds.tolist(), strict=True))
        for warning, names in shard.warnings.items():
            warned.setdefault(warning, set()).update(ids.intersection(names))
    # Features are shared with runs that did not ask for the mix, and so hold their warning.
    warned.get(SIDES_MIXED, set()).difference_update(u.id for u in kept if u.audio.mix_is_wanted)
    warnings = {warning: sorted(names) for warning, names in warned.items() if names}
    return Usable(sorted(kept, key=lambda each: each.id), seconds, skipped, warnings)
