import gc
import os
import resource
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from stored import egs_of, store, utterances_of

from xvecflow.egs.batches import Batches, BatchSizes
from xvecflow.egs.folder import HELD_OUT, EgsFolder, archive_name
from xvecflow.egs.pack_stage import pack_egs
from xvecflow.egs.scratch import copied_to_scratch
from xvecflow.errors import InputError
from xvecflow.features.store import Shard

SPEAKERS = {**{f"s{n}": [60 + 7 * n] * 10 for n in range(6)}, "brief": [3]}
CHUNKS = {"min_frames": 20, "max_frames": 40, "examples_per_archive": 50}


def test_batches_are_slices_of_the_stored_bytes(tmp_path):
    utterances = utterances_of(SPEAKERS)
    shards = store(tmp_path, utterances, shards=2)
    batches = Batches(egs_of(tmp_path / "egs", shards, **CHUNKS), shards, 16)
    in_order = [
        utterances[shard::2][entry]
        for shard, entry in zip(*batches.folder.locations(), strict=True)
    ]
    for step in range(10):
        batch = batches.at_step(step)
        features = batch.scales[:, :1] + batch.levels * batch.scales[:, 1:]
        for row, (utterance, start, length, speaker) in enumerate(batches.examples_at(step)):
            entry, values = in_order[utterance]
            expected = np.tile(values, (20, 1))[start : start + length]
            np.testing.assert_allclose(features[row], expected, atol=0.02)
            assert batches.summary.speakers[speaker] == entry.speaker
            assert batch.speakers[row] == speaker


@pytest.mark.parametrize("size", [7, 120])
def test_every_example_is_used_once_before_any_twice(tmp_path, size):
    shards = store(tmp_path, utterances_of(SPEAKERS))
    egs = egs_of(tmp_path / "egs", shards, archives=4, lengths=2, **CHUNKS)
    batches = Batches(egs, shards, size)
    for stream in (0, 1):
        written = np.concatenate(
            [EgsFolder(egs).examples(archive_name(n)) for n in (stream, stream + 2)]
        )
        read = np.concatenate([batches.examples_at(step) for step in range(stream, 60, 2)])
        assert read[:200].tolist() == np.tile(written, (2, 1)).tolist()


def test_reading_every_archive_keeps_few_in_memory(tmp_path):
    shards = store(tmp_path, utterances_of(SPEAKERS))
    egs = egs_of(tmp_path / "egs", shards, archives=40, lengths=1, examples_per_archive=5000)
    batches = Batches(egs, shards, 5000)
    tracemalloc.start()
    try:
        assert sum(len(batches.examples_at(step)) for step in range(40)) == 40 * 5000
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 5000 * 16


def test_the_kernel_is_told_not_to_read_ahead_of_a_chunk(tmp_path):
    shards = store(tmp_path, utterances_of(SPEAKERS))
    batches = Batches(egs_of(tmp_path / "egs", shards, **CHUNKS), shards, 16)
    batches.at_step(0)
    mapping = Path("/proc/self/smaps").read_text().partition(str(shards[0]))[2]
    assert "rr" in mapping.partition("VmFlags:")[2].splitlines()[0].split()


def test_a_cached_store_is_read_without_requests_to_the_disk(tmp_path, monkeypatch):
    shards = store(tmp_path, utterances_of(SPEAKERS))
    batches = Batches(egs_of(tmp_path / "egs", shards, **CHUNKS), shards, 16)
    monkeypatch.setattr("xvecflow.egs.batches._major_faults", lambda: 0)
    monkeypatch.setattr(Shard, "start_reading", lambda *_: pytest.fail("the disk was asked"))
    batches.at_step(0)


@pytest.mark.parametrize("size", [5, 100, 1300])
def test_an_evicted_store_gives_the_same_batches_without_waiting_for_each_page(tmp_path, size):
    # Long enough for a chunk to lie far from its scale, and short enough to be repeated.
    shards = store(tmp_path, utterances_of({f"s{n}": [6000, 700] * 20 for n in range(6)}), shards=2)
    egs = egs_of(tmp_path / "egs", shards, min_frames=900, max_frames=900)
    steps = range(1 + 300 // size)
    cached = list(map(Batches(egs, shards, size).at_step, steps))
    gc.collect()
    batches = Batches(egs, shards, size)
    for path in shards:
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt
    evicted = list(map(batches.at_step, steps))
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_majflt - before
    np.testing.assert_equal(evicted, cached)
    # Only the first few chunks wait. Without requests, several hundred pages do.
    assert faults < 100


def test_sharding_changes_no_batch(tmp_path):
    seen = []
    for count in (1, 3):
        shards = store(tmp_path, utterances_of(SPEAKERS), count)
        batches = Batches(egs_of(tmp_path / f"egs{count}", shards, **CHUNKS), shards, 16)
        seen.append([batches.at_step(step).levels.tobytes() for step in range(8)])
    assert seen[0] == seen[1]


def test_no_copy_of_a_held_out_utterance_is_trained_on(tmp_path):
    utterances = utterances_of(SPEAKERS)
    copies = [
        (replace(entry, speed=speed, corruption="noise"), values)
        for entry, values in utterances
        for speed in (1.0, 1.1)
    ]
    shards = store(tmp_path, utterances) + store(tmp_path, copies, name="copies")
    folder = EgsFolder(egs_of(tmp_path / "egs", shards[:1], shards[1:], passes=20, **CHUNKS))
    ids = [Shard(path).utterances for path in shards]
    names = [ids[shard][entry] for shard, entry in zip(*folder.locations(), strict=True)]
    summary = folder.summary()
    archives = [folder.examples(archive_name(n)) for n in range(summary.archives)]
    trained = {names[row] for examples in archives for row in examples[:, 0]}
    held = {names[row] for row in folder.examples(HELD_OUT)[:, 0]}
    assert (len(held), len(trained), held & trained) == (3, 58, set())
    assert len(summary.speakers) == 14
    assert "sp1.1-brief" in summary.speakers
    assert summary.frames_per_epoch == 3 * sum(map(sum, SPEAKERS.values()))


def test_filters_are_counted_and_named(tmp_path, caplog):
    shards = store(tmp_path, utterances_of(SPEAKERS))
    summary = EgsFolder(egs_of(tmp_path / "egs", shards, min_utterance_frames=61)).summary()
    assert summary.left_out == {"min_utterance_frames": 11}
    assert "egs.min_utterance_frames leaves out 11" in caplog.text
    with pytest.raises(InputError, match=r"Lower egs\.min_speaker_utterances"):
        egs_of(tmp_path / "none", shards, min_speaker_utterances=11)


def test_a_truncated_archive_is_found_before_training(tmp_path):
    shards = store(tmp_path, utterances_of(SPEAKERS))
    egs = egs_of(tmp_path / "egs", shards, **CHUNKS)
    last = sorted(egs.glob("archive-*"))[-1]
    last.write_bytes(last.read_bytes()[:-16])
    with pytest.raises(InputError, match=f"{last.name}: .*truncated.* Delete the folder"):
        Batches(egs, shards, 8)


def test_speakers_with_no_example_are_a_warning(tmp_path, caplog):
    egs_of(
        tmp_path / "egs",
        store(tmp_path, utterances_of(SPEAKERS)),
        archives=1,
        examples_per_archive=4,
    )
    assert "3 speakers have no example" in caplog.text


@pytest.mark.parametrize("jobs", [1, 3, 9])
def test_packed_archives_and_scratch_give_the_batches_of_the_index(tmp_path, monkeypatch, jobs):
    shards = store(tmp_path, utterances_of(SPEAKERS, dim=23), shards=2)
    egs = egs_of(tmp_path / "egs", shards, archives=7, **CHUNKS)
    packed = [tmp_path / f"packed{job}" for job in range(jobs)]
    for job, folder in enumerate(packed, 1):
        pack_egs(egs, shards, folder, job, jobs)
    (tmp_path / "node").mkdir()
    monkeypatch.setenv("NODE", str(tmp_path / "node"))
    with copied_to_scratch(shards, "$NODE") as copies:
        assert all(tmp_path / "node" in copy.parents for copy in copies)
        index = Batches(egs, shards, 16)
        for other in (Batches(egs, shards, 16, packed), Batches(egs, copies, 16)):
            for step in range(60):
                for ours, theirs in zip(other.at_step(step), index.at_step(step), strict=True):
                    np.testing.assert_array_equal(ours, theirs, strict=True)
            np.testing.assert_array_equal(
                other.at_step(15, range(1, 9)).levels, index.at_step(15).levels[1:9]
            )
    assert list((tmp_path / "node").iterdir()) == []
    os.truncate(packed[0] / archive_name(0), 1000)
    with pytest.raises(InputError, match=r"archive-000001: .*truncated"):
        Batches(egs, shards, 16, packed)


def test_scratch_of_a_killed_job_is_reclaimed_but_not_that_of_a_live_one(tmp_path):
    shards = store(tmp_path, utterances_of(SPEAKERS))
    abandoned = tmp_path / "node" / "xvecflow-features-old"
    abandoned.mkdir(parents=True)
    for name in ("lock", "0.feats"):
        (abandoned / name).touch()
    with (
        copied_to_scratch(shards, str(tmp_path / "node")) as (live,),
        copied_to_scratch(shards, str(tmp_path / "node")),
    ):
        assert live.exists()
        assert not abandoned.exists()
    with (
        pytest.raises(InputError, match=r"train\.scratch: '\$UNSET' is not a folder"),
        copied_to_scratch(shards, "$UNSET"),
    ):
        pass


def test_mapped_shards_hold_no_file_open(tmp_path):
    shards = store(tmp_path, utterances_of(SPEAKERS), shards=60)
    egs = egs_of(tmp_path / "egs", shards, **CHUNKS)
    before = psutil.Process().num_fds()
    batches = Batches(egs, shards, 200)
    batches.at_step(0)
    assert psutil.Process().num_fds() <= before


def test_a_growing_batch_reads_each_length_on_with_no_gap(tmp_path):
    shards = store(tmp_path, utterances_of({f"s{n}": [60] * 4 for n in range(4)}))
    sizes = {"archives": 3, "examples_per_archive": 23, "lengths": 3}
    egs = egs_of(tmp_path / "egs", shards, min_frames=20, max_frames=40, **sizes)
    pack_egs(egs, shards, tmp_path / "packed", 1, 1)
    single = Batches(egs, shards, 1)
    for packed in ([], [tmp_path / "packed"]):
        growing = Batches(egs, shards, BatchSizes(2, ((4, 4), (9, 7))), packed)
        batches = [growing.at_step(step).levels for step in range(20)]
        assert list(map(len, batches)) == [2] * 4 + [4] * 5 + [7] * 11
        for length in range(3):
            read = np.concatenate(batches[length::3])
            expected = [single.at_step(length + 3 * n).levels[0] for n in range(len(read))]
            np.testing.assert_array_equal(read, expected)
