import json
import math
import os
import shutil
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest
import soundfile

from xvecflow import System
from xvecflow.formats.rttm import read_rttm


@pytest.fixture
def dev(installed, xvecflow):
    """Put the system, as `moved`, and the audio in the working directory, and return the files."""
    shutil.copytree(installed.folder / "results/systems/default", "moved")
    shutil.copytree(installed.folder / "speech/dev", "dev")
    return sorted(map(str, Path("dev").rglob("*.wav")))


def read_table(scp):
    with kaldi_native_io.SequentialFloatVectorReader(f"scp:{scp}") as table:
        return {key: np.array(vector) for key, vector in table}


def read_scores(installed, suffix):
    (path,) = installed.folder.glob(f"results/scores/*/*/*/dev.{suffix}")
    rows = map(str.split, path.read_text().splitlines())
    return {(f"dev/{a}", f"dev/{b}"): float(score) for a, b, score in rows}


def test_the_wheel_runs_the_whole_recipe_with_its_own_files(installed):
    log = min(installed.folder.glob(".snakemake/log/*.log")).read_text()
    assert f"{installed.site}/xvecflow/workflow_files/Snakefile" in log
    assert (installed.site / "xvecflow/py.typed").exists()
    assert "dev" in (installed.folder / "results/metrics.tsv").read_text()
    assert "<svg" in (installed.folder / "results/report.html").read_text()


def test_workflow_command_and_api_give_the_same_xvectors(installed, xvecflow, dev):
    (scp,) = installed.folder.glob("results/xvectors/*/*/dev/xvector.scp")
    expected = read_table(scp)
    said = xvecflow("embed", "moved", "dev", "-o", "x.ark", "--json").json
    xvecflow("embed", "moved", "dev", "-o", "x.npy")
    text = xvecflow("embed", "moved", "dev").out.splitlines()
    system = System("moved")
    assert list(read_table("x.scp")) == Path("x.ids").read_text().split() == list(expected)
    for found in (
        list(read_table("x.scp").values()),
        np.load("x.npy"),
        [each["xvector"] for each in said],
        [list(map(float, line.split()[2:-1])) for line in text],
        [system.embed(path) for path in dev],
        [system.embed(soundfile.read(path, dtype="int16")) for path in dev],
    ):
        np.testing.assert_allclose(found, list(expected.values()), rtol=1e-4, atol=1e-4)


def test_workflow_command_and_api_give_the_same_scores(installed, xvecflow, dev):
    scores, llrs = read_scores(installed, "txt"), read_scores(installed, "llr")
    system, first, others = System("moved"), dev[0], dev[1:]
    verified = xvecflow("verify", "moved", first, *others, "--json", "--prior", 0.2).json
    assert np.ptp([each["llr"] for each in verified]) > 0.1
    for other, said in zip(others, verified, strict=True):
        expected = pytest.approx([scores[first, other], llrs[first, other]], abs=2e-3)
        answer = system.verify(first, other)
        (candidate,) = system.identify({"first": first}, other).candidates
        assert [said["score"], said["llr"]] == expected
        assert [answer.score, answer.llr] == expected
        assert [candidate.score, candidate.llr] == expected
        assert said["same"] == (said["llr"] > math.log(0.8 / 0.2))


@pytest.mark.parametrize(("prior", "decision"), [(1e-12, "different"), (1 - 1e-12, "same speaker")])
def test_either_answer_is_a_success(xvecflow, dev, prior, decision):
    assert decision in xvecflow("verify", "moved", dev[0], dev[1], "--prior", prior).out


def test_verify_says_when_it_takes_several_recordings_for_one_speaker(xvecflow, dev):
    folder = Path(dev[0]).parents[1]
    count = len(list(folder.rglob("*.wav")))
    assert (
        f"({count} recordings, as one speaker)" in xvecflow("verify", "moved", folder, dev[-1]).out
    )


def test_an_uncalibrated_system_says_so_and_decides_only_by_a_threshold(xvecflow, dev):
    choice = Path("moved/system.json")
    choice.write_text(json.dumps(json.loads(choice.read_text()) | {"calibrated": False}))
    said = xvecflow("verify", "moved", *dev[:2], "--json")
    (answer,) = said.json
    assert "uncalibrated" in said.err
    assert (answer["llr"], answer["same"], answer["calibrated"]) == (None, None, False)
    for above, decision in ((-0.1, "same speaker"), (0.1, "different speakers")):
        threshold = f"--threshold={answer['score'] + above}"
        assert decision in xvecflow("verify", "moved", *dev[:2], threshold).out
    assert "(uncalibrated)" in xvecflow("identify", "moved", dev[0], "--enrolled", "dev").out


def test_identify_names_somebody_or_nobody_and_keeps_names_as_text(xvecflow, dev):
    name = "[bold]:smile:\x1b[2J"
    shutil.copytree(Path(dev[-1]).parents[1], "people/last")
    shutil.copy(dev[0], f"people/{name}.wav")
    ask = ("identify", "moved", "people", dev[0], "--prior")
    (answer,) = xvecflow(*ask, 1 - 1e-9, "--json").json
    assert [answer["speaker"], answer["candidates"][1]["speaker"]] == [name, "last"]
    assert "[bold]:smile:\\x1b[2J" in xvecflow(*ask, 1 - 1e-9).out
    assert f"{dev[0]}  (none of them)" in xvecflow(*ask, 1e-12).out


def test_diarize_prints_and_writes_the_turns(xvecflow, dev):
    one, other = (np.tile(soundfile.read(path)[0], 3) for path in (dev[0], dev[-1]))
    soundfile.write("a talk.wav", np.concatenate([one, np.zeros(32000), other]), 16000)
    ask = ("diarize", "moved", "a talk.wav", "--speakers", 2)
    (said,) = xvecflow(*ask, "--rttm", "out.rttm", "--json").json
    turns = [tuple(turn.values()) for turn in said["turns"]]
    assert turns == read_rttm(Path("out.rttm"))["a talk"]
    assert said["speakers"] == 2
    assert not any(start < len(one) / 16000 + 1 < end for start, end, _ in turns)
    assert "a talk.wav: 1 speaker\n" in xvecflow(*ask[:3], "--threshold=-1e9").out


@pytest.mark.parametrize("command", ["embed", "verify", "identify", "diarize"])
def test_bad_files_are_named_and_the_others_are_answered(xvecflow, dev, command):
    soundfile.write("quiet.wav", np.zeros(32000), 16000)
    more = {"verify": [dev[1]], "identify": ["--enrolled", "dev"]}.get(command, [])
    said = xvecflow(command, "moved", *more, "quiet.wav", dev[0], "gone.wav", "--json", status=1)
    quiet, good, gone = said.json
    assert quiet.keys() == gone.keys() == {"file", "error"}
    assert (good["file"], "error" in good) == (dev[0], False)
    assert "quiet.wav: silent" in said.err
    assert "gone.wav: unreadable: No such file" in said.err


def test_mistakes_get_a_short_error_and_no_answer(installed, xvecflow, dev):
    model, audio = installed.folder / "results/models/default", Path(dev[0]).read_bytes()
    shutil.copytree("moved", "cut")
    os.truncate("cut/weights.safetensors", 100)
    for arguments, message in [
        (("embed", model, dev[0]), "is a model, which has no back end"),
        (("embed", installed.folder, dev[0]), f"such as {installed.folder}/results/systems/"),
        (("embed", *dev[:2]), "is not a folder. Name a system first"),
        (("embed", "cut", dev[0]), "Copy the folder again"),
        (("embed", "moved", dev[0], "-o", "x.txt"), ".ark or .npy"),
        (("embed", "moved", dev[0], dev[0], "-o", "x.ark"), "would both be called"),
        (("embed", "moved", dev[0], "--device", "cuda:99"), "torch can use"),
        (("embed", "moved", dev[0], "--min-speech", 30), "too short"),
        (("verify", "moved", *dev[:2], "--prior", 1), "between 0 and 1"),
        (("identify", "moved", dev[0], "--enrolled", "moved"), "holds no audio"),
        (("diarize", "moved", "--rttm", *dev[:2]), "takes the file to write"),
        (("diarize", "moved", dev[0], "--speakers", 0), "1 or more"),
        (("export", "moved"), "--kaldi DIR or --onnx FILE"),
    ]:
        said = xvecflow(*arguments, status=1)
        assert message in said.err
        assert (said.out, said.err.count("\n")) == ("", 1)
    assert Path(dev[0]).read_bytes() == audio


def test_a_system_exported_to_kaldi_serves_as_a_system(xvecflow, dev):
    said = xvecflow("export", "moved", "--kaldi", "kaldi", "--onnx", "net.onnx")
    assert "S-norm" in said.err
    assert Path("net.onnx.json").exists()
    ours, theirs = (xvecflow("embed", name, dev[0], "--json").json for name in ("moved", "kaldi"))
    assert theirs[0]["xvector"] == pytest.approx(ours[0]["xvector"], abs=1e-4)
    assert "uncalibrated" in xvecflow("verify", "kaldi", *dev[:2]).out


def test_the_workflow_stores_the_dev_scores_that_a_rate_needs(installed, xvecflow, dev):
    scores = read_scores(installed, "txt").items()
    others = sorted(s for (a, b), s in scores if a.split("/")[1] != b.split("/")[1])
    (said,) = xvecflow("verify", "moved", *dev[:2], "--false-accept", "10%", "--json").json
    assert said["threshold"] == pytest.approx(others[-((len(others) + 1) // 10)])
    assert System("moved").threshold_for(0.1, recordings=2) != said["threshold"]
