"""`speaker_from`: taking each utterance's speaker from a place in its path."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from xvecflow.corpus.names import normalize_accents
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError

logger = logging.getLogger(__name__)

_WILDCARD = re.compile(r"(\*\*/|\*+|\{\w*\})")
_EXTENSION = r"(?:\.[A-Za-z][A-Za-z0-9]{1,3})?"
_GROUP = re.compile(r"dr\d|(fe)?males?|(wo)?men|[mf]|(region|dialect|accent|group)[-_ ]?\w*", re.I)
_SPEAKER = re.compile(r"(id|s|p|spk|speaker|voice|person)[-_ ]?\d+", re.I)
_SESSION = re.compile(r"(sess(ion)?|day|take|rec|call|chapter|video).*|[\d_.-]{8,}", re.I)
_MOST_GROUPS = 12


def with_speakers_from(
    place: int | str, utterances: Sequence[Utterance], origin: object, in_folder: bool
) -> list[Utterance]:
    """Replace the speakers. In a folder, the sessions are then the folders below the speaker."""
    pattern = _compile(place)
    matches = [pattern.fullmatch(normalize_accents(each.id)) for each in utterances]
    if not in_folder and not any(matches):
        matches = [pattern.fullmatch(normalize_accents(u.audio.location)) for u in utterances]
    missed = [each.id for each, match in zip(utterances, matches, strict=True) if not match]
    if missed and len(missed) == len(utterances):
        raise InputError(
            f"{origin}: speaker_from is '{place}', which fits none of its paths. They look like "
            f"'{missed[0]}'. Correct the setting."
        )
    if missed:
        logger.warning(
            "%s: %d utterances, such as '%s', do not fit speaker_from '%s' and have no speaker.",
            *(origin, len(missed), missed[0], place),
        )

    def session(utterance: Utterance, match: re.Match[str] | None) -> str:
        if match and "session" in pattern.groupindex:
            return match["session"]
        if not in_folder:
            return utterance.session
        return "/".join(match.string[match.end("speaker") :].split("/")[1:-1]) if match else ""

    return [
        replace(each, speaker=match["speaker"] if match else "", session=session(each, match))
        for each, match in zip(utterances, matches, strict=True)
    ]


def _compile(place: int | str) -> re.Pattern[str]:
    text = "*/" * (place - 1) + "{speaker}/*" if isinstance(place, int) else place
    text = normalize_accents(text).replace("\\", "/").removeprefix("./")
    meanings = {
        "**/": "(?:.*/)?",
        "{speaker}": "(?P<speaker>[^/]+?)",
        "{session}": "(?P<session>[^/]+?)",
    }
    body = "".join(
        meanings.get(piece, "[^/]+?") if number % 2 else re.escape(piece)
        for number, piece in enumerate(_WILDCARD.split(text.rstrip("/")))
    )
    if "/" not in text:
        return re.compile(f"(?:.*/)?{body}{_EXTENSION}")
    # A dot in a folder's name starts no extension.
    return re.compile(f"{body}(?:/.*|{_EXTENSION})")


def guess_speaker_place(ids: Sequence[str]) -> int | str | None:
    """Return a likely `speaker_from` if a folder's first subfolders seem not to be speakers."""
    paths = [each.split("/") for each in ids]
    tops = {path[0] for path in paths if len(path) > 1}
    if len(tops) > 1 and all(len(path) > 2 for path in paths) and _are_groups(tops, paths):
        return 2
    # Collections of spoken digits have one folder, or one for each digit.
    if len(tops) < 2 or all(re.fullmatch(r"\d", top) for top in tops):
        return _name_in_file_names([path[-1].rpartition(".")[0] for path in paths], len(tops) < 2)
    return None


def _are_groups(tops: set[str], paths: Sequence[list[str]]) -> bool:
    """Whether the folders look like regions, each with speakers that are in no other."""
    if all(map(_GROUP.fullmatch, tops)):
        return True
    below = Counter(second for _, second in {(path[0], path[1]) for path in paths})
    return (
        len(tops) <= _MOST_GROUPS
        and len(below) >= 2 * len(tops)
        and max(below.values()) == 1
        and not any(map(_SPEAKER.fullmatch, tops))
        and not any(map(_SESSION.fullmatch, below))
        and not all(path[0] in f"{path[1]}/{path[-1]}" for path in paths)
    )


def _name_in_file_names(stems: Sequence[str], may_be_a_number: bool) -> str | None:
    """Find the field of the file names that repeats as speakers do, preferring words to numbers."""
    for mark in "_-":
        rows = [stem.split(mark) for stem in stems]
        width = len(rows[0]) if rows else 0
        if width < 2 or not all(len(row) == width and all(row) for row in rows):
            continue
        fields = [{row[at] for row in rows} for at in range(width)]
        repeating = [at for at, names in enumerate(fields) if 1 < len(names) <= len(rows) / 2]
        words = [at for at in repeating if not any(map(str.isdecimal, fields[at]))]
        if chosen := words or repeating * may_be_a_number:
            return mark.join("{speaker}" if at == chosen[0] else "*" for at in range(width))
    return None
