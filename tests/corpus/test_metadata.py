"""Tables of speakers, and the extra columns of each kind of dataset."""

import json

import pytest

from xvecflow.corpus.datasets.extra_columns import read_extra_columns
from xvecflow.corpus.datasets.listing import SourceSettings, list_source
from xvecflow.corpus.metadata import read_metadata
from xvecflow.errors import InputError

EXPECTED = {"sex": {"0120": "F", "Zoë": "M"}, "language": {"0120": "NA"}}


def read(folder, *texts, name="people", encoding="utf-8"):
    paths = [folder / f"{name}{'2' * number}" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, encoding, newline="")
    return read_metadata(paths)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("speaker\tsex\tlanguage\n0120\tF\tNA\nZoë\tM\t\n", "utf-8"),
        ("Speakers\r\n\r\nsex;Speaker ID;language;\r\nF;0120;NA;\r\nM;Zoë;;\r\n;;;\r\n", "utf-16"),
        (',spk,sex,language\n0,"0120", F ,NA\n1,Zoe\u0308,M,\n2,0120,f,\n', "utf-8-sig"),
        ("VoxCeleb1 ID\tsex\tlanguage\n0120 \tF \tNA\nZoë \tM \t\n", "cp1252"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding=encoding) == EXPECTED


def test_tables_are_joined_by_their_headings(tmp_path):
    assert read(tmp_path, "speaker,sex,language\n0120,F,NA\n", "id Sex\nZoë M\n") == EXPECTED


def test_kaldis_file_name_stands_for_a_header(tmp_path):
    assert read(tmp_path, "a f\nb m\n", name="spk2gender") == {"gender": {"a": "f", "b": "m"}}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([""], "lists no speaker"),
        (["speaker,sex\n"], "lists no speaker"),
        (["a,F\nb,M\n"], "line 1: no header names a column of speakers"),
        (["speaker\na\n"], "no header names a column of speakers and another column"),
        (["speaker,sex\na,\n"], "nothing about them"),
        (["speaker,,sex\na,30,F\n"], "column 2 has no heading"),
        (["speaker,sex\na,F\n,M\n"], "line 3: the speaker is empty"),
        (["speaker,sex\na,F\nb,M,x\nc,M\n"], "line 3: expected the header's 2 columns"),
        (
            ["speaker,sex\na,F\nb,M\na,M\n"],
            "line 4: the sex of 'a' is 'M' here, and 'F' on line 2.",
        ),
        (["speaker,sex\na,F\n", "speaker,SEX\na,M\n"], "people2, line 2: .* on line 2 of .*people"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(tmp_path, texts, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, *texts)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


RECORDING = {
    "id": "r",
    "sources": [{"type": "file", "channels": [0], "source": "a.wav"}],
    "sampling_rate": 16000,
    "duration": 9,
}
SPOKEN = [
    {"id": name, "recording_id": "r", "start": 0, "duration": 1, "custom": {"device": device}}
    for name, device in (("u1", "mic"), ("u2", "phone"))
]
DATASETS = {
    "table": {"d.csv": "path,speaker,device,seconds\nb.wav,x,phone,1\na.wav,x,mic,2\n"},
    "segments": {"d.csv": "path,start,end,device\na.wav,0,1.5,mic\na.wav,2,3.5,phone\n"},
    "NeMo": {
        "d.json": lines(
            {"audio_filepath": "a.wav", "label": "x", "device": "mic", "words": ["hi"]},
            {"audio_filepath": "b.wav", "label": "x", "device": "phone"},
        )
    },
    "SpeechBrain": {
        "d.json": lines(
            {"u1": {"wav": "a.wav", "device": "mic"}, "u2": {"wav": "b.wav", "device": "phone"}}
        )
    },
    "lhotse": {"recordings.jsonl": lines(RECORDING), "supervisions.jsonl": lines(*SPOKEN)},
    "lhotse's cuts": {
        "cuts.jsonl": lines(
            *(
                {
                    "id": f"c{n}",
                    "start": 0,
                    "duration": 1,
                    "recording": RECORDING,
                    "supervisions": [s],
                }
                for n, s in enumerate(SPOKEN)
            )
        )
    },
}


@pytest.mark.parametrize("kind", DATASETS)
def test_extra_columns_come_under_the_ids_that_the_listing_gives(tmp_path, kind):
    for name, text in {"a.wav": "", "b.wav": "", **DATASETS[kind]}.items():
        (tmp_path / name).write_text(text)
    source = SourceSettings(path=str(tmp_path / next(iter(DATASETS[kind]))))
    ids = [each.id for each in list_source(source).utterances]
    expected = {"device": dict(zip(ids, ["mic", "phone"], strict=True))}
    assert read_extra_columns(source) == (expected, {})


def test_a_kaldi_directory_gives_its_labels_but_not_its_bookkeeping(tmp_path):
    files = {"wav.scp": "u a.wav", "utt2spk": "u s", "spk2utt": "s u", "utt2dur": "u 3.5"}
    files |= {"utt2lang": "u Swiss German", "spk2gender": "s f", "utt2spk.bak": "u t"}
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    found = read_extra_columns(SourceSettings(path=str(tmp_path)))
    assert found == ({"lang": {"u": "Swiss German"}}, {"gender": {"s": "f"}})
