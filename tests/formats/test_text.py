import codecs
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.formats.text import read_text, read_utf8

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
        (codecs.BOM_UTF32_BE, "utf-32-be"),
    ],
)
def test_encodings_and_line_ends(tmp_path, mark, encoding, line_end):
    assert read(tmp_path, mark + TEXT.replace("\n", line_end).encode(encoding)) == TEXT


def test_joined_files_lose_every_mark(tmp_path):
    assert read(tmp_path, TEXT.encode("utf-8-sig") * 2) == TEXT * 2


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    [
        "Zoë\n",
        "José;0120\n",
        "ÉÈ,José,é\n",
        "NA\tÑuño\nÉloïse\t€5\n",
        "Åsa",
        "id10001/x_-Y/0001.wav.wav;0120.wav;€5.wav\n",
        "a.wav ann\n" * 2000 + "b.wav Müller\n" + "c.wav bo\n" * 3000,
    ],
    ids=range(7),
)
def test_a_few_accented_names(tmp_path, text, encoding):
    assert read(tmp_path, text.encode(encoding)) == text


@given(st.text(st.characters(exclude_categories=["Cc", "Cs", "Cf"], include_characters="\n\t")))
def test_valid_utf8_is_never_misread(tmp_path_factory, text):
    for encoding in ("utf-8", "utf-8-sig"):
        assert read(tmp_path_factory.getbasetemp(), text.encode(encoding)) == text


def test_our_own_files_keep_the_bytes_of_a_file_name_in_another_encoding(tmp_path):
    write_text(tmp_path / "own", "José.wav\nRen\udce9.wav\n")
    assert read_utf8(tmp_path / "own") == "José.wav\nRen\udce9.wav\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"PK\x03\x04\x14\x00", r"\.xlsx.*CSV"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "Excel"),
        (b"\x1f\x8b\x08\x00", "gzip"),
        (b"RIFF\x24\x00\x00\x00WAVEfmt \x10\x00\x00\x00", "not a text file"),
        (b"a b\n" * 5000 + b"\0" * 512, "not a text file"),
        (TEXT.encode("utf-16")[:-1], "cut short"),
        (b"a b\nc \0d e\n\n", "not a text file"),
    ],
    ids=range(7),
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


@pytest.mark.parametrize("name", ["José", "Łukasz"])
def test_utf8_keeps_the_bytes_of_a_file_name_in_another_encoding(tmp_path, name):
    content = f"{name}.wav\n".encode() + b"Ren\xe9.wav\n"
    assert read(tmp_path, content).encode("utf-8", "surrogateescape") == content


def test_text_in_another_encoding_is_not_taken_for_utf16(tmp_path):
    with pytest.raises(InputError, match="not a text file in UTF-8"):
        read(tmp_path, "Müller\r\nann\r\nbob\r\n".encode("cp850"))
