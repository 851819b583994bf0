"""Finding the utterance that a list means by an id and a side."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.channels import side_id, split_side_id
from xvecflow.corpus.datasets.each_channel import readable_channel_count
from xvecflow.corpus.trials.ids import IdResolver
from xvecflow.errors import InputError


class Roster(NamedTuple):
    """The ids that one side of a list may name."""

    dataset: str
    speakers: Mapping[str, str]
    """The speaker of each id."""
    audio: Mapping[str, AudioSource] = {}
    """For checking sides. It lacks the ids that were left out."""


class UtteranceFinder:
    """The channels of a recording go by its id, so that a bare file name is unique among both."""

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self._sides: dict[str, dict[int, str]] = {}
        recordings = dict.fromkeys(roster.speakers)
        for each in [each for each in recordings if "@ch" in each]:
            name, channel = split_side_id(each)
            if channel is not None:
                self._sides.setdefault(name, {})[channel] = each
                del recordings[each]
                recordings[name] = None
        self._names = list(recordings)
        self._resolver = IdResolver(self._names, roster.dataset)
        self._checked: set[tuple[str, int]] = set()

    def find(self, written: str, channel: int | None, origin: Path, line: int) -> str:
        """Return the id of what line `line` of `origin` names. `channel` counts from 0."""
        if channel is None and written in self.roster.speakers:
            return written
        name, in_id = split_side_id(written)
        if in_id is not None and self._resolver.find(written, origin, line) is not None:
            name, in_id = written, None  # a file that is itself called like a side
        if in_id is not None and channel not in (None, in_id):
            raise InputError(f"{origin}, line {line}: the side contradicts '{written}'. Mend one.")
        channel = channel if in_id is None else in_id
        position = self._resolver.find(name, origin, line)
        if position is None:
            return self._kaldi_side(name, channel, origin, line)
        found, place = self._names[position], f"{origin}, line {line}"
        sides, is_whole = self._sides.get(found, {}), found in self.roster.speakers
        if channel is None:
            if not is_whole:
                raise InputError(
                    f"{place}: '{written}' has several channels in the dataset "
                    f"'{self.roster.dataset}'. Say which in a column 'side' (for a trial's first "
                    f"id, 'enroll_side'), or write '{side_id(written, min(sides))}'."
                )
            return found
        claim = f"{place}: names channel {channel + 1} of '{name}'"
        if sides:
            if channel not in sides:
                present = " and ".join(str(each + 1) for each in sorted(sides))
                raise InputError(
                    f"{claim}, of which the dataset '{self.roster.dataset}' has only channel "
                    f"{present}. Correct the side."
                )
            return sides[channel]
        if (found, channel) not in self._checked:
            self._check_side(found, channel, claim)
            self._checked.add((found, channel))
        return found

    def _kaldi_side(self, name: str, channel: int | None, origin: Path, line: int) -> str:
        """Kaldi's recipes make a recording of each side, and name it like sw02001-B."""
        letter = "" if channel is None else "AB"[channel : channel + 1]
        for suffix in (f"-{letter}", f"_{letter}") if letter else ():
            for each in (name + suffix, name + suffix.lower()):
                if each in self.roster.speakers:
                    return each
        raise self._resolver.unknown(name, origin, line)

    def _check_side(self, found: str, channel: int, claim: str) -> None:
        audio = self.roster.audio.get(found)
        if audio is None:
            return
        if audio.channel not in (None, channel):
            raise InputError(
                f"{claim}, but the dataset '{self.roster.dataset}' reads its channel "
                f"{(audio.channel or 0) + 1}. Correct the side, or the dataset's 'channel'."
            )
        # Kaldi's commands choose the side themselves, and the id then says which.
        if not channel or (channel == 1 and found.upper().endswith(("-B", "_B"))):
            return
        count = readable_channel_count(audio)
        if count is not None and count <= channel:
            raise InputError(
                f"{claim}, whose audio has {count} channel{'s' * (count > 1)}. "
                "Correct the side, or give the audio with all its channels."
            )
