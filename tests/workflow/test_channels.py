"""Two-channel calls, from the config to the scores."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from projects import QUICK, ROOT, Project, voices

from xvecflow.audio.mixing import SIDES_MIXED
from xvecflow.config.resolve import resolve_config
from xvecflow.errors import InputError
from xvecflow.workflow.plan import Invocation, Plan

HEADER = "modelid\tsegmentid\tside\ttargettype\n"
SIDED = {"list": "key.tsv", "enrollments": "models.tsv", "test": "calls"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Two calls between the same people, and each side of them as a file of its own."""
    folder = tmp_path_factory.mktemp("calls")
    ids = voices(folder / "train", 2)
    people = [[each for each in ids if each.startswith(one.split("/")[0])] for one in ids]
    for name in ("calls", "apart"):
        (folder / name).mkdir()
    for n in range(2):
        first, second = (soundfile.read(folder / "train" / people[at][n])[0] for at in (0, -1))
        sides = np.r_[first, 0 * second], np.r_[0 * first, second]
        soundfile.write(folder / f"calls/c{n}.wav", np.stack(sides, axis=1), 16000)
        for letter, side in zip("ab", sides, strict=True):
            soundfile.write(folder / f"apart/c{n}{letter}.wav", side, 16000)
    trials = [(m, t, "target" if m == t else "nontarget") for m in "ba" for t in "ab"]
    (folder / "models.tsv").write_text("modelid\tsegmentid\tside\nma\tc0\ta\nmb\tc0\tb\n")
    (folder / "key.tsv").write_text(HEADER + "".join(f"m{m}\tc1\t{t}\t{x}\n" for m, t, x in trials))
    (folder / "apart.tsv").write_text(
        HEADER + "".join(f"c0{m}\tc1{t}\ta\t{x}\n" for m, t, x in trials)
    )
    (folder / "plain.txt").write_text("c0 c1\n")
    return folder


@pytest.fixture
def plan(corpus, tmp_path, monkeypatch):
    shutil.copytree(corpus, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def planned(calls, trials, **more):
        config = QUICK | {"datasets": {"train": "train", "calls": calls}, "trials": trials} | more
        resolved, _ = resolve_config(config, "my.yaml", ROOT / "config", Path("pin"))
        return Plan(resolved, ROOT / "config/networks", Invocation())

    return planned


def source_of(plan):
    (source,) = plan.datasets["calls"].sources
    return source


def test_sides_score_as_files_of_their_own_do(corpus, tmp_path):
    shutil.copytree(corpus, tmp_path, dirs_exist_ok=True)
    config = {
        "shards": 1,
        "datasets": {"calls": "calls", "apart": "apart"},
        "trials": {"sided": SIDED, "apart": "apart.tsv"},
        "models": {"m": {"import": str(ROOT / "tests/releases/0.1/model"), "data": []}},
    }
    project = Project(tmp_path, config)
    assert SIDES_MIXED not in project.run("scores")
    lines = {path.stem: text.splitlines() for path, text in project.scores().items()}
    sided, apart = ([line.split() for line in lines[name]] for name in ("sided", "apart"))
    assert [line[:-1] for line in sided] == [[m, "c1", t] for m in ("mb", "ma") for t in "ab"]
    scores = [float(line[-1]) for line in sided]
    assert len(set(scores)) == 4
    assert scores == pytest.approx([float(score) for _, _, score in apart], abs=1e-4)


def test_mono_audio_keeps_its_features_whatever_is_said_of_channels(plan):
    before = source_of(plan("apart", {})).key
    assert source_of(plan("apart", {"calls": "apart.tsv"})).key == before
    for channel in ("each", "mix"):
        calls = {"path": "apart", "channel": channel}
        assert source_of(plan(calls, {"calls": "apart.tsv"})).key == before


def test_lists_decide_which_channels_are_read(plan):
    Path("first.tsv").write_text("enroll enroll_side test side\nc0 a c1 a\n")
    assert source_of(plan("calls", {"calls": "first.tsv"})).settings.channel == 1
    assert source_of(plan("calls", {"sided": SIDED})).facts.utterances == 4
    assert source_of(plan("calls", {"sided": SIDED, "calls": "plain.txt"})).facts.utterances == 6
    joined = {"train": "train", "calls": "calls", "all": {"from": ["calls"]}}
    through = plan("calls", {"sided": SIDED | {"test": "all"}}, datasets=joined)
    assert source_of(through).facts.utterances == 4


@pytest.mark.parametrize(
    ("calls", "more", "message"),
    [
        ({"channel": "mix"}, {}, "trials.sided names sides .* but 'channel' is 'mix'"),
        ({"diarize": True}, {}, "its mix is diarized. Set 'channel: each'"),
        ({}, {"models": {"m": {"data": ["calls"]}}}, "its mix is trained on"),
        ({"channel": "each"}, {"models": {"m": {"data": ["calls"]}}}, "no speaker to train on"),
        ({"channel": 0}, {}, "calls.channel: should be a number from 1, 'each' or 'mix', not 0"),
    ],
)
def test_contradictions_stop_the_plan(plan, calls, more, message):
    with pytest.raises(InputError, match=message):
        plan({"path": "calls"} | calls, {"sided": SIDED}, **more)
