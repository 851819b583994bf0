"""Which augmented copies a back end gets."""

from collections import Counter
from itertools import product

import numpy as np
import pytest

from xvecflow.corpus.selection import CopyChoice, Selection
from xvecflow.extraction.stage import choose_copies
from xvecflow.features.store import Entry, Shard, write_shard

CLEAN = [Entry(f"u{n}", f"s{n % 2}", seconds=n) for n in range(12)]


def stored(path, entries):
    with write_shard(path, "source", 2, "byte") as writer:
        for entry in entries:
            writer.add(entry, np.zeros((3, 2), dtype=np.float32))
    return path


@pytest.fixture
def chosen(tmp_path):
    def choose(utterances=CLEAN, **choice):
        copies = [
            Entry(each.utterance, each.speaker, each.seconds, speed, corruption)
            for each, speed, corruption in product(utterances, [1, 0.9], ["", "noise", "reverb"])
            if corruption or speed != 1
        ]
        shard, clean = Shard(stored(tmp_path / "copies", copies)), stored(tmp_path / "clean", CLEAN)
        found = choose_copies(shard, CopyChoice(**choice), [clean])
        return {copies[entry]: speaker for entry, speaker in found.items()}

    return choose


def test_another_speed_is_another_speaker_and_comes_only_on_request(chosen):
    assert Counter(chosen().values()) == {"s0": 12, "s1": 12}
    expected = {"s0": 12, "s1": 12, "sp0.9-s0": 18, "sp0.9-s1": 18}
    assert Counter(chosen(other_speeds=True).values()) == expected


def test_a_bounded_draw_mixes_kinds_and_does_not_depend_on_sharding(chosen):
    drawn = chosen(per_utterance=1)
    assert [each.utterance for each in drawn] == [each.utterance for each in CLEAN]
    assert {each.corruption for each in drawn} == {"noise", "reverb"}
    assert chosen(CLEAN[:5], per_utterance=1) | chosen(CLEAN[5:], per_utterance=1) == drawn


def test_a_cut_dataset_is_judged_on_all_its_clean_utterances(chosen):
    within = Selection(source="source", exclude_speakers=("s1",), longest=3)
    assert {each.utterance for each in chosen(CLEAN[:9], within=within)} == {"u6", "u8"}
