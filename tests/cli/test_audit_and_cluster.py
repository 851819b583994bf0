import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from projects import QUICK, ROOT, Project, all_pairs, voices, voxceleb_list
from voice_worlds import world

from xvecflow import System
from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.formats.kaldi_io import write_vectors
from xvecflow.formats.tsv import read_tsv
from xvecflow.recognition.datasets import embed_dataset, list_labelled
from xvecflow.system.stage import choose_system


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    """A tiny network that tells nobody apart. Tests of the answers give x-vectors of their own."""
    folder, stored = tmp_path_factory.mktemp("system"), ROOT / "tests/releases/0.1"
    (folder / "extract").write_text("output-node name=output input=embed.affine\n")
    Backend(Backend.load(stored / "backend.safetensors").dim, (), Cosine()).save(folder / "cosine")
    files = [folder / "extract"], [folder / "cosine"], [], folder / "old"
    choose_system(stored / "model/weights.safetensors", *files, ["embed.affine"], ["cosine"])
    return folder / "old"


@pytest.fixture(scope="module")
def speech_of_three(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    return folder, voices(folder, 3)


@pytest.fixture
def ids(xvecflow, speech_of_three):
    shutil.copytree(speech_of_three[0], "a")
    return speech_of_three[1]


def store(system, name, ids, speakers):
    """Write x-vectors in which each number in `speakers` is a voice."""
    dim = Backend.load(system / "backend.safetensors").dim
    noise = world([len(ids)], same=0, strangers=0, dim=dim, seed=len(ids))[0]
    vectors = np.eye(dim)[list(speakers)] + 0.3 * noise
    write_vectors(Path(f"{name}.ark"), Path(f"{name}.scp"), zip(ids, vectors, strict=True))


def test_a_dataset_is_embedded_as_its_files_are(system, ids, caplog):
    soundfile.write("a/voice000/silent.wav", np.zeros(16000), 16000)
    Path("a/voice000/x.raw").touch()
    opened = System(system, device="cpu")
    found = embed_dataset(opened, list_labelled(Path("a")), "a")
    assert [each.id for each in found.utterances] == ids
    assert found.speakers == [name.split("/")[0] for name in ids]
    np.testing.assert_array_equal(found.xvectors, [opened.embed(f"a/{name}") for name in ids])
    np.testing.assert_allclose(found.seconds, [soundfile.info(f"a/{n}").duration for n in ids])
    assert [row[0] for row in found.left_out] == ["voice000/x.raw", "voice000/silent.wav"]
    assert caplog.text.count("It is left out") == 2


def test_audit_finds_a_copy_in_the_audio(system, xvecflow, ids):
    shutil.copy(f"a/{ids[0]}", "a/voice000/x.wav")
    Path("a/voice000/broken.wav").write_text("no audio")
    said = xvecflow("audit", system, "a", "--json")
    copies = [
        (x["utterance"], x["other_utterance"]) for x in said.json if x["finding"] == "duplicate"
    ]
    assert list(map(sorted, copies)) == [[ids[0], "voice000/x.wav"]]
    assert "broken.wav" in said.err


def test_the_workflow_leaves_out_what_audit_finds(system, xvecflow, ids, tmp_path):
    shutil.copytree("a/voice002", "b/other")
    others = [name.replace("voice002/", "other/") for name in ids[8:]]
    for name in others:
        samples, rate = soundfile.read(f"b/{name}")
        soundfile.write(f"b/{name}", samples[::-1], rate)
    store(system, "a", ids, [1, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2])
    store(system, "b", others, [2] * 4)
    said = xvecflow(
        "audit", system, "a", "b", "--xvectors=a.scp", "--xvectors=b.ark", "-o", "x.tsv"
    )
    lines = [" ".join(line.split()) for line in said.out.splitlines()]
    assert lines[0] == "a: 12 recordings of 3 speakers"
    assert any(line.startswith(f"{ids[0]} in a voice000 voice001 in a") for line in lines)
    assert any(line.startswith("voice002 in a other in b") for line in lines)
    assert [row["finding"] for row in read_tsv(Path("x.tsv"))] == ["mislabelled", "shared"]

    Path("trials.txt").write_text(voxceleb_list(all_pairs(ids)))
    datasets = {name: {"path": name, "exclude": "x.tsv"} for name in "ab"}
    config = {"datasets": datasets, "trials": {"a": "trials.txt"}}
    project = Project(tmp_path, QUICK | config | {"models": {"m": {"import": str(system)}}})
    target = "results/data/a/utterances.tsv"
    assert "5 excluded" in project.run(target)
    assert [row["utterance"] for row in project.table("data/a/utterances.tsv")] == ids[1:8]
    assert [row["utterance"] for row in project.table("data/a/skipped.tsv")] == [ids[0], *ids[8:]]
    assert '"skipped_share": 0.0' in "".join(
        p.read_text() for p in project.results.rglob("data/a/*.json")
    )
    Path("x.tsv").write_text(ids[3])
    assert "list_audio" in project.would_run(target)


@pytest.mark.parametrize("options", [(), ("--speakers", 3), ("--threshold", 0.5)])
def test_cluster_writes_a_dataset(system, xvecflow, ids, options):
    store(system, "a", ids[1:], [0, 1, 1, 2, 1, 1, 0, 2, 1, 2, 2])
    said = xvecflow("cluster", system, "a", "--xvectors", "a.scp", "-o", "out/x.tsv", *options)
    assert f"no x-vector for 1 recording of a, such as '{ids[0]}'" in said.err
    listed = list_dataset(Path("out/x.tsv")).utterances
    assert [each.speaker for each in listed] == [f"speaker{n}" for n in "31121132122"]
    assert [each.audio for each in listed] == [
        u.audio for u in list_dataset(Path("a")).utterances[1:]
    ]


def test_cluster_takes_files_folders_and_segments_together(system, xvecflow, ids):
    Path("t.csv").write_text(f"id,path,start,end\nx,a/{ids[8]},0.1,1.1\n")
    given = ("a/voice000", "a/voice001", f"a/{ids[9]}", f"a/{ids[0]}", "t.csv")
    said = xvecflow("cluster", system, *given, "--tune-on", "a", "-o", "x.tsv", "--json")
    assert "is the best threshold" in said.err
    listed = list_dataset(Path("x.tsv")).utterances
    assert len(listed) == len(said.json) == 10
    assert [(u.audio.start, u.audio.end) for u in listed if u.audio.end] == [(0.1, 1.1)]


def test_cluster_refuses_more_speakers_than_usable_recordings(system, xvecflow, ids):
    store(system, "a", ids[:2], [0, 1])
    said = xvecflow("cluster", system, "a", "--xvectors", "a.scp", "--speakers", 3, status=1)
    assert "more than the 2 usable recordings" in said.err


def test_cluster_keeps_the_sides_of_a_call_apart(system, xvecflow, ids):
    sides = [soundfile.read(f"a/{ids[n]}")[0][:18000] for n in (0, 4)]
    soundfile.write("call.wav", np.column_stack(sides), 16000)
    xvecflow("cluster", system, "call.wav", "--channel", "each", "--speakers", 2, "-o", "x.tsv")
    assert [(u.id, u.audio.channel) for u in list_dataset(Path("x.tsv")).utterances] == [
        ("call.wav@ch1", 0),
        ("call.wav@ch2", 1),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("audit a ./a/", "named twice"),
        ("audit nowhere", "nowhere: no such folder"),
        ("audit a -o x.csv", "ends in .tsv"),
        ("audit a --speaker-from x", "--speaker-from should be"),
        ("audit a a/voice000 --xvectors x.scp", "once for each of a, a/voice000"),
        ("audit a --xvectors x.scp", "Its ids look like 'other'"),
        ("audit a --xvectors a", "is not a file of x-vectors"),
        ("audit a --xvectors short.ark", "has x-vectors of 3 values"),
        ("cluster t.tsv -o ./t.tsv", "is also read"),
        ("cluster a -o x.scp/x.tsv", "cannot be written"),
        ("cluster no.wav", "no.wav: no such file"),
        ("cluster a --speakers 13", "more than the 12 recordings"),
        ("cluster a --speakers 2 --threshold 0.5", "only one of"),
        ("cluster a --threshold nan", "is a cosine"),
        ("cluster a --tune-on a/voice000/session0", "two or more speakers"),
    ],
)
def test_faults_are_named(system, xvecflow, ids, arguments, message):
    store(system, "x", ["other"], [0])
    write_vectors(Path("short.ark"), Path("short.scp"), [(ids[0], np.ones(3))])
    command, *rest = arguments.split()
    said = xvecflow(command, system, *rest, status=1)
    assert message in said.err
    assert not said.out
