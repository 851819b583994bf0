import pytest

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.datasets.split import split_speakers
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError


def speakers(count, sessions="ab", prefix="s"):
    return [
        Utterance(f"{prefix}{i}/{session}{n}", f"{prefix}{i}", session, AudioSource(""))
        for i in range(count)
        for n, session in enumerate(sessions)
    ]


def placed(utterances):
    return {u.speaker: part for part, chosen in split_speakers(utterances).items() for u in chosen}


@pytest.mark.parametrize(("count", "held_out"), [(6, 2), (20, 3), (30, 4), (100, 10), (3000, 100)])
def test_sizes_and_disjoint_speakers(count, held_out):
    utterances = speakers(count)
    parts = split_speakers(utterances)
    sizes = {part: len({u.speaker for u in chosen}) for part, chosen in parts.items()}
    assert sizes == {"train": count - 2 * held_out, "dev": held_out, "test": held_out}
    assert sorted(u.id for chosen in parts.values() for u in chosen) == sorted(
        u.id for u in utterances
    )


def test_speakers_who_give_good_targets_are_shared_out_first():
    utterances = speakers(2, "ab", "best") + speakers(4, "aa", "good") + speakers(12, "a", "lone")
    parts = placed(utterances)
    for part in ("dev", "test"):
        assert sorted(s[:4] for s in parts if parts[s] == part) == ["best", "good", "good"]


def test_order_and_new_files_move_nobody():
    assert placed(speakers(50)[::-1] + speakers(7, "cde")) == placed(speakers(50))


def test_a_new_speaker_moves_few_others():
    moves = []
    for count in range(40, 140):
        before, after = placed(speakers(count)), placed(speakers(count + 1))
        moves.append(sum(after[speaker] != part for speaker, part in before.items()))
    assert max(moves) <= 3
    assert sum(moves) < len(moves) / 2


def test_unlabelled_files_are_reported(caplog):
    assert "" not in placed([*speakers(6), Utterance("loose.wav", "", "", AudioSource(""))])
    assert "'loose.wav', have no speaker" in caplog.text


@pytest.mark.parametrize(
    ("utterances", "cause"),
    [
        ([Utterance("x", "", "", AudioSource(""))], "no speaker labels"),
        (speakers(5), "at least 6 speakers, and it has 5"),
        (speakers(9, "a"), "two or more utterances"),
    ],
)
def test_impossible(utterances, cause):
    with pytest.raises(InputError, match=cause):
        split_speakers(utterances)
