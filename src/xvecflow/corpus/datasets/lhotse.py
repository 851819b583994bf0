"""Lhotse's manifests: recordings with their supervisions, or cuts."""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from xvecflow.audio.source import AudioSource
from xvecflow.corpus.channels import side_id
from xvecflow.corpus.datasets.paths import REFUSED_COMMAND, find_paths, locate_files, refuse_url
from xvecflow.corpus.names import nearest_id, refuse_duplicates, speaker_names
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError
from xvecflow.formats.json_records import Record, has_json_name, read_records
from xvecflow.formats.table import Table

logger = logging.getLogger(__name__)

_RECORDINGS, _SUPERVISIONS, _CUTS = "recordings", "supervisions", "cuts"
_SUFFIXES = (".jsonl.gz", ".jsonl", ".json.gz", ".json")
_PLAIN_CUTS = ("MonoCut", "MultiCut", "Cut")


def lhotse_kind(record: Record) -> str | None:
    """Return the kind of manifest that starts with this record, or None if it is not lhotse's."""
    fields = record.fields
    if "supervisions" in fields or str(fields.get("type")).endswith("Cut"):
        return _CUTS
    if "sources" in fields and "sampling_rate" in fields:
        return _RECORDINGS
    has_audio = fields.keys() & {"audio_filepath", "wav", "path", "file", "audio"}
    return _SUPERVISIONS if "recording_id" in fields and not has_audio else None


def partner_of(path: Path) -> Path | None:
    """Find the supervisions beside a file of recordings, or the reverse, by their names."""
    for own, other in ((_RECORDINGS, _SUPERVISIONS), (_SUPERVISIONS, _RECORDINGS)):
        if own in path.name and has_json_name(path):
            name = other.join(path.name.rsplit(own, 1))
            stem = name[: name.lower().rfind("json") - 1]
            options = map(path.with_name, (name, *(stem + suffix for suffix in _SUFFIXES)))
            if found := next(filter(os.path.isfile, options), None):
                return found
    return None


def manifests_in(folder: Path) -> list[Path]:
    """Return a folder's files of recordings or, if it has none, its files of cuts."""
    files = [each for each in sorted(folder.glob("[!.]*.json*")) if has_json_name(each)]
    recordings, cuts = ([f for f in files if kind in f.name] for kind in (_RECORDINGS, _CUTS))
    return recordings or cuts


class _Track(NamedTuple):
    """Where one channel of a recording is."""

    audio: AudioSource
    width: int
    """The number of channels in that file."""
    line: int


class _Row(NamedTuple):
    id: str
    speaker: str
    recording: str
    audio: AudioSource
    line: int
    """Its line in the supervisions or cuts. `source_line` is that of its recording."""
    source_line: int


def list_lhotse(
    path: Path,
    kind: str,
    records: Iterable[Record],
    allow_commands: bool,
    channel: int | None,
    data_root: str | None,
) -> list[Utterance]:
    """List the manifest `path`, whose records are given, together with its partner."""
    reader = _Reader(allow_commands, channel)
    partner = None if kind == _CUTS else partner_of(path)
    labels = sources = path
    if kind == _CUTS:
        rows = _with_distinct_ids([row for cut in records for row in reader.rows_of_cut(cut)])
    elif partner and kind == _RECORDINGS:
        labels, rows = partner, reader.rows_of_pair(records, read_records(partner), path, partner)
    elif partner:
        sources, rows = partner, reader.rows_of_pair(read_records(partner), records, partner, path)
    elif kind == _RECORDINGS:
        rows = [row for recording in records for row in reader.rows_of_recording(recording)]
    else:
        raise InputError(
            f"{path}: holds lhotse's supervisions, but their recordings are not beside it. Name "
            "the two alike, as in supervisions_train.jsonl.gz and recordings_train.jsonl.gz."
        )
    table = Table.of_rows(labels, [], [[]] * len(rows), [row.line for row in rows])
    refuse_duplicates(table, [row.id for row in rows], "Remove or rename one.")
    speakers = speaker_names(table, [row.speaker for row in rows])
    table = Table.of_rows(sources, [], [[]] * len(rows), [row.source_line for row in rows])
    written = ["" if row.audio.is_command else row.audio.location for row in rows]
    paths, bases = find_paths(table, written, data_root)
    files = locate_files(table, paths, first_wins=True, bases=bases)
    audios = [
        replace(r.audio, location=f or r.audio.location) for r, f in zip(rows, files, strict=True)
    ]
    return list(map(Utterance, (r.id for r in rows), speakers, (r.recording for r in rows), audios))


class _Reader(NamedTuple):
    allow_commands: bool
    channel: int | None
    """The dataset's `channel`, which chooses where a manifest names several."""

    def rows_of_pair(
        self,
        recordings: Iterable[Record],
        supervisions: Iterable[Record],
        recordings_file: Path,
        supervisions_file: Path,
    ) -> list[_Row]:
        tracks: dict[str, dict[str, _Track]] = {}
        for recording in recordings:
            if (name := _required(recording, "id")) in tracks:
                raise recording.error(f"duplicate id '{name}'. Remove or rename one.")
            tracks[name] = self._tracks(recording)
        rows = []
        for each in supervisions:
            if (name := _required(each, "recording_id")) not in tracks:
                fix = nearest_id(name, tracks) or " Add it there, or remove this line."
                raise each.error(f"the recording '{name}' is not in {recordings_file.name}.{fix}")
            start = _seconds(each, "start")
            rows.append(
                self._row(each, name, tracks[name], start, start + _seconds(each, "duration"))
            )
        if not rows:
            raise InputError(f"{supervisions_file}: is empty. Fill it in, or remove it.")
        if unused := tracks.keys() - {row.recording for row in rows}:
            logger.warning(
                "%s: %d recordings, such as '%s', have no supervision and are not used.",
                *(recordings_file, len(unused), min(unused)),
            )
        return rows

    def rows_of_recording(self, recording: Record) -> Iterator[_Row]:
        """Yield the whole recording or, if its channels are in several files, each channel."""
        name, tracks, line = _required(recording, "id"), self._tracks(recording), recording.line
        if self.channel is not None or len({t.audio.location for t in tracks.values()}) == 1:
            yield _Row(
                name, "", name, self._choose(recording, tracks, list(tracks)).audio, line, line
            )
        else:
            for number, track in enumerate(tracks.values()):
                yield _Row(side_id(name, number), "", name, track.audio, line, line)

    def rows_of_cut(self, cut: Record) -> Iterator[_Row]:
        """Yield the supervised parts of a cut, whose times count from the cut's start."""
        kind, name = cut.text("type") or "Cut", _required(cut, "id")
        if kind not in _PLAIN_CUTS or len(recordings := cut.within("recording")) != 1:
            what = "has no recording" if kind in _PLAIN_CUTS else f"is a {kind}"
            raise cut.error(
                f"the cut '{name}' {what}, so it is not a stretch of one file. Name the "
                "recordings and supervisions, or write the audio with lhotse's save_audios."
            )
        recording, tracks = _required(recordings[0], "id"), self._tracks(recordings[0])
        start = _seconds(cut, "start")
        end = start + _seconds(cut, "duration")
        supervisions = cut.within("supervisions")
        # A cut that was trimmed to a supervision has its id, and keeps any that overlap it.
        supervisions = [each for each in supervisions if each.text("id") == name] or supervisions
        if not supervisions:
            yield self._row(cut, recording, tracks, start, end)
        for each in supervisions:
            first = start + _seconds(each, "start")
            last = first + _seconds(each, "duration")
            row = self._row(each, recording, tracks, max(first, start), min(last, end))
            yield row._replace(id=name) if len(supervisions) == 1 else row

    def _row(
        self, record: Record, recording: str, tracks: dict[str, _Track], start: float, end: float
    ) -> _Row:
        start, end = round(start, 9), round(end, 9)
        if not 0 <= start < end:
            raise record.error(f"a segment runs from {start:g} to {end:g} s. Correct the times.")
        track = self._choose(record, tracks, _channels(record, "channel") or ["0"])
        audio = replace(track.audio, start=start, end=end)
        name, speaker = _required(record, "id"), record.text("speaker")
        return _Row(name, speaker, recording, audio, record.line, track.line)

    def _choose(self, record: Record, tracks: dict[str, _Track], channels: list[str]) -> _Track:
        if missing := [each for each in channels if each not in tracks]:
            raise record.error(
                f"channel is {missing[0]}, but the recording has only {', '.join(tracks)}. "
                "Correct the channel."
            )
        chosen = [tracks[each] for each in channels]
        if len(chosen) == 1:
            return chosen[0]
        if self.channel is not None and self.channel < len(chosen):
            return chosen[self.channel]
        first = chosen[0]
        if first.width == len(chosen) and len({each.audio.location for each in chosen}) == 1:
            return first._replace(audio=replace(first.audio, channel=self.channel))
        raise record.error(
            f"the channels {', '.join(channels)} cannot be mixed, since they are not those of one "
            f"file. Choose one with the dataset's 'channel', from 1 to {len(chosen)}."
        )

    def _tracks(self, recording: Record) -> dict[str, _Track]:
        for transform in recording.within("transforms"):
            if (name := transform.text("name")) != "Resample":
                raise recording.error(
                    f"the recording has the transform '{name}', which cannot be applied here. "
                    "Name the manifests from before augmentation."
                )
        tracks = {}
        for source in recording.within("sources"):
            kind, location = source.text("type"), _required(source, "source")
            if kind == "command" and not self.allow_commands:
                raise source.error(REFUSED_COMMAND)
            if kind != "command":
                refuse_url(source, location)
            if kind not in ("file", "command"):
                raise source.error(
                    f"a source has the type '{kind}', but only local files and commands are read. "
                    "Save the audio as files, and list those."
                )
            channels = _channels(source, "channels") or ["0"]
            for position, name in enumerate(channels):
                channel = position if len(channels) > 1 else None
                audio = AudioSource(location, channel=channel, is_command=kind == "command")
                tracks[name] = _Track(audio, len(channels), recording.line)
        if not tracks:
            raise recording.error("the recording has no 'sources'. Add one.")
        return tracks


def _with_distinct_ids(rows: list[_Row]) -> list[_Row]:
    """Windows of a recording can share a supervision, whose parts are then named by their times."""
    uses = Counter(row.id for row in rows)
    return [
        row._replace(id=f"{row.id}@{row.audio.start:.12g}-{row.audio.end:.12g}")
        if uses[row.id] > 1
        else row
        for row in rows
    ]


def _required(record: Record, key: str) -> str:
    text = record.text(key)
    if not text or "\n" in text or "\r" in text:
        raise record.error(f"'{key}' is missing, empty or has a line break. Fill it in.")
    return text


def _seconds(record: Record, key: str) -> float:
    text = _required(record, key)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise record.error(f"{key} is '{text:.60}', which is not a number of seconds.")
    return seconds


def _channels(record: Record, key: str) -> list[str]:
    value = record.fields.get(key)
    return list(map(str, value if isinstance(value, list) else [] if value is None else [value]))
