"""Erasure, several processes, kills, a full disk, and files that are not what they should be."""

import os
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from gallery.conftest import DIM, add_xvectors

from xvecflow import Gallery, InputError, Voice
from xvecflow.system import gallery_database, gallery_index

# Enrolls pairs of recordings without end, and prints each name once that has been acknowledged.
WRITER = """
import resource, signal, sys, time
from itertools import count
from pathlib import Path
import numpy as np
from xvecflow.errors import InputError
from xvecflow.system.gallery_store import GalleryStore, Model, StoredRecording
path, prefix, key, room = sys.argv[1:]
store = GalleryStore(Path(path), create=True)
if int(room):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path(path).stat().st_size + int(room),) * 2)
try:
    for n in count():
        name, vector = f"{prefix}{n}", np.full(4, n + 1)
        own = [StoredRecording(name, name * 200 + k, 1, None, vector) for k in "ab"]
        store.add(Model(key, "model", 4), own)
        print(name, flush=True)
        time.sleep(0.01)  # in place of embedding
except InputError as error:
    sys.exit(str(error))
"""
# The change is too large for SQLite's cache, and so reaches the file before it is committed.
HALF_WRITTEN = """
import os, signal, sys
from pathlib import Path
from xvecflow.system.gallery_database import GalleryDatabase
with GalleryDatabase(Path(sys.argv[1])).writing() as connection:
    connection.execute("UPDATE recordings SET xvector = zeroblob(4000000)")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def start_writer(path, prefix, key, room=0):
    command = [sys.executable, "-c", WRITER, path, prefix, key, str(room)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def assert_whole(path, acknowledged):
    people = Gallery(path).people()
    assert {each.name for each in people} >= set(acknowledged)
    assert {each.recordings for each in people} == {2}
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_writers_that_are_killed_lose_nothing_that_they_acknowledged(system, tmp_path):
    path, acknowledged = tmp_path / "new.db", []
    writers = [start_writer(path, prefix, system._model.key) for prefix in "abc"]
    try:
        for writer in writers:
            acknowledged += [writer.stdout.readline().strip() for _ in range(8)]
            found = system.identify(path, Voice(np.ones(DIM), 1, 1), top=10**6)
            assert {each.speaker for each in found.candidates} >= set(acknowledged)
            writer.kill()
    finally:
        for writer in writers:
            writer.kill()
            acknowledged += writer.communicate()[0].split()
    assert [writer.returncode for writer in writers] == [-signal.SIGKILL] * 3
    assert_whole(path, acknowledged)


def test_a_change_that_is_killed_half_written_is_undone(system, gallery):
    add_xvectors(gallery, system, {"ann": np.eye(DIM)[:2]})
    before = gallery.path.read_bytes()
    killed = subprocess.run([sys.executable, "-c", HALF_WRITTEN, gallery.path], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert gallery.path.read_bytes() != before
    assert_whole(gallery.path, ["ann"])
    assert gallery.path.read_bytes() == before


def test_a_full_disk_is_named_and_loses_nothing(system, gallery):
    writer = start_writer(gallery.path, "a", system._model.key, room=40_000)
    acknowledged, message = writer.communicate()
    assert "Free some space" in message
    assert len(gallery) == len(acknowledged.split()) > 0
    assert_whole(gallery.path, acknowledged.split())


def test_threads_share_a_gallery(system, gallery):
    def work(n):
        voice = Voice(np.random.default_rng(n).normal(size=DIM).astype(np.float32), 1, 2)
        add_xvectors(gallery, system, {f"p{n}": [voice.xvector]})
        found = {each.speaker: each.score for each in system.identify(gallery, voice).candidates}
        assert found[f"p{n}"] == pytest.approx(system.score(voice, voice))
        if n % 2:
            gallery.remove(f"p{n}")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(24)))
    assert {each.name for each in gallery.people()} == {f"p{n}" for n in range(0, 24, 2)}


def test_no_byte_of_a_removed_person_stays(system, gallery, files, monkeypatch):
    monkeypatch.setattr(gallery_index, "LARGE", 10)
    random = np.random.default_rng(0)
    # In a random order, so that SQLite moves rows between pages.
    people = {f"person-{n:04}-" * 9: random.normal(size=(1, DIM)) for n in random.permutation(900)}
    add_xvectors(gallery, system, people)
    gallery.enroll(system, "former name", files["ann"][0])
    gallery.rename("former name", "later name")
    names = ["later name", *list(people)[::2]]
    recordings = [each for each in gallery.recordings() if each.speaker in names]
    with closing(sqlite3.connect(gallery.path)) as connection:
        query = "SELECT name, factors FROM prepared JOIN people ON id = person"
        prepared = [factors for name, factors in connection.execute(query) if name in names]
    traces = [*map(str.encode, names), os.fsencode(files["ann"][0]), *prepared]
    traces += [each.xvector.tobytes() for each in recordings]
    before = gallery.path.read_bytes()
    assert prepared
    assert all(each in before for each in traces)
    gallery.remove(*names)
    after = gallery.path.read_bytes()
    assert [each for each in [*traces, b"former name"] if each in after] == []
    assert list(gallery.path.parent.iterdir()) == [gallery.path]
    assert len(gallery) == 450


def test_an_erasure_that_was_cut_short_is_finished_by_repeating_it(system, gallery, monkeypatch):
    add_xvectors(gallery, system, {"ann": [np.ones(DIM)], "bo": np.arange(8000).reshape(-1, DIM)})
    with monkeypatch.context() as patch:
        patch.setattr(gallery_database.GalleryDatabase, "finish_erasing", lambda _: None)
        gallery.remove("bo")
    size = gallery.path.stat().st_size
    with pytest.raises(InputError, match="not enrolled"):
        gallery.remove("bo")
    assert gallery.path.stat().st_size < size


def test_a_lock_that_is_never_released_is_named(system, gallery, monkeypatch):
    monkeypatch.setattr(gallery_database, "WAIT_SECONDS", 0.01)
    with closing(sqlite3.connect(gallery.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert gallery.people() == []
        with pytest.raises(InputError, match="locked for too long"):
            add_xvectors(gallery, system, {"ann": [np.ones(DIM)]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 2", "has gallery format 2.*Upgrade"),
        ("PRAGMA application_id = 0", "is not a gallery"),
        ("UPDATE recordings SET xvector = x'00'", "damaged.*wrong size"),
        ("UPDATE recordings SET origin = '{}'", "damaged"),
        ("DROP TABLE people", "damaged"),
        (None, "truncated or damaged"),
    ],
)
def test_a_file_that_is_not_ours_or_not_whole_is_refused_and_left_alone(
    system, gallery, change, message
):
    add_xvectors(gallery, system, {"ann": [np.ones(DIM)]})
    if change:
        with closing(sqlite3.connect(gallery.path, isolation_level=None)) as connection:
            connection.execute(change)
    else:
        os.truncate(gallery.path, 40_000)
    before = gallery.path.read_bytes()
    with pytest.raises(InputError, match=message):
        Gallery(gallery.path, create=True).voice("ann")
    assert gallery.path.read_bytes() == before


def test_a_path_may_hold_what_a_uri_may_not(tmp_path):
    path = tmp_path / os.fsdecode(b"new/a?mode=ro#b %41 \xe9.db")
    assert len(Gallery(path, create=True)) == 0
    assert list(path.parent.iterdir()) == [path]
