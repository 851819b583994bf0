import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.config.egs import EgsSettings
from xvecflow.egs.sampler import Sampler, plan_archives
from xvecflow.errors import InputError

SPEAKERS = st.lists(st.lists(st.integers(1, 5000), min_size=1, max_size=5), min_size=1, max_size=9)


def draw(speakers, count, length, balance=1.0):
    frames = np.array([each for lengths in speakers for each in lengths])
    owners = np.repeat(np.arange(len(speakers)), [len(lengths) for lengths in speakers])
    sampler = Sampler(np.arange(len(frames)), frames, owners, balance)
    return sampler.draw(count, length, np.random.default_rng(0)), frames, owners


@given(SPEAKERS, st.integers(1, 500), st.integers(1, 100_000))
def test_any_speakers_and_length_give_valid_balanced_examples(speakers, count, length):
    examples, frames, owners = draw(speakers, count, length)
    utterance, start, lengths, speaker = examples.T
    assert lengths.tolist() == [length] * count
    assert (speaker == owners[utterance]).all()
    assert (start >= 0).all()
    fits = frames[utterance] >= length
    assert (np.where(fits, start + length, start + 1) <= frames[utterance]).all()
    drawn = np.bincount(speaker, minlength=len(speakers))
    assert np.abs(drawn - count / len(speakers)).max() < 2


@pytest.mark.parametrize(("balance", "share"), [(0, 0.9), (0.5, 0.75), (1, 0.5)])
def test_balance_sets_the_share_of_a_talkative_speaker(balance, share):
    examples, *_ = draw([[450, 450], [100]], 1000, 50, balance)
    assert np.mean(examples[:, 3] == 0) == pytest.approx(share, abs=0.002)


def test_examples_are_shuffled_and_cover_the_speech():
    examples, *_ = draw([[10_000], [10_000]], 400, 100)
    assert np.mean(np.diff(examples[:, 3]) != 0) == pytest.approx(0.5, abs=0.1)
    assert np.diff(np.sort(examples[examples[:, 3] == 0, 1])).max() <= 100


@given(st.integers(1, 10**7), st.integers(100, 10**6), st.integers(1, 400), st.integers(0, 400))
def test_archives_hold_the_passes_under_the_ceiling(frames, ceiling, shortest, spread):
    settings = EgsSettings(
        min_frames=shortest, max_frames=shortest + spread, examples_per_archive=ceiling, passes=0.5
    )
    layout = plan_archives(settings, frames)
    assert 1 <= layout.examples_per_archive <= ceiling
    assert (layout.lengths[0], layout.lengths[-1]) == (shortest, shortest + spread)
    assert len(set(layout.lengths)) == len(layout.lengths)
    held = layout.archives * layout.examples_per_archive * np.mean(layout.lengths)
    assert held >= 0.5 * frames - 1e-6


def test_archives_can_be_set_outright():
    layout = plan_archives(EgsSettings(archives=800, examples_per_archive=200_000), 1000)
    assert (layout.archives, layout.examples_per_archive) == (800, 200_000)
    assert plan_archives(EgsSettings(archives=1), 1000).lengths == (300,)


def test_millions_of_archives_are_refused():
    with pytest.raises(InputError, match=r"egs\.examples_per_archive: 1 would make"):
        plan_archives(EgsSettings(examples_per_archive=1), 10**9)
