"""Encoding ids without white space, for Kaldi's tables and for score files."""

import re
from urllib.parse import quote

# Kaldi refuses ASCII controls, the space and byte 255 (which reaches us as a surrogate).
_REFUSED_BY_KALDI = "".join(map(chr, range(0x21))) + "\x7f\udcff"
# Python and other readers split words here too.
_OTHER_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_ESCAPES = {
    character: quote(character, errors="surrogateescape")
    for character in _REFUSED_BY_KALDI + _OTHER_SPACES
}
_CHARACTERS = {escape: character for character, escape in _ESCAPES.items()}

# A percent sign is itself escaped only where it would otherwise read as one of our escapes,
# or as an escaped one. So `a%20b` becomes `a%2520b`, while `100%` and `%41` stay.
_CODES = "|".join(escape[1:] for escape in _ESCAPES.values())
_TO_ENCODE = re.compile(f"[{re.escape(''.join(_ESCAPES))}]|%(?=(?:25)*(?:{_CODES}))")
_TO_DECODE = re.compile(f"%(?:{_CODES})|%25(?=(?:25)*(?:{_CODES}))")


def encode_key(name: str) -> str:
    """Percent-encode white space and control characters, reversibly."""
    if not name:
        raise ValueError("An empty id cannot be a key.")
    # Nearly every id passes this check, which is much faster than the regular expression.
    if name.isprintable() and " " not in name and "%" not in name:
        return name
    return _TO_ENCODE.sub(lambda found: _ESCAPES.get(found[0], "%25"), name)


def decode_key(key: str) -> str:
    return _TO_DECODE.sub(lambda found: _CHARACTERS.get(found[0], "%"), key)
