"""Deciding at a false-accept rate, in Python and on the command line."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from backend.speaker_world import make_world, train
from cli.conftest import xvecflow  # noqa: F401
from projects import ROOT, all_pairs, voices

from xvecflow import InputError, System
from xvecflow.backend.dev_scores import DEV_SCORES_FILE, DevScores, ImpostorScores
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.trials.resolved import ResolvedTrials, Side
from xvecflow.formats.scores import write_scores
from xvecflow.formats.xvectors import write_xvector_shard
from xvecflow.recognition.false_accepts import Thresholds, parse_false_accept
from xvecflow.system.dev_list import read_dev_scores
from xvecflow.system.stage import choose_system

STORED = ROOT / "tests/releases/0.1"


def evenly_spaced(shifts):
    """Dev scores of 1 to 9,999, plus a shift for each size of enrollment."""
    scores, pairs = np.arange(1.0, 10_000), np.arange(9_999)
    return DevScores("dev", {n: ImpostorScores.of(scores + by, pairs) for n, by in shifts.items()})


def system_of(folder, backend):
    (folder / "extract").write_text("output-node name=output input=embed.affine\n")
    files = [folder / "extract"], [backend], [], folder / "old"
    choose_system(STORED / "model/weights.safetensors", *files, ["embed.affine"], ["any"])
    return folder / "old"


@pytest.fixture
def old(tmp_path):
    return system_of(tmp_path, STORED / "backend.safetensors")


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    return folder, [folder / name for name in voices(folder, 2)]


@pytest.mark.parametrize("typed", ["1%", " 1 % ", "1,0%", "0.01", "1e-2", 0.01])
def test_a_rate_is_a_percentage_or_a_fraction(typed):
    assert parse_false_accept(typed) == 0.01


@pytest.mark.parametrize("typed", ["1", "5", 0, "100%", "-1%", "nan", "%", "", "1%%", True])
def test_any_other_rate_is_refused(typed):
    with pytest.raises(InputError, match="a percentage like 1%"):
        parse_false_accept(typed)


def test_a_fraction_that_may_be_meant_as_a_percentage_is_spelt_out(caplog):
    assert parse_false_accept("0.5") == 0.5
    assert "0.5 is read as 50%" in caplog.text


def test_the_threshold_allows_for_the_gallery_and_for_its_largest_enrollments(caplog):
    find = Thresholds(Path("s"), evenly_spaced({1: 0, 2: 0.25, 4: 0.5})).find
    assert find(0.01) == pytest.approx(9900)
    assert [find(0.01, 1, sizes) for sizes in ([2], [1, 3], [50])] == pytest.approx(
        [9900.25, 9900.5, 9900.5], abs=1e-6
    )
    assert not caplog.text
    assert find(0.01, 20) == find(0.01, 20) == pytest.approx(9995)
    (warning,) = caplog.messages
    assert "1% false accepts with 20 people enrolled: the threshold rests on 5 non-t" in warning


def test_a_rate_beyond_the_dev_list_is_refused_with_one_that_works(caplog):
    find = Thresholds(Path("s"), evenly_spaced({1: 0})).find
    with pytest.raises(InputError, match=r"at least 12,299 non-t.* 9,999 support 1.3% or more"):
        find(0.01, 123)
    assert find(0.013, 123, [3]) == pytest.approx(9999)
    assert "are for enrollments of 1 recording" in caplog.text
    with pytest.raises(InputError, match="support no rate for so many people"):
        find(0.5, 100_000)
    with pytest.raises(InputError, match="1 or more"):
        find(0.5, 0)


def test_strangers_get_in_at_the_rate_asked_for_with_enrollments_of_any_size(tmp_path, caplog):
    world = make_world(24, "round")
    backend = train(*world.draw([4] * 500), kind="cosine")
    vectors, speakers = world.draw([4] * 100)
    ids = [f"{speaker}/{n}" for n, speaker in enumerate(speakers)]
    labels = np.array([label for label, *_ in all_pairs(ids)])
    rows = np.triu_indices(len(ids), 1)
    sides = [Side(ids, [[each] for each in ids], speakers, each) for each in rows]
    files = [tmp_path / name for name in ("trials", "scores", "backend", "shard")]
    ResolvedTrials(*sides, labels).save(files[0])
    scores = backend.score(vectors, np.ones(len(ids)), vectors, *rows)
    write_scores(files[1], *(side.name_per_trial() for side in sides), scores)
    backend.save(files[2])
    write_xvector_shard(files[3], "source", ids, speakers, np.ones(len(ids)), {"x": vectors})
    arguments = "dev", *files[:3], "x", files[3:], [Selection(source="source")] * 2
    find = Thresholds(tmp_path, read_dev_scores(*arguments)).find

    vectors, speakers = world.draw([4] * 400)
    means = vectors[np.argsort(speakers)].reshape(400, 4, -1).mean(axis=1)
    new = backend.score_matrix(means, [4] * 400, world.draw([1] * 2000)[0])
    assert np.mean(new >= find(0.01, 1, [4])) == pytest.approx(0.01, rel=0.2)
    best = new.reshape(20, 20, -1).max(axis=1)
    assert np.mean(best >= find(0.05, 20, [4])) == pytest.approx(0.05, rel=0.25)
    assert np.mean(best >= find(0.05, 1, [4])) > 0.5

    files[3].unlink()
    assert read_dev_scores(*arguments) is None
    assert "shard: is missing" in caplog.text


def test_a_system_without_dev_scores_says_how_to_get_them(old, xvecflow):  # noqa: F811
    with pytest.raises(InputError, match=r"no dev scores.*xvecflow calibrate \S+old DATASET"):
        System(old).verify("no.wav", "such.wav", false_accept=0.01)
    said = xvecflow("verify", old, "no.wav", "such.wav", "--false-accept", "1%", status=1)
    assert "--forcerun choose_system" in said.err
    both = xvecflow("verify", old, "a", "b", "--false-accept", "1%", "--threshold", 0, status=1)
    assert "not both" in both.err


def test_python_and_the_commands_decide_by_the_same_threshold(old, people, xvecflow):  # noqa: F811
    folder, (first, *_, last) = people
    score = System(old).verify(first, last).score
    evenly_spaced({1: score - 9900.5, 4: 0}).save(old)
    xvecflow("import", old, "copy")
    system = System("copy")
    assert [system.verify(first, last, false_accept=r).same for r in (0.01, "0.99%")] == [
        True,
        False,
    ]
    (said,) = xvecflow("verify", "copy", first, last, "--false-accept", "1%", "--json").json
    assert (said["same"], said["threshold"]) == (True, system.threshold_for(0.01))

    answer = system.identify(folder, last, false_accept=0.01)
    assert (answer.decided, answer.speaker, answer.threshold) == (True, None, pytest.approx(9950))
    said = xvecflow("identify", "copy", folder, last, "--false-accept", "1%")
    assert "decided by a score of 9950.01 or more for 1% false accepts" in said.out


def test_damaged_dev_scores_are_named(old):
    shutil.copy(STORED / "backend.safetensors", old / DEV_SCORES_FILE)
    with pytest.raises(InputError, match="is not an xvecflow dev-scores file"):
        System(old)
