import random
import re
import shutil
import tarfile
from types import SimpleNamespace

import pytest
from recipes.mirror import archive, checksum, serving

from xvecflow.config.datasets import DownloadSettings
from xvecflow.config.validation import validate
from xvecflow.corpus.recipes.download import download_corpus
from xvecflow.errors import InputError

FILES = {f"corpus/train/{n}/a.flac": random.Random(n).randbytes(20_000) for n in range(3)}
PACKED = archive(FILES)
RESERVE = 50_000_000


class Download:
    def __init__(self, mirror, folder):
        self.mirror, self.folder = mirror, folder
        self.output, self.part = folder / "abc", folder / "abc.part"
        folder.mkdir()

    def __call__(self, content=PACKED, name="a.tar.gz", **changed):
        self.mirror.files["a.tar.gz"] = content
        settings = {"url": self.mirror.url(name), "checksum": checksum(content)} | changed
        download_corpus(DownloadSettings(**settings), self.output)
        assert list(self.folder.iterdir()) == [self.output]
        files = (path for path in self.output.rglob("*") if path.is_file())
        return {str(path.relative_to(self.output)): path.read_bytes() for path in files}

    def fails(self, message, *arguments, **changed):
        with pytest.raises(InputError, match=message):
            self(*arguments, **changed)
        assert set(self.folder.parent.rglob("*")) == {self.folder, self.part}


@pytest.fixture
def mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("xvecflow.corpus.recipes.download.PAUSES", (0, 0))
    with serving() as server:
        yield server


@pytest.fixture
def download(mirror, tmp_path):
    return Download(mirror, tmp_path / "downloads")


def free_space(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=RESERVE + size))


@pytest.mark.parametrize(
    ("mode", "algorithm"), [("w", "md5"), ("w:gz", "sha256"), ("w:bz2", "md5"), ("w:xz", "md5")]
)
def test_an_archive_becomes_a_folder(download, mode, algorithm, capsys):
    content = archive(FILES, mode)
    given = checksum(content, algorithm).upper()
    assert download(content, checksum=given, folder="corpus/train/") == FILES
    assert f"a.tar.gz [{'#' * 20}] 100%  0 of 0 MB" in capsys.readouterr().err


def test_a_terminal_gets_a_bar(download, monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert download() == FILES
    assert re.search(r"a\.tar\.gz .*━.* 100%  0 of 0 MB", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("faults", "starts"),
    [
        ([{"cut": 1000}] * 5, [0, 1000, 2000, 3000, 4000, 5000]),
        ([{"cut": 1000}, {"whole": True}], [0, 1000]),
        ([{"cut": 1000}, {"shift": -100}], [0, 1000]),
        ([{"cut": 1000}, {"shift": 100}], [0, 1000, 0]),
        ([{"cut": 1006, "chunked": True}, {"chunked": True}], [0, 1000]),
        ([{"status": 503}, {"status": 429}], [0, 0, 0]),
    ],
)
def test_a_poor_server_is_borne_with(download, mirror, faults, starts):
    mirror.faults = faults
    assert download() == FILES
    assert mirror.starts == starts


@pytest.mark.parametrize(
    ("earlier", "starts"),
    [
        (PACKED[:5000], [5000]),
        (PACKED, []),
        (b"wrong", [5, 0]),
        (bytes(len(PACKED)), [len(PACKED), 0]),
        (PACKED + b"more", [len(PACKED) + 4, 0]),
    ],
    ids=["begun", "whole", "wrong", "whole and wrong", "too long"],
)
def test_an_earlier_part_is_used_if_it_is_right(download, mirror, earlier, starts):
    download.part.write_bytes(earlier)
    assert download(name="moved/a.tar.gz") == FILES
    assert mirror.starts == starts


def test_a_repeated_command_goes_on_where_the_last_gave_up(download, mirror):
    mirror.faults = [{"cut": 7000}, {"status": 500}, {"status": 500}]
    download.fails(r"answered 500\. Repeat the command .* save it as .*abc\.part")
    assert download() == FILES
    assert mirror.starts == [0, 7000, 7000, 7000]


def test_a_server_that_always_starts_again_and_breaks_off_is_given_up(download, mirror):
    mirror.faults = [{"cut": 1000, "whole": True}] * 9
    download.fails("closed early")
    assert len(mirror.starts) == 3


def test_a_server_that_does_not_answer_is_given_up(download, mirror, monkeypatch):
    monkeypatch.setattr("xvecflow.corpus.recipes.download.TIMEOUT", 0.05)
    mirror.shutdown()
    download.fails(r"the connection failed \(timed out\)")


def test_a_missing_file_is_asked_for_once(download, mirror):
    download.fails(r"b\.tar: the server answered 404\. Check `url`", name="b.tar")
    assert mirror.starts == [0]


def test_a_wrong_checksum_unpacks_and_keeps_nothing(download):
    download.fails(f"is {checksum(PACKED)}, not md5:0000", checksum="md5:" + "0" * 32)
    assert download.part.read_bytes() == b""


def special(kind, target=""):
    entry = tarfile.TarInfo()
    entry.type, entry.linkname = kind, target
    return entry


def test_entries_that_could_leave_the_folder_are_refused(download, tmp_path):
    for entry, message in [
        ({"../outside": b"x"}, "leads outside"),
        ({"corpus/../../outside": b"x"}, "leads outside"),
        ({str(tmp_path / "outside"): b"x"}, "leads outside"),
        ({"up": special(tarfile.SYMTYPE, ".."), "up/outside": b"x"}, "'up' is a link"),
        ({"hard": special(tarfile.LNKTYPE, "../abc.part")}, "'hard' is a link"),
        ({"pipe": special(tarfile.FIFOTYPE)}, "special file"),
    ]:
        download.fails(message, archive(FILES | entry))


def test_an_archive_does_not_choose_dangerous_permissions(download):
    entry = special(tarfile.REGTYPE)
    entry.mode = 0o6777
    download(archive({"program": entry}))
    assert (download.output / "program").stat().st_mode & 0o7022 == 0


@pytest.mark.parametrize("content", [b"<html>Sign in</html>", PACKED[:30_000]], ids=["page", "cut"])
def test_what_is_no_archive_is_named(download, content):
    download.fails("is not a whole tar archive", content)


def test_a_wrong_folder_costs_no_second_download(download, mirror):
    download.fails("no folder 'corpus/trian'. Did you mean 'corpus/train'", folder="corpus/trian")
    assert download(folder="corpus/train") == FILES
    assert mirror.starts == [0]


@pytest.mark.parametrize("fault", [{}, {"chunked": True}])
def test_a_download_larger_than_the_disk_is_stopped(download, mirror, monkeypatch, fault):
    mirror.faults = [fault]
    free_space(monkeypatch, 30_000)
    download.fails("is larger than the 0 MB")
    assert download.part.stat().st_size <= 30_000


@pytest.mark.parametrize(
    "files", [{"zeros": bytes(3_000_000)}, dict.fromkeys(map(str, range(600)), b"")]
)
def test_an_archive_that_unpacks_to_more_than_the_disk_is_refused(download, monkeypatch, files):
    free_space(monkeypatch, 2_000_000)
    download.fails("unpacks to more than the 2 MB", archive(files))


def test_what_a_killed_job_half_unpacked_is_removed(download):
    (download.folder / ".abc.0a1b2c3d.partial" / "corpus").mkdir(parents=True)
    assert download() == FILES


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"url": "file:///corpora/a.tar"}, "url: should start with https://"),
        ({"url": "http://127.0.0.1/a b.tar"}, "url: should have no password, and %-escapes"),
        ({"url": "http://127.0.0.1:port/a.tar"}, "url: Port could not"),
        ({"checksum": "0" * 32}, "checksum: should be 'md5:' and 32"),
        ({"folder": "../.."}, "folder: should start inside the archive"),
    ],
)
def test_faulty_settings_are_named(changed, message):
    settings = {"url": "http://127.0.0.1/a.tar", "checksum": checksum(b"")} | changed
    with pytest.raises(InputError, match=message):
        validate(DownloadSettings, settings, "my.yaml")
