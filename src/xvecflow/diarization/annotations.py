"""Matching a dataset's recordings to the user's reference RTTM, UEM and speaker counts."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from xvecflow.config.datasets import FROM_REFERENCE, RttmSettings
from xvecflow.corpus.channels import parse_channel, split_side_id
from xvecflow.corpus.names import normalize_accents
from xvecflow.corpus.recordings import Recording, by_side, group_recordings, write_recordings
from xvecflow.corpus.utterances import Utterance, read_utterances
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.formats.rttm import Span, Turn, read_rttm, read_speaker_counts, read_uem
from xvecflow.formats.tsv import read_tsv

logger = logging.getLogger(__name__)

Value = TypeVar("Value")
Timed = TypeVar("Timed", Turn, Span)


class Annotations(NamedTuple):
    """The content of the three files, by the recording's name. A missing file gives an empty
    one."""

    turns: dict[str, list[Turn]]
    scored: dict[str, list[Span]]
    counts: dict[str, int]

    @classmethod
    def read(cls, files: RttmSettings, by_channel: bool = False) -> Self:
        counts = counts_file(files)
        found = cls(
            read_rttm(Path(files.reference), by_channel) if files.reference else {},
            read_uem(Path(files.uem), by_channel) if files.uem else {},
            read_speaker_counts(Path(counts)) if counts else {},
        )
        for file, content in zip((files.reference, files.uem, counts), found, strict=True):
            if file and not content:
                raise InputError(f"{file}: names no recording. Check the path.")
        return found

    def of_sides(self, names: Collection[str], files: RttmSettings) -> Self:
        """Map the RTTM and UEM entries to the dataset's `names` for each channel."""
        turns = by_side(self.turns, names, files.reference)
        return self._replace(turns=turns, scored=by_side(self.scored, names, files.uem))

    def on_channels(self, channels: Mapping[str, int | None], files: RttmSettings) -> Self:
        """Where a file tells a recording's channels apart, keep the one in `channels`."""
        chosen = {name: each for name, each in channels.items() if each is not None}
        if not chosen:
            return self
        split = self.read(files, by_channel=True)
        turns = self.turns | _of_own_channel(split.turns, chosen)
        return self._replace(
            turns=turns, scored=self.scored | _of_own_channel(split.scored, chosen)
        )

    @property
    def content(self) -> str:
        return digest(*self)


def _of_own_channel(
    by_channel: Mapping[str, list[Timed]], channels: Mapping[str, int]
) -> dict[str, list[Timed]]:
    """Most files have a 1 in every line, whichever channel is read, so those are left alone."""
    sides: dict[str, dict[int, list[Timed]]] = {}
    for key, items in by_channel.items():
        name, _, cell = key.rpartition("@ch")
        if normalize_accents(name) in channels and (channel := parse_channel(cell)) is not None:
            sides.setdefault(name, {}).setdefault(channel, []).extend(items)
    return {
        name: sorted(own.get(channels[normalize_accents(name)], []))
        for name, own in sides.items()
        if len(own) > 1
    }


def counts_file(settings: RttmSettings) -> str | None:
    speakers = settings.speakers
    return speakers if isinstance(speakers, str) and speakers != FROM_REFERENCE else None


def list_recordings(
    tables: list[Path],
    output: Path,
    name: str,
    settings: RttmSettings,
    content: str | None = None,
    kept: Path | None = None,
    by_channel: bool = False,
) -> None:
    """Match the dataset called `name` to its annotations. `kept` is its table after any cuts."""
    annotations = Annotations.read(settings, by_channel)
    if content not in (None, annotations.content):
        raise InputError(f"datasets.{name}: an annotation changed during this run. Repeat it.")
    utterances = [each for table in tables for each in read_utterances(table)]
    if kept:
        # Skipped audio stays, since its speech counts as missed.
        listed = (kept, kept.with_name("skipped.tsv"))
        ids = {row["utterance"] for table in listed for row in read_tsv(table)}
        utterances = [each for each in utterances if each.id in ids]
    write_recordings(output, annotate(utterances, annotations, settings, by_channel))


def annotate(
    utterances: Sequence[Utterance],
    annotations: Annotations,
    settings: RttmSettings,
    by_channel: bool = False,
) -> list[Recording]:
    """Give each recording its reference, scored regions and speaker count.

    `by_channel` is for a dataset with `channel: each`, whose annotations were read by channel.
    """
    grouped = group_recordings(utterances, by_channel)
    recordings = [recording for recording, _ in grouped]
    places = {normalize_accents(name): n for n, (_, names) in enumerate(grouped) for name in names}
    read = {each.id: each.audio.channel for each in utterances}
    channels = {name: read[recordings[n].utterances[0]] for name, n in places.items()}
    rename = annotations.of_sides if by_channel else annotations.on_channels
    annotations = rename(channels, settings)
    turns = _matched(annotations.turns, places, settings.reference)
    scored = _matched(annotations.scored, places, settings.uem)
    counts = _matched(annotations.counts, places, counts_file(settings))
    for written in annotations.turns:
        # So that other tools can score our RTTM against the same reference.
        if normalize_accents(written) in places:
            recordings[places[normalize_accents(written)]].name = written
    if by_channel:
        _require_sides_apart(recordings, turns, settings.reference)
    for n, recording in enumerate(recordings):
        recording.file_id = _file_id(recording) if by_channel else None
        if n in (scored or turns):
            recording.reference, recording.scored = turns.get(n, []), scored.get(n)
        if settings.speakers == FROM_REFERENCE:
            annotated = recording.model_copy(update={"reference": turns.get(n)})
            recording.speakers = len(annotated.reference_speakers) or None
        else:
            recording.speakers = (
                settings.speakers if type(settings.speakers) is int else counts.get(n)
            )
    if turns and (left := [each.name for each in recordings if each.reference is None]):
        file = settings.uem or settings.reference
        logger.warning("%s: lacks %d recordings, such as %s: not scored.", file, len(left), left[0])
    if empty := [recordings[n].name for n, each in turns.items() if not each]:
        logger.warning(
            "%s: the files of %d recordings, such as %s, are empty: taken to have no speech.",
            settings.reference,
            len(empty),
            empty[0],
        )
    if settings.speakers and (left := [each.name for each in recordings if not each.speakers]):
        logger.warning(
            "%d recordings, such as %s, have their speakers estimated.", len(left), left[0]
        )
    return recordings


def _file_id(recording: Recording) -> str | None:
    whole, side = split_side_id(recording.name)
    return None if side is None else whole


def _require_sides_apart(
    recordings: list[Recording], turns: Mapping[int, object], file: str | None
) -> None:
    others = [each for each in recordings if each.channel > 1]
    if turns and others and all(recordings[n].channel == 1 for n in turns):
        raise InputError(
            f"{file}: has turns on channel 1 only, but the dataset is read by channel, as in "
            f"'{others[0].name}'. Give each turn's channel in the third column, or remove "
            "'channel: each'."
        )


def _matched(
    values: Mapping[str, Value], places: Mapping[str, int], file: str | None
) -> dict[int, Value]:
    found: dict[int, Value] = {}
    for name, value in values.items():
        place = places.get(normalize_accents(name))
        if place in found:
            raise InputError(f"{file}: '{name}' is a second name for one recording. Use one.")
        if place is not None:
            found[place] = value
    unknown = [name for name in values if normalize_accents(name) not in places]
    if unknown and not found:
        raise InputError(
            f"{file}: names none of its dataset's recordings: it has names like '{unknown[0]}', "
            f"and the dataset like '{next(iter(places), '')}'. Make them agree."
        )
    if unknown:
        logger.warning(
            "%s: %d recordings, such as %s, are not in its dataset.", file, len(unknown), unknown[0]
        )
    return found
