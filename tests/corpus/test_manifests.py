"""Datasets as SpeechBrain, Common Voice and NeMo list them."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.corpus.datasets import time_units
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.errors import InputError
from xvecflow.formats.json_records import read_records
from xvecflow.formats.text import read_text

SPEECHBRAIN = "ID,duration,wav,start,stop,spk_id\n"
COMMON_VOICE = "client_id\tpath\tsentence\tup_votes\tlocale\tsegment\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """a.wav has 6 s at 16 kHz, b.wav 6 s at 8 kHz, and long.wav a minute at 8 kHz."""
    monkeypatch.chdir(tmp_path)
    for name, seconds, rate in (("a", 6, 16000), ("b", 6, 8000), ("long", 60, 8000)):
        soundfile.write(f"{name}.wav", np.zeros(seconds * rate), rate)

    def read(text, name="list", **options):
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return list_dataset(Path(name), **options).utterances

    return read


def spans(utterances):
    return [(each.audio.start, each.audio.end) for each in utterances]


def lines(*records):
    return "".join(json.dumps(each) + "\n" for each in records)


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        (SPEECHBRAIN + "u,6.0,a.wav,0,48000,ann\nv,6.0,b.wav,24000,48000,bo\n", None),
        ("id,path,start,end,duration\nu,a.wav,0,48000,3\nv,b.wav,24000,48000,3\n", None),
        ("id,path,start,end,duration\nu,a.wav,0,3000,3\nv,b.wav,3000,6000,3\n", None),
        (SPEECHBRAIN + "u,6.0,a.wav,0,3,ann\nv,6.0,b.wav,3,6,bo\n", None),
        ("path,start_sample,stop_sample\na.wav,0,48000\nb.wav,24000,48000\n", None),
        ("path,Start (ms),Duration (ms)\na.wav,0,3000\nb.wav,3000,3000\n", None),
        ("path,start,end\na.wav,0,3000\nb.wav,3000,6000\n", "milliseconds"),
        ("path,start,end\na.wav,0,48000\nb.wav,24000,48000\n", "samples"),
        (
            '{"u": {"wav": {"file": "{data_root}/a.wav", "start": 0, "stop": 48000}},\n'
            ' "v": {"wav": {"file": "{data_root}/b.wav", "start": 24000, "stop": 48000}}}',
            None,
        ),
        (
            '{"u": {"wav": "a.wav", "start": 0, "stop": 48000, "length": 6.0},\n'
            ' "v": {"wav": "b.wav", "start": 24000, "stop": 48000, "length": 6.0}}',
            None,
        ),
    ],
)
def test_times_in_every_unit_give_the_same_seconds(read, caplog, text, unit):
    assert spans(read(text, time_unit=unit)) == [(0, 3), (3, 6)]
    assert not caplog.text


def test_speechbrain_reads_to_the_end_where_start_is_stop(read):
    text = SPEECHBRAIN + "u,6,a.wav,0,0,x\nv,6,a.wav,8000,8000,x\nw,6,a.wav,0,96000,x\n"
    assert spans(read(text)) == [(0, None), (0.5, None), (0, 6)]


@pytest.mark.parametrize(
    ("text", "guess"),
    [
        (SPEECHBRAIN + "u,6.0,a.wav,3000,6000,ann\n", "milliseconds or samples"),
        ("path,start,end\na.wav,1000.5,2000.5\n", "milliseconds or samples"),
        ("path,start,end\na.wav,48000,96000\n", "samples"),
    ],
)
def test_times_in_doubt_ask_for_the_setting(read, text, guess):
    with pytest.raises(InputError, match=rf"line 2: .* lasts 6 s, .* in {guess}\. .*time_unit"):
        read(text)


@pytest.mark.parametrize(
    ("text", "span", "unit"),
    [
        ("path,start,end\na.wav,0,9999\n", (0, 9999), "seconds"),
        (SPEECHBRAIN + "u,60,long.wav,8000,32000,ann\n", (1, 4), "samples"),
    ],
)
def test_a_likely_unit_is_taken_with_a_warning(read, caplog, text, span, unit):
    assert spans(read(text)) == [span]
    assert f"read as {unit}" in caplog.text
    assert spans(read(text, time_unit=unit)) == [span]
    (warning,) = caplog.messages
    assert "time_unit" in warning


def test_sample_rates_are_read_again_only_for_a_changed_file(read, monkeypatch):
    text, opened = "path,end_sample\na.wav,16000\nb.wav,16000\n", []
    assert spans(read(text, memory=Path("cache"))) == [(0, 1), (0, 2)]
    soundfile.write("b.wav", np.zeros(64000), 32000)
    rate = time_units.readable_rate
    monkeypatch.setattr(time_units, "readable_rate", lambda x: opened.append(x) or rate(x))
    assert spans(read(text, memory=Path("cache"))) == [(0, 1), (0, 0.5)]
    assert len(opened) == 1


@pytest.mark.parametrize("root", ["$data_root", "{data_root}", "${data_folder}"])
def test_a_placeholder_stands_for_data_root(read, tmp_path, root):
    Path("corpus/s").mkdir(parents=True)
    Path("corpus/s/x.wav").touch()
    text = f"wav,spk_id\n{root}/s/x.wav,ann\n"
    with pytest.raises(
        InputError, match=r"line 2: paths start with .* Set the dataset's data_root"
    ):
        read(text)
    for (found,) in (read(text, data_root="corpus"), read(text, "corpus/list.csv")):
        assert (found.id, found.audio.location) == ("s/x.wav", f"{tmp_path}/corpus/s/x.wav")


@pytest.mark.parametrize("trim", [str, str.rstrip])
def test_common_voice_is_read_as_it_is(read, tmp_path, caplog, trim):
    sentences = ['"Come in," she said.', '"It opens here', "seven", 'and closes here"', '"', '"Ok"']
    Path("en/clips").mkdir(parents=True)
    text = COMMON_VOICE
    for n, sentence in enumerate(sentences):
        Path(f"en/clips/{n}.mp3").touch()
        text += trim(f"p{n}\t{n}.mp3\t{sentence}\t2\ten\t{'Benchmark' * (n in (1, 2))}") + "\n"
    assert [(u.id, u.speaker, u.audio.location) for u in read(text, "en/train.tsv")] == [
        (f"{n}.mp3", f"p{n}", f"{tmp_path}/en/clips/{n}.mp3") for n in range(6)
    ]
    assert "segment" not in caplog.text


def test_real_quoting_and_real_segment_ids_are_kept_between_tabs(read):
    text = 'segment\tpath\tnotes\nu\ta.wav\t"two\nlines"\nv\tb.wav\t"a\ttab"\n'
    assert [each.id for each in read(text)] == ["u", "v"]
    with pytest.raises(InputError, match="line 2: a double quote is not closed"):
        read('path\tspeaker\tnotes\na.wav\t"bo\tx\n')


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("m.json", lambda records: lines(*records)),
        ("manifest", lambda records: "\ufeff" + lines(*records).replace("\n", "\r\n\r\n")),
        ("m.json", lambda records: json.dumps(records, indent=2)),
        ("m.jsonl.gz", lambda records: gzip.compress(lines(*records).encode())),
    ],
)
def test_a_nemo_manifest(read, name, save):
    records = [
        {"audio_filepath": "a.wav", "offset": 1.5, "duration": 2, "label": 120, "text": "x"},
        {"audio_filepath": "a.wav", "duration": 1.25, "label": "cough", "speaker": "José"},
        {"audio_filepath": "b.wav", "offset": 0, "duration": None, "label": "infer"},
        {"audio_filepath": "long.wav", "offset": 2, "duration": 0.0, "uniq_id": "u"},
    ]
    assert [(u.id, u.speaker, u.audio.start, u.audio.end) for u in read(save(records), name)] == [
        ("a.wav@0-1.25", "José", 0, 1.25),
        ("a.wav@1.5-3.5", "120", 1.5, 3.5),
        ("b.wav", "", 0, None),
        ("u", "", 2, None),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no audio"),
        ('{"wav": "a.wav"}\n{"wav": "b.w', "line 2: is not valid JSON"),
        ('{"wav": "a.wav"}\n\n{"text": "b"}', "line 3: no key names an audio file"),
        ('["a.wav"]', "line 1: expected an object"),
        ('{"u": {"wav": "a.wav"},\n"u": {"wav": "b.wav"}}', "line 2: duplicate id 'u'"),
        ('{"audio_filepath": ["a.wav", "b.wav"]}', "'audio_filepath' should be a text"),
        ('{"wav": "a.wav", "label": "\\ud800"}', "'label' should be a text"),
        ('{"audio_filepath": "a.wav", "offset": NaN}', "not a plain number"),
        ('{"audio_filepath": "s3://bucket/a.wav"}', "is a URL"),
        ("[" * 100_000, "nested too deeply"),
        (gzip.compress(b'{"wav": "a.wav"}', mtime=0)[:-6], "cut short"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text, "m.json")


def test_the_size_limit_holds_for_the_unpacked_text(tmp_path):
    (tmp_path / "m.gz").write_bytes(gzip.compress(b" " * 5000))
    with pytest.raises(InputError, match="unpacks to over 1,000 bytes"):
        read_text(tmp_path / "m.gz", max_bytes=1000, unpack=True)


@given(
    st.dictionaries(
        st.text(), st.dictionaries(st.sampled_from("abc"), st.text(), min_size=1), min_size=1
    ),
    st.sampled_from([None, 1]),
)
def test_every_form_of_json_gives_the_same_records(tmp_path_factory, by_id, indent):
    path = tmp_path_factory.getbasetemp() / "forms.json"
    records = [fields | {"id": name} for name, fields in by_id.items()]
    for text in (lines(*records), *(json.dumps(x, indent=indent) for x in (records, by_id))):
        path.write_text(text)
        assert [each.fields for each in read_records(path)] == records


def test_a_path_may_be_nested_as_hugging_face_writes_it(read):
    (only,) = read(lines({"audio": {"path": "a.wav", "sampling_rate": 16000}, "speaker": "ann"}))
    assert (only.id, only.speaker, spans([only])) == ("a.wav", "ann", [(0, None)])
    with pytest.raises(InputError, match="line 1: 'audio' names no audio file"):
        read(lines({"audio": {"array": [0, 0]}, "speaker": "ann"}))
