import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xvecflow.formats.keys import decode_key, encode_key

PIECES = [*"%25 0a\t\n\0\xa0\u2003é\udcff\udce9", "25", "20", "%20", "%C2", "%A0", "%E2%80", "FF"]


@pytest.mark.parametrize(
    "name", ["id1/a-b.wav", "0120", "NA", "née", "100%", "%41", "%25", "%2", "a|b;$(c)", "\udce9"]
)
def test_ordinary_ids_stay(name):
    assert encode_key(name) == decode_key(name) == name


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("a b", "a%20b"),
        ("\t\r\n\x7f\udcff", "%09%0D%0A%7F%FF"),
        ("a\xa0b", "a%C2%A0b"),
        ("a%20b", "a%2520b"),
        ("a%2520b", "a%252520b"),
        ("5% b", "5%%20b"),
    ],
)
def test_escapes(name, key):
    assert encode_key(name) == key
    assert decode_key(key) == name


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_a_key_is_one_word_that_gives_back_its_id(name):
    key = encode_key(name)
    assert key.split() == [key]
    assert decode_key(key) == name


def test_nothing_that_python_calls_space_survives():
    spaces = "".join(filter(str.isspace, map(chr, range(sys.maxunicode + 1))))
    assert not set(encode_key(spaces)) & set(spaces)


def test_an_empty_id_is_refused():
    with pytest.raises(ValueError, match="empty"):
        encode_key("")
