"""Input that changes after the plan was made must not be stored under the old input's name."""

from pathlib import Path

import pytest
from projects import QUICK, ROOT, voices

from xvecflow.config.features import FeatureSettings
from xvecflow.config.resolve import resolve_config
from xvecflow.corpus.datasets.fingerprint import scan_files
from xvecflow.corpus.datasets.listing import SourceSettings, list_source
from xvecflow.corpus.datasets.stage import follow_moved_audio, list_audio, locations_digest
from xvecflow.corpus.trials.stage import resolve_trials
from xvecflow.errors import InputError
from xvecflow.features.stage import compute_features
from xvecflow.features.store import Shard
from xvecflow.workflow.plan import Invocation, Plan
from xvecflow.workflow.plan.planner import user_inputs
from xvecflow.workflow.stages import all_outputs
from xvecflow.workflow.unused import find_unused, record_in_use

TABLES = Path("work/utterances.tsv"), Path("work/left-out.tsv")


@pytest.fixture
def ids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return voices(tmp_path / "a", 2)


def start_run(path):
    source = SourceSettings(path=path)
    listing = list_source(source)
    state = scan_files(listing.utterances).state
    if TABLES[0].exists():
        follow_moved_audio(source, locations_digest(listing), state, *TABLES)
    else:
        list_audio(source, *TABLES, state, Path("memory"))


def shard(number, count):
    compute_features(TABLES[0], Path("out"), "source", FeatureSettings(), "byte", 15, number, count)
    return Shard(Path("out")).utterances


def plan(trials):
    config = QUICK | {"datasets": {"train": "a", "b": "b"}, "trials": {"t": trials}}
    resolved, _ = resolve_config(config, "my.yaml", ROOT / "config", Path("pin"))
    return Plan(resolved, ROOT / "config/networks", Invocation())


def test_audio_that_is_briefly_away_stops_the_job_and_is_not_skipped(ids):
    start_run("a")
    Path("a/voice001").rename("away")
    with pytest.raises(InputError, match=r"voice001-0-0\.wav: has changed or gone"):
        shard(1, 1)
    Path("away").rename("a/voice001")
    assert shard(1, 1) == ids


def test_audio_touched_during_a_run_is_used_by_the_next(ids):
    start_run("a")
    Path("a", ids[0]).touch()
    with pytest.raises(InputError, match="Repeat the command"):
        shard(1, 1)
    start_run("a")
    assert shard(1, 1) == ids


def test_audio_moved_between_two_shards_is_stored_once(ids):
    rows = "".join(f"{name},a/{name}\n" for name in ids)
    Path("table.csv").write_text("id,path\n" + rows)
    start_run("table.csv")
    first = shard(1, 2)
    Path("a/voice000").rename("a/zzz")
    Path("table.csv").write_text("id,path\n" + rows.replace("a/voice000", "a/zzz"))
    start_run("table.csv")
    assert first + shard(2, 2) == ids


def test_a_list_edited_during_a_run_stops_it(ids):
    voices(Path("b"), 2, 5)
    Path("list.txt").write_text(f"1 {ids[0]} {ids[1]}\n")
    planned = plan({"list": "list.txt", "test": "train"}).trials["t"]
    Path("list.txt").write_text(f"1 {ids[0]} {ids[2]}\n")
    with pytest.raises(InputError, match=r"list\.txt: has changed since this run began"):
        resolve_trials(planned.file, [], [], Path("out"), "a", "a", content=planned.content)


def test_swapping_a_lists_sides_is_a_change(ids):
    voices(Path("b"), 2, 5)
    Path("list.txt").write_text("1 x y\n")
    sides = [{"enroll": "train", "test": "b"}, {"enroll": "b", "test": "train"}]
    assert len({plan({"list": "list.txt", **each}).trials["t"].key for each in sides}) == 2


def test_prune_keeps_a_whole_folder_of_which_one_file_is_also_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    talks, other = Path("results/synthetic/talks"), Path("results/synthetic/other")
    for folder in (talks, other):
        folder.mkdir(parents=True)
        for name in ("talk.wav", "reference.rttm"):
            (folder / name).touch()
    record_in_use([str(talks)], [str(talks / "reference.rttm")])
    assert find_unused(Path()) == [other]


def test_prune_spares_a_made_list_that_the_user_has_adopted(ids):
    voices(Path("b"), 2, 5)
    Path("results/trials").mkdir(parents=True)
    for name in ("mine", "old"):
        Path(f"results/trials/{name}.txt").write_text("1 x y\n")
    planned = plan({"list": "results/trials/mine.txt", "test": "b"})
    record_in_use(all_outputs(planned), user_inputs(planned))
    assert find_unused(Path()) == [Path("results/trials/old.txt")]
