"""VoxCeleb 1 and 2, however their archives were unpacked, and their tables of speakers.

The speaker's id decides between dev and test, and the folder does not: VoxCeleb1's dev and test
archives both unpack to `wav/`, and some recipes copy VoxCeleb2 into it too.
"""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from xvecflow.corpus.datasets.folder import list_speakers
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.text import read_text

logger = logging.getLogger(__name__)


Release = Literal[1, 2]
Part = Literal["all", "dev", "test"]

_IDS = {1: re.compile(r"id1\d{4}"), 2: re.compile(r"id0\d{4}")}
_PUBLISHED_SPEAKERS = {
    1: {"all": 1251, "dev": 1211, "test": 40},
    2: {"all": 6112, "dev": 5994, "test": 118},
}
_VOXCELEB1_TEST = frozenset(f"id{number}" for number in range(10270, 10310))

# Archives are unpacked in place, into dev/ and test/, or into folders of their own names.
_DEV_FOLDERS = ("dev", "vox1_dev_wav", "vox2_dev_aac", "vox2_aac")
_OTHER_FOLDERS = ("test", "vox1_test_wav", "vox2_test_aac", "")
_INSIDE = ("wav", "aac", "dev/aac", "voxceleb1_wav", "")
VOXCELEB1_META = "vox1_meta.csv"
VOXCELEB2_META = "vox2_meta.csv"
SITW_OVERLAP = "voxceleb1_sitw_overlap.txt"
_ANY_ID = re.compile(r"id\d{5}")


def list_voxceleb(release: Release, part: Part, root: Path, channel: int | None) -> Listing:
    """Ids are `speaker/video/file`, as in the trial lists."""
    places = _speakers_by_place(release, root, _DEV_FOLDERS + _OTHER_FOLDERS)
    if not places:
        raise InputError(
            f"{root}: holds no speakers of VoxCeleb{release}. Name the folder above "
            + ("wav/id10001/ or dev/wav/id10001/." if release == 1 else "dev/aac/id00012/.")
        )
    belongs = _membership(release, part, root)
    listings = [
        list_speakers(place, set(filter(belongs, speakers)), channel)
        for place, speakers in places.items()
    ]
    utterances = _one_of_each([each for listing in listings for each in listing.utterances])
    name = f"VoxCeleb{release}" + ("" if part == "all" else f" {part}")
    if not utterances:
        raise InputError(f"{root}: holds no audio of {name}. Unpack its archive there.")
    found, published = len({u.speaker for u in utterances}), _PUBLISHED_SPEAKERS[release][part]
    if found != published:
        logger.warning("%s: has %d speakers of %s, not the usual %d.", root, found, name, published)
    return Listing(utterances, [row for listing in listings for row in listing.left_out])


def _speakers_by_place(
    release: Release, root: Path, folders: tuple[str, ...]
) -> dict[Path, list[str]]:
    places = {}
    for place in dict.fromkeys(root / folder / inside for folder in folders for inside in _INSIDE):
        try:
            names = os.listdir(place)  # noqa: PTH208 (only names are wanted)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise InputError(f"{place}: cannot be read: {error.strerror}.") from None
        if speakers := list(filter(_IDS[release].fullmatch, names)):
            places[place] = speakers
    return places


def _membership(release: Release, part: Part, root: Path) -> Callable[[str], bool]:
    if part == "all":
        return lambda _: True
    if release == 1 or (root / VOXCELEB2_META).exists():
        test = _VOXCELEB1_TEST if release == 1 else voxceleb2_test_speakers(root / VOXCELEB2_META)
        return lambda speaker: (speaker in test) == (part == "test")
    dev = set().union(*_speakers_by_place(release, root, _DEV_FOLDERS).values())
    if not dev:
        raise InputError(
            f"{root}: has no dev/ folder, so VoxCeleb2's dev and test speakers cannot be told "
            f"apart. Put {VOXCELEB2_META} there."
        )
    return lambda speaker: (speaker in dev) == (part == "dev")


def _one_of_each(utterances: list[Utterance]) -> list[Utterance]:
    """Keep one file for each clip that was unpacked twice or converted, preferring WAV."""
    chosen: dict[str, Utterance] = {}
    for each in sorted(utterances, key=lambda each: not each.id.endswith(".wav")):
        chosen.setdefault(each.id.rpartition(".")[0], each)
    if copies := len(utterances) - len(chosen):
        logger.info("%d files are further copies of a clip, and are not read.", copies)
    return list(chosen.values())


def voxceleb2_test_speakers(meta: Path) -> frozenset[str]:
    test = frozenset(speaker for speaker, cells in _read_meta(meta).items() if "test" in cells)
    if not test:
        raise InputError(f"{meta}: puts no speaker in the set 'test'. Fetch the file again.")
    return test


def voxceleb1_ids(names: list[str], origin: Path) -> list[str]:
    """Translate the celebrities' names in the list `origin` into VoxCeleb1 speaker ids."""
    if not names:
        raise InputError(f"{origin}: is empty. Fetch it again from openslr.org/49.")
    if all(map(_ANY_ID.fullmatch, names)):
        return names
    meta = origin.with_name(VOXCELEB1_META)
    if not meta.exists():
        raise InputError(
            f"{origin}: gives names, and VoxCeleb1's folders are ids. "
            f"Put {VOXCELEB1_META}, from openslr.org/49, beside it."
        )
    ids = {name: speaker for speaker, cells in _read_meta(meta).items() for name in cells[:2]}
    for name in names:
        if name not in ids:
            hint = did_you_mean(name, ids) or " Write their id instead."
            raise InputError(f"{origin}: '{name}' is not in {meta}.{hint}")
    return [ids[name] for name in names]


def _read_meta(meta: Path) -> dict[str, list[str]]:
    """Return each speaker's cells. Copies of these tables differ in separator and columns."""
    rows = {}
    for line in read_text(meta).splitlines():
        cells = [cell.strip(' "') for cell in line.split("\t" if "\t" in line else ",")]
        if speaker := next(filter(_ANY_ID.fullmatch, cells), None):
            rows[speaker] = cells
    return rows
