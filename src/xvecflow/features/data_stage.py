"""The jobs that need to know which audio is usable: summaries, checks and made trial lists."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from xvecflow.audio.mixing import NOT_KALDIS_CHANNEL, SIDES_MIXED
from xvecflow.corpus.datasets.exclusions import EXCLUDED
from xvecflow.corpus.datasets.stage import SKIPPED_COLUMNS
from xvecflow.corpus.datasets.summary import (
    AudioWarning,
    DatasetSummary,
    read_summary,
    write_summary,
)
from xvecflow.corpus.recordings import read_recordings
from xvecflow.corpus.selection import Selection, selected_rows
from xvecflow.corpus.trials.ids import DatasetIds
from xvecflow.corpus.trials.lists import TrialList
from xvecflow.corpus.trials.maker import MadeTrials, make_conversation_trials, make_trials
from xvecflow.corpus.trials.resolved import resolve
from xvecflow.corpus.utterances import COLUMNS, Utterance, read_utterances, to_row
from xvecflow.errors import InputError
from xvecflow.features.store import Shard
from xvecflow.formats.atomic import write_text
from xvecflow.formats.keys import encode_key
from xvecflow.formats.tsv import read_tsv, write_tsv

logger = logging.getLogger(__name__)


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
    for mixed in warned.keys() & {SIDES_MIXED, NOT_KALDIS_CHANNEL}:
        warned[mixed].difference_update(each.id for each in kept if each.audio.mix_is_wanted)
    warnings = {warning: sorted(names) for warning, names in warned.items() if names}
    return Usable(sorted(kept, key=lambda each: each.id), seconds, skipped, warnings)


def summarise_data(
    tables: list[Path],
    left_out: list[Path],
    shards: list[Path],
    utterances: Path,
    skipped: Path,
    summary: Path,
    name: str,
    dataset: Selection,
    synthetic: bool = False,
) -> None:
    """Write which of a dataset's utterances are used, and why the others are not."""
    usable = find_usable(dataset, tables, shards)
    _refuse_repeated_ids(name, tables)
    unlisted = [tuple(row.values()) for path in left_out for row in read_tsv(path)]
    skips = sorted([*usable.skipped, *unlisted])
    listed = len(unlisted) + sum(1 for table in tables for _ in read_tsv(table))
    excluded = sum(reason == EXCLUDED for *_, reason in unlisted)
    rows = ((*to_row(each), f"{usable.seconds[each.id]:.3f}") for each in usable.utterances)
    write_tsv(utterances, (*COLUMNS, "seconds"), rows)
    write_tsv(skipped, SKIPPED_COLUMNS, skips)
    figures = DatasetSummary(
        name=name,
        synthetic=synthetic,
        utterances=len(usable.utterances),
        speakers=len({each.speaker for each in usable.utterances} - {""}),
        hours=sum(usable.seconds[each.id] for each in usable.utterances) / 3600,
        skipped=len(skips),
        skipped_share=(len(skips) - excluded) / (listed - excluded),
        reasons=dict(Counter(reason.partition(":")[0] for *_, reason in skips).most_common()),
        warnings=[
            AudioWarning(message=message, utterances=len(ids), example=ids[0])
            for message, ids in usable.warnings.items()
        ],
    )
    write_summary(summary, figures)
    if skips:
        logger.warning("%s: %s; see %s", name, figures.skipped_in_words(), skipped)
    for each in figures.warnings:
        logger.warning(
            "%s: %d utterances, such as %s: %s", name, each.utterances, each.example, each.message
        )


def _refuse_repeated_ids(name: str, tables: list[Path]) -> None:
    if len(tables) > 1:
        ids = Counter(row["utterance"] for table in tables for row in read_tsv(table))
        repeated, count = ids.most_common(1)[0]
        if count > 1:
            raise InputError(
                f"datasets.{name}: the id '{repeated}' is in more than one of the datasets that it "
                "joins. Give them distinct ids, or list them side by side under a model's 'data'."
            )


def check_data(summaries: list[Path], output: Path, max_skipped: float) -> None:
    """Stop the run if too much of any dataset was skipped."""
    for path in summaries:
        data = read_summary(path)
        if data.skipped_share > max_skipped or not data.utterances:
            fix = f"raise max_skipped from {max_skipped:g}" if data.utterances else "its path"
            raise InputError(
                f"{path.with_name('skipped.tsv')}: {data.skipped_share:.0%} of the dataset "
                f"'{data.name}' is unusable: {data.skipped_in_words()}. Mend that audio, or {fix}."
            )
    write_text(output, "")


def make_trial_list(
    tables: list[Path],
    shards: list[Path],
    output: Path,
    text: Path,
    name: str,
    dataset: Selection,
    unbalanced: bool = False,
) -> None:
    """Make a list from the usable utterances of the dataset called `name`."""
    utterances = find_usable(dataset, tables, shards).utterances
    roster = DatasetIds(name, {each.id: each.speaker for each in utterances})
    made = make_trials(utterances, name, balanced=not unbalanced)
    _write_list(made, roster, roster, output, text)


def make_conversation_list(
    tables: list[Path],
    shards: list[Path],
    recordings: Path,
    output: Path,
    text: Path,
    name: str,
    enroll: Selection,
    unbalanced: bool = False,
) -> None:
    """Make a list of labelled utterances against the conversations called `name`."""
    utterances, talks = find_usable(enroll, tables, shards).utterances, {}
    for each in read_recordings(recordings):
        if len(each.utterances) > 1:
            raise InputError(
                f"datasets.{name}: no list can be made, since '{each.name}' is in segments. "
                "Add 'list: FILE'."
            )
        if each.reference is not None:
            talks[each.utterances[0]] = each.reference_speakers
    enrolled = DatasetIds("", {each.id: each.speaker for each in utterances})
    made = make_conversation_trials(utterances, talks, name, balanced=not unbalanced)
    _write_list(made, enrolled, DatasetIds(name, dict.fromkeys(talks, "")), output, text)


def _write_list(
    made: MadeTrials, enroll: DatasetIds, test: DatasetIds, output: Path, text: Path
) -> None:
    for note in made.notes:
        logger.warning("%s", note)
    lines = zip(made.labels, map(encode_key, made.enroll), map(encode_key, made.test), strict=True)
    write_text(text, "".join(f"{label:d} {enroll} {test}\n" for label, enroll, test in lines))
    trials = TrialList(text, made.enroll, made.test, made.labels, [*range(1, len(made.test) + 1)])
    resolve(trials, enroll, test).save(output)
