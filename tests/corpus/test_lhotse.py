import gzip
import json
from pathlib import Path

import pytest
from projects import QUICK, ROOT

from xvecflow.config.resolve import resolve_config
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.errors import InputError
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.plan.sources import Invocation


def recording(name, *sources, kind="file", **more):
    listed = [{"type": kind, "channels": channels, "source": file} for file, channels in sources]
    return {"id": name, "sources": listed, "sampling_rate": 8000, "duration": 9.0} | more


def supervision(name, of, start=0.0, duration=1.0, **more):
    return {"id": name, "recording_id": of, "start": start, "duration": duration} | more


def cut(name, start, duration, *supervisions, kind="MonoCut"):
    times = {"id": name, "start": start, "duration": duration, "channel": 0}
    return times | {"supervisions": supervisions, "recording": MONO, "type": kind}


MONO = recording("mono", ("a.wav", [0]))
STEREO = recording("stereo", ("b.wav", [0, 1]))
APART = recording("apart", ("c.wav", [0]), ("d.wav", [1]))


@pytest.fixture(autouse=True)
def audio(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m").mkdir()
    for name in "abcd":
        Path(f"{name}.wav").touch()


def write(name, *records):
    text = "".join(json.dumps(each) + "\n" for each in records).encode()
    Path("m", name).write_bytes(gzip.compress(text, mtime=0) if name.endswith(".gz") else text)


def listed(path="m", **options):
    return [
        (u.id, u.speaker, Path(u.audio.location).name, u.audio.start, u.audio.end, u.audio.channel)
        for u in list_dataset(Path(path), **options).utterances
    ]


@pytest.mark.parametrize("path", ["m", "m/x_recordings_dev.jsonl.gz", "m/x_supervisions_dev.jsonl"])
def test_supervisions_find_their_file_and_channel(path):
    write("x_recordings_dev.jsonl.gz", MONO, STEREO, APART)
    write(
        "x_supervisions_dev.jsonl",
        supervision("1", "mono", 0.1, 0.2, speaker="0120"),
        supervision("2", "stereo", channel=1, speaker="bo"),
        supervision("3", "stereo", channel=[0, 1]),
        supervision("4", "apart", channel=1),
    )
    assert listed(path) == [
        ("1", "0120", "a.wav", 0.1, 0.3, None),
        ("2", "bo", "b.wav", 0, 1, 1),
        ("3", "", "b.wav", 0, 1, None),
        ("4", "", "d.wav", 0, 1, None),
    ]
    assert [row[-1] for row in listed(path, channel=0)] == [None, 1, 0, None]


def test_recordings_alone_are_whole_and_unlabelled():
    write("recordings.jsonl", STEREO, APART)
    assert listed() == [
        ("apart@ch1", "", "c.wav", 0, None, None),
        ("apart@ch2", "", "d.wav", 0, None, None),
        ("stereo", "", "b.wav", 0, None, None),
    ]


def test_a_cuts_supervisions_count_from_its_start_and_end_with_it():
    ann, bo = supervision("s", "mono", -1, 2, speaker="ann"), supervision("t", "mono", 1, 5)
    write("cuts.jsonl.gz", cut("a", 1, 2), cut("b", 2, 3, ann), cut("c", 5, 3, ann, bo))
    assert [(name, speaker, start, end) for name, speaker, _, start, end, _ in listed()] == [
        ("a", "", 1, 3),
        ("b", "ann", 2, 3),
        ("s", "ann", 5, 6),
        ("t", "", 6, 8),
    ]


def test_a_command_needs_permission():
    write("recordings.jsonl", recording("r", ("cat a.wav", [0]), kind="command"))
    with pytest.raises(InputError, match=r"line 1: .*allow_commands: true"):
        listed()
    (found,) = list_dataset(Path("m"), allow_commands=True).utterances
    assert (found.audio.location, found.audio.is_command) == ("cat a.wav", True)


@pytest.mark.parametrize(
    ("recordings", "supervisions", "message"),
    [
        ([MONO], [supervision("s", "mona")], "not in recordings.jsonl. Did you mean 'mono'"),
        ([MONO], [supervision("s", "mono", channel=1)], "channel is 1, but .* only 0"),
        ([MONO], [supervision("s", "mono", duration=0)], "runs from 0 to 0 s"),
        ([MONO], [supervision("s", "mono", start="x")], "not a number of seconds"),
        ([MONO], [supervision("s", "mono")] * 2, "supervisions.jsonl, line 2: duplicate id 's'"),
        ([MONO, MONO], [], "recordings.jsonl, line 2: duplicate id 'mono'"),
        ([MONO], [], "supervisions.jsonl: is empty"),
        ([APART], [supervision("s", "apart", channel=[0, 1])], "dataset's 'channel', from 1 to 2"),
        ([recording("r", ("s3://bucket/a.wav", [0]), kind="url")], [], "is a URL"),
        ([recording("r", ("x", [0]), kind="shar")], [], "has the type 'shar'"),
        ([MONO | {"transforms": [{"name": "Speed"}]}], [], "transform 'Speed'"),
        ([cut("c", 0, 1, kind="MixedCut")], [], "'c' is a MixedCut"),
    ],
)
def test_refusals(recordings, supervisions, message):
    write("recordings.jsonl", *recordings)
    write("supervisions.jsonl", *supervisions)
    with pytest.raises(InputError, match=message):
        listed()


def test_a_path_that_leaves_the_manifests_in_doubt(caplog):
    write("supervisions.jsonl", supervision("s", "mono"))
    with pytest.raises(InputError, match="recordings are not beside it"):
        listed("m/supervisions.jsonl")
    write("recordings_a.jsonl", MONO), write("recordings_b.jsonl", MONO)
    with pytest.raises(InputError, match="holds 2 sets"):
        listed()
    Path("m/x.wav").touch()
    assert [row[0] for row in listed()] == ["x.wav"]
    assert "To use recordings_a.jsonl instead, name that file" in caplog.text


@pytest.mark.parametrize("path", ["m", "m/recordings.jsonl.gz", "m/supervisions.jsonl.gz"])
def test_the_plan_notices_a_change_to_either_file_even_if_audio_is_not_watched(path):
    def key(file, speaker):
        write("recordings.jsonl.gz", recording("r", (file, [0])))
        write("supervisions.jsonl.gz", *(supervision(x, "r", speaker=x) for x in ("a", speaker)))
        written = QUICK | {"datasets": {"train": path}, "trials": {}, "watch_audio": False}
        config, _ = resolve_config(written, "my.yaml", ROOT / "config", Path("pin"))
        return Plan(config, ROOT / "config/networks", Invocation()).datasets["train"].sources[0].key

    assert len({key("a.wav", "b"), key("a.wav", "c"), key("b.wav", "c")}) == 3
    assert key("b.wav", "c") == key("b.wav", "c")
