import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.errors import InputError
from xvecflow.formats.text import read_text

TEXT = "José €5.wav 0120\nNA 1e5\n"


def read(folder, content):
    (folder / "list").write_bytes(content)
    return read_text(folder / "list")


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (b"", "cp1252"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_encodings_and_line_ends(tmp_path, mark, encoding, line_end):
    assert read(tmp_path, mark + TEXT.replace("\n", line_end).encode(encoding)) == TEXT


def test_joined_files_lose_every_mark(tmp_path):
    assert read(tmp_path, TEXT.encode("utf-8-sig") * 2) == TEXT * 2


def test_utf8_keeps_the_bytes_of_a_file_name_in_another_encoding(tmp_path):
    content = "José.wav\n".encode() + b"Ren\xe9.wav\n"
    assert read(tmp_path, content).encode("utf-8", "surrogateescape") == content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x14\x00", r"\.xlsx.*CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        (b"RIFF\x24\x00\x00\x00WAVEfmt \x10\x00\x00\x00", "not a text file"),
        (b"a b\n" * 5000 + b"\0" * 512, "not a text file"),
        (TEXT.encode("utf-16")[:-1], "cut short"),
    ],
    ids=range(6),
)
def test_binary_files_are_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"list: .*{cause}"):
        read(tmp_path, content)


def test_what_is_not_a_readable_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(2**31 + 1)
    for name, cause in [("gone", "no such"), ("", "folder"), ("pipe", "a pipe"), ("huge", "limit")]:
        with pytest.raises(InputError, match=f": .*{cause}"):
            read_text(tmp_path / name)


@given(st.binary(max_size=40))
def test_any_bytes_give_text_or_a_message(tmp_path_factory, content):
    try:
        text = read(tmp_path_factory.getbasetemp(), content)
    except InputError:
        return
    assert not {"\r", "\0", "\ufeff"} & set(text)
