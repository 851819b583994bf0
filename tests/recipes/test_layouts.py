from pathlib import Path

import pytest
from recipes import miniatures
from recipes.miniatures import IN_SITW, VIDEOS, VOX1_DEV, VOX1_TEST, VOX2_DEV, VOX2_TEST

from xvecflow.corpus.datasets.listing import list_dataset, read_speakers
from xvecflow.errors import InputError


def listed(root, subset):
    utterances = list_dataset(Path(f"{root}#{subset}")).utterances
    assert all(Path(each.audio.location).is_file() for each in utterances)
    return [(each.id, each.speaker, each.session) for each in utterances]


def clips(speakers, suffix="wav"):
    return sorted((f"{s}/{v}/00001.{suffix}", s, v) for s in speakers for v in VIDEOS)


@pytest.mark.parametrize(
    ("dev", "test"),
    [
        ("wav", "wav"),
        ("dev/wav", "test/wav"),
        ("wav", "test/wav"),
        ("vox1_dev_wav/wav", "vox1_test_wav/wav"),
        ("dev/wav", "dev/wav"),
        ("voxceleb1_wav", "voxceleb1_wav"),
        ("", ""),
    ],
)
def test_voxceleb1_test_speakers_are_never_in_dev(tmp_path, dev, test):
    miniatures.voxceleb1(tmp_path, dev, test)
    assert listed(tmp_path, "voxceleb1-dev") == clips(VOX1_DEV)
    assert listed(tmp_path, "voxceleb1-test") == clips(VOX1_TEST)
    assert listed(tmp_path, "voxceleb1") == clips(VOX1_DEV | VOX1_TEST)


@pytest.mark.parametrize(
    ("dev", "test", "meta"),
    [
        ("dev/aac", "aac", False),
        ("dev/aac", "test/aac", False),
        ("dev/dev/aac", "test/aac", False),
        ("dev/wav", "test/wav", False),
        ("aac", "aac", True),
        ("dev/aac", "dev/aac", True),
    ],
)
def test_voxceleb2_is_split_by_its_table_or_else_its_folders(tmp_path, dev, test, meta):
    suffix = "wav" if dev.endswith("wav") else "m4a"
    miniatures.voxceleb2(tmp_path, dev, test, suffix)
    if meta:
        miniatures.voxceleb2_meta(tmp_path)
    assert listed(tmp_path, "voxceleb2-dev") == clips(VOX2_DEV, suffix)
    assert listed(tmp_path, "voxceleb2-test") == clips(VOX2_TEST, suffix)
    assert listed(tmp_path, "voxceleb2") == clips(VOX2_DEV | VOX2_TEST, suffix)


def test_both_releases_may_share_a_folder(tmp_path):
    miniatures.voxceleb2(miniatures.voxceleb1(tmp_path), "wav", "wav", "wav")
    assert listed(tmp_path, "voxceleb1-dev") == clips(VOX1_DEV)
    assert listed(tmp_path, "voxceleb2") == clips(VOX2_DEV | VOX2_TEST)
    with pytest.raises(InputError, match=r"cannot be told apart\. Put vox2_meta\.csv there"):
        listed(tmp_path, "voxceleb2-dev")


def test_a_converted_clip_is_read_once(tmp_path):
    miniatures.voxceleb2(tmp_path)
    miniatures.celebrities(tmp_path / "dev" / "wav", ["id00012"], "wav")
    miniatures.celebrities(tmp_path / "dev" / "aac", ["id00015"], "wav")
    expected = clips({"id00012", "id00015"}) + clips({"id09272"}, "m4a")
    assert listed(tmp_path, "voxceleb2-dev") == expected


def test_a_partial_or_wrong_corpus_is_noticed(tmp_path, caplog):
    miniatures.celebrities(tmp_path / "wav", VOX1_DEV, "wav")
    listed(tmp_path, "voxceleb1-dev")
    assert "has 4 speakers of VoxCeleb1 dev, not the usual 1211" in caplog.text
    for subset, message in [
        ("voxceleb1-test", "holds no audio of VoxCeleb1 test"),
        ("voxceleb2", "holds no speakers of VoxCeleb2"),
        ("sitw-core", "Name SITW's dev or eval folder"),
        ("vox1", "may only add: voxceleb1, "),
    ]:
        with pytest.raises(InputError, match=message):
            listed(tmp_path, subset)


def test_a_folder_with_a_hash_in_its_name_is_a_folder(tmp_path):
    (tmp_path / "take").mkdir()
    miniatures.celebrities(tmp_path / "take#voxceleb1", ["ann"], "wav")
    assert listed(tmp_path / "take", "voxceleb1") == clips(["ann"])


@pytest.mark.parametrize("separator", ["\t", ","])
def test_the_overlap_with_sitw_is_turned_from_names_into_ids(tmp_path, separator):
    meta = miniatures.voxceleb1(tmp_path) / "vox1_meta.csv"
    meta.write_text(meta.read_text().replace("\t", separator))
    assert set(read_speakers(tmp_path / "voxceleb1_sitw_overlap.txt")) == IN_SITW


def test_an_overlap_that_would_exclude_too_few_stops_the_run(tmp_path):
    overlap = miniatures.voxceleb1(tmp_path) / "voxceleb1_sitw_overlap.txt"
    for names, message in [("", "is empty"), ("id10001\nAdam_Beech", "Did you mean 'Adam_Beach'")]:
        overlap.write_text(names)
        with pytest.raises(InputError, match=message):
            read_speakers(overlap)
    (tmp_path / "vox1_meta.csv").unlink()
    with pytest.raises(InputError, match=r"Put vox1_meta\.csv"):
        read_speakers(overlap)
    overlap.write_text("id10001\n")
    assert read_speakers(overlap) == ["id10001"]


def test_sitw_core_is_labelled_and_leaves_out_the_other_conditions(tmp_path):
    dev = miniatures.sitw(tmp_path) / "dev"
    found = listed(dev, "sitw-core")
    assert len(found) == 9
    others = set(listed(dev, "sitw")) - set(found)
    assert sorted(name[-6] for name, _, _ in others) == [*"aaammm"]
    assert found[:3] == [
        ("audio/pntre.flac", "PNTR", "605273"),
        ("audio/pntrt.flac", "PNTR", "605274"),
        ("audio/pntru.flac", "PNTR", "605275"),
    ]
    (dev / "keys" / "meta.lst").unlink()
    assert listed(dev, "sitw-core") == [(name, "", "") for name, _, _ in found]
    (dev / "lists" / "enroll-core.lst").write_text("\n01200\n")
    with pytest.raises(InputError, match="line 2: should start with 'model file'"):
        listed(dev, "sitw-core")
