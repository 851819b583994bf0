"""The job that draws all the archives of one training set."""

import logging
from pathlib import Path

import numpy as np

from xvecflow.config.egs import EgsSettings
from xvecflow.corpus.selection import Selection, selected_rows
from xvecflow.egs.folder import (
    HELD_OUT,
    TRAIN_SUBSET,
    EgsFolder,
    EgsSummary,
    archive_name,
    describe_egs,
)
from xvecflow.egs.pool import Pool, build_pool
from xvecflow.egs.sampler import NO_SPEAKER, Sampler, plan_archives
from xvecflow.features.store import Shard
from xvecflow.formats.atomic import atomic_path

logger = logging.getLogger(__name__)

_DIAGNOSTIC_EXAMPLES = 512


def make_egs(
    clean: list[Path],
    augmented: list[Path],
    output: Path,
    data: Selection,
    egs: EgsSettings,
    unlabelled: bool = False,
) -> None:
    """Write shuffled archives that index the feature shards, clean ones first."""
    shards = [Shard(path) for path in clean + augmented]
    pool = build_pool(shards, selected_rows(data, shards[: len(clean)]), egs, unlabelled)
    frames = int(pool.frames.sum())
    layout = plan_archives(egs, frames)
    sampler = Sampler(
        np.flatnonzero(~pool.held_out), pool.frames, pool.speaker, egs.speaker_balance
    )
    per_speaker = np.zeros(len(pool.speaker_names), dtype=np.int64)
    with atomic_path(output) as scratch:
        folder = EgsFolder(scratch)
        folder.write_locations(pool.shard, pool.entry)
        for number in range(layout.archives):
            length = layout.lengths[number % len(layout.lengths)]
            random = np.random.default_rng([egs.seed, 0, number])
            examples = sampler.draw(layout.examples_per_archive, length, random)
            folder.write_examples(archive_name(number), examples)
            speakers = examples[examples[:, 3] != NO_SPEAKER, 3]
            per_speaker += np.bincount(speakers, minlength=len(per_speaker))
        _write_diagnostics(folder, pool, sampler, egs)
        summary = EgsSummary(
            archives=layout.archives,
            examples_per_archive=layout.examples_per_archive,
            lengths=list(layout.lengths),
            archive_bytes=folder.file(archive_name(0)).stat().st_size * layout.archives,
            frames_per_epoch=frames,
            utterances=len(pool.frames),
            heldout_utterances=int(pool.held_out.sum()),
            left_out=pool.left_out,
            speakers=pool.speaker_names,
            examples_per_speaker=per_speaker.tolist(),
            shard_entries=[len(shard) for shard in shards],
        )
        folder.write_summary(summary)
    if unseen := np.count_nonzero(per_speaker == 0):
        logger.warning("%d speakers have no example. Raise egs.archives or egs.passes.", unseen)
    logger.info("%s", describe_egs(summary))


def _write_diagnostics(folder: EgsFolder, pool: Pool, train: Sampler, egs: EgsSettings) -> None:
    random = np.random.default_rng([egs.seed, 1])
    length = (egs.min_frames + egs.max_frames) // 2
    held = np.flatnonzero(pool.held_out)
    count = min(_DIAGNOSTIC_EXAMPLES, 4 * (len(held) or len(pool.frames)))
    if len(held):
        examples = Sampler(held, pool.frames, pool.speaker, 1).draw(count, length, random)
    else:
        logger.warning("No utterance is held out, so the history has no held-out loss.")
        examples = np.empty((0, 4), dtype=np.int32)
    folder.write_examples(HELD_OUT, examples)
    folder.write_examples(TRAIN_SUBSET, train.draw(count, length, random))
