from pathlib import Path

import pytest

from xvecflow.corpus.trials.ids import IdResolver
from xvecflow.errors import InputError

IDS = [
    "id1/v1/00001.m4a",
    "id2/v2/00001.m4a",
    "id2/v2/take 2.WAV",
    "José/x.flac",
    "Ren\udce9/y.wav",
    "twice.wav",
    "twice.flac",
    "a%20b",
    "a b",
    "0120",
    "v1.2",
]


def resolve(written, ids=IDS):
    return ids[IdResolver(ids, "dev").resolve(written, Path("list.txt"), 7)]


@pytest.mark.parametrize("name", IDS, ids=ascii)
def test_an_exact_id_wins(name):
    assert resolve(name) == name


@pytest.mark.parametrize(
    ("written", "position"),
    [
        ("id1/v1/00001.wav", 0),
        ("id2/v2/00001", 1),
        (".\\id2\\v2\\00001.m4a", 1),
        ("id2/v2/take%202.wav", 2),
        ("take 2", 2),
        ("Jose\u0301/x.flac", 3),
        ("x.flac", 3),
        ("René/y.wav", 4),
        ("./twice.flac", 6),
        ("a%2520b", 7),
        ("0120.wav", 9),
    ],
)
def test_other_spellings(written, position):
    assert resolve(written) == IDS[position]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("00001.wav", "fits 2 utterances of the dataset 'dev': 'id1/v1/00001.m4a', 'id2/"),
        ("twice.mp3", "fits 2 .*'twice.wav', 'twice.flac'"),
        ("Jos/x.flac", "is not in the dataset 'dev'. Did you mean 'José/x.flac'"),
        ("/data/dev/id2/v2/00001.wav", "Did you mean 'id2/v2/00001.m4a'"),
        ("TWICE.WAV", "Did you mean 'twice.wav'"),
        ("120", "Did you mean '0120'"),
        ("v1", "is not in the dataset"),
        ("zzz", "Its ids look like 'id1/v1/00001.m4a'"),
    ],
)
def test_refusals(written, message):
    with pytest.raises(InputError, match=f"list.txt, line 7: .*{message}"):
        resolve(written)


def test_a_slip_anywhere_in_an_id_finds_it_among_many():
    ids = [f"id{i // 100:03d}/{i * 2654435761 % 16**8:08x}/{i % 7}.wav" for i in range(5000)]
    meant = ids[2345]
    for place in (0, 4, 6, 13, len(meant) - 1):
        with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
            resolve(meant[:place] + "z" + meant[place:], ids)
