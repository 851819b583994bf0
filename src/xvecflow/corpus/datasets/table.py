"""A dataset given as a CSV or TSV table."""

import re
from collections import Counter
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.corpus import columns
from xvecflow.corpus.channels import CHANNEL_HINT, parse_channel, side_id
from xvecflow.corpus.columns import OpenSpan, read_spans
from xvecflow.corpus.datasets.paths import (
    REFUSED_COMMAND,
    base_folders,
    locate_files,
    normalize_slashes,
)
from xvecflow.corpus.names import normalize_accents, refuse_duplicates, speaker_names
from xvecflow.corpus.utterances import MIX, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Layout, normalize_name
from xvecflow.formats.lists import read_table
from xvecflow.formats.table import Table

_LAYOUT = Layout(
    columns={
        "utterance": columns.UTTERANCE,
        "speaker": (*columns.SPEAKER, "talker", "person", "label"),
        "session": columns.SESSION,
        "path": (*columns.PATH, "recording"),
        "start": columns.START,
        "end": columns.END,
        "duration": ("duration", "dur", "length"),
        "channel": columns.CHANNEL,
        "command": ("command",),
    },
    is_header=lambda named, _: "path" in named or "command" in named,
    score_row=lambda _: 0,
)
_TIME_IN_OTHER_UNITS = re.compile(
    r"(start|begin|offset|end|stop)(time)?[(\[]?(ms|msec|milliseconds|min|samples?|frames?)[)\]]?"
)


def list_table(path: Path, allow_commands: bool, channel: int | None) -> list[Utterance]:
    table = read_table(path, _LAYOUT)
    _check_shape(table)
    commands = _commands(table, allow_commands)
    bases = base_folders(table)
    paths = [normalize_slashes(cell, bases) for cell in table.column("path")]
    sources = [command or file for command, file in zip(commands, paths, strict=True)]
    if not all(sources):
        raise table.error(sources.index(""), "the path is empty. Fill it in, or remove the row.")
    spans = _spans(table)
    channels = _channels(table)
    ids = _ids(table, sources, spans, channels)
    speakers = speaker_names(table, table.column("speaker"))
    sessions = _sessions(table, sources)
    files = locate_files(table, paths, first_wins=False)
    audios = [
        AudioSource(command or file, start, end, channel if own is None else own, bool(command))
        for command, file, (start, end), own in zip(commands, files, spans, channels, strict=True)
    ]
    return list(map(Utterance, ids, speakers, sessions, audios))


def _check_shape(table: Table) -> None:
    if not len(table):
        raise InputError(f"{table.path}: lists no audio. Add a row for each file.")
    if not table.header:
        raise table.error(
            0,
            "no header names a column of audio files. Start the table with a line such as "
            "'path,speaker'; other columns are utterance, session, start, end and channel.",
        )
    for cell in table.header:
        if "start" not in table.positions and _TIME_IN_OTHER_UNITS.fullmatch(normalize_name(cell)):
            raise InputError(
                f"{table.path}: the column '{cell}' is not in seconds. "
                "Give times in seconds, in columns named start and end."
            )
    for name in table.positions.keys() & {"utterance", "speaker", "session", "path"}:
        cells = table.column(name)
        if "\n" in "".join(cells):
            row = next(row for row, cell in enumerate(cells) if "\n" in cell)
            raise table.error(row, f"the {name} has a line break in it. Check the row's quotes.")


def _commands(table: Table, allow_commands: bool) -> list[str]:
    commands = table.column("command")
    if any(commands):
        # In a row that has a path, the column means something else, such as a spoken command.
        paths = table.column("path")
        commands = ["" if path else cell for path, cell in zip(paths, commands, strict=True)]
    if any(commands) and not allow_commands:
        raise table.error(next(row for row, cell in enumerate(commands) if cell), REFUSED_COMMAND)
    return [command.removesuffix("|").rstrip() for command in commands]


def _spans(table: Table) -> list[OpenSpan]:
    if table.positions.keys().isdisjoint(("start", "end")):
        return [(0.0, None)] * len(table)
    as_durations = "end" not in table.positions
    ends = table.column("duration" if as_durations else "end")
    return read_spans(table, table.column("start"), ends, as_durations=as_durations)


def _channels(table: Table) -> list[int | None]:
    cells = table.column("channel")
    meanings = {cell: parse_channel(cell) for cell in dict.fromkeys(cells)}
    for cell, channel in meanings.items():
        # The workflow's own tables say 'mix', and may themselves be used as a dataset.
        if channel is None and cell not in ("", MIX):
            raise table.error(cells.index(cell), f"channel is '{cell}'. In a table, {CHANNEL_HINT}")
    return [meanings[cell] for cell in cells]


def _ids(
    table: Table, sources: list[str], spans: list[OpenSpan], channels: list[int | None]
) -> list[str]:
    ids = table.column("utterance")
    if not all(ids):
        uses = Counter(sources)
        ids = [
            given or (source if uses[source] == 1 else source + _part_name(span, channel))
            for given, source, span, channel in zip(ids, sources, spans, channels, strict=True)
        ]
    refuse_duplicates(
        table, ids, "Remove one row, or give each its own id in a column 'utterance'."
    )
    return ids


def _part_name(span: OpenSpan, channel: int | None) -> str:
    start, end = span
    times = f"@{start:.12g}-{'end' if end is None else f'{end:.12g}'}" if start or end else ""
    return times if channel is None else side_id(times, channel)


def _sessions(table: Table, sources: list[str]) -> list[str]:
    if "session" in table.positions:
        return [normalize_accents(cell) for cell in table.column("session")]
    # Segments of one file come from one recording session.
    return sources if "start" in table.positions else [""] * len(sources)
