import os
import shutil

import pytest

from xvecflow.corpus.datasets.fingerprint import fingerprint, record_checksums, scan_files
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.errors import InputError


@pytest.fixture
def corpus(tmp_path):
    for name in ("a/1.wav", "a/2.wav", "b/1.wav"):
        (tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "corpus" / name).write_text(name)
    return tmp_path / "corpus"


def name_of(folder):
    """Name the audio as a run does, and then remember it as the run's first job does."""
    utterances = list_dataset(folder, allow_commands=True).utterances
    found, memory = scan_files(utterances), folder.parent / "memory"
    name = fingerprint(found, memory)
    record_checksums(utterances, found.state, memory, "corpus")
    return name


def test_touched_or_moved_audio_keeps_its_name(corpus):
    name = name_of(corpus)
    os.utime(corpus / "a/1.wav", (5, 5))
    assert name_of(corpus) == name
    assert name_of(shutil.move(corpus, corpus.with_name("moved"))) == name


def test_replaced_audio_of_the_same_size_gets_a_new_name_until_it_is_put_back(corpus):
    name = name_of(corpus)
    (corpus / "a/1.wav").write_text("7 bytes")
    os.utime(corpus / "a/1.wav", (5, 5))
    assert name_of(corpus) != name
    (corpus / "a/1.wav").write_text("a/1.wav")
    assert name_of(corpus) == name


def test_other_audio_of_the_same_sizes_and_times_is_not_mistaken_for_it(corpus):
    twin = shutil.copytree(corpus, corpus.with_name("twin"))
    (twin / "a/1.wav").write_text("7 bytes")
    shutil.copystat(corpus / "a/1.wav", twin / "a/1.wav")
    assert name_of(twin) != name_of(corpus)


def test_added_and_relabelled_audio_gets_a_new_name(corpus):
    names = [name_of(corpus)]
    (corpus / "b/2.wav").write_text("new")
    names.append(name_of(corpus))
    (corpus / "b").rename(corpus / "c")
    assert len({*names, name_of(corpus)}) == 3


def test_a_file_that_a_command_reads_is_watched(corpus):
    (corpus / "wav.scp").write_text(f"u cat {corpus}/a/1.wav |\n")
    name = name_of(corpus)
    (corpus / "a/1.wav").write_text("other audio")
    assert name_of(corpus) != name


def test_a_change_after_the_run_began_stops_it(corpus):
    utterances = list_dataset(corpus).utterances
    state = scan_files(utterances).state
    (corpus / "a/1.wav").write_text("other audio")
    with pytest.raises(InputError, match="corpus: has changed since this run began"):
        record_checksums(utterances, state, corpus.parent / "memory", "corpus")
