"""A dataset given as a table, such as SpeechBrain's CSV or Common Voice's TSV."""

import logging
from collections import Counter
from pathlib import Path

from xvecflow.audio.source import AudioSource
from xvecflow.config.datasets import TimeUnit
from xvecflow.corpus import columns
from xvecflow.corpus.channels import CHANNEL_HINT, parse_channel, side_id
from xvecflow.corpus.columns import OpenSpan
from xvecflow.corpus.datasets.paths import (
    REFUSED_COMMAND,
    find_paths,
    locate_files,
)
from xvecflow.corpus.datasets.time_units import TIME_COLUMNS, has_starts, spans_in_seconds
from xvecflow.corpus.names import normalize_accents, refuse_duplicates, speaker_names
from xvecflow.corpus.utterances import MIX, Utterance
from xvecflow.errors import InputError
from xvecflow.formats.dialect import Layout, normalize_name
from xvecflow.formats.table import Table

logger = logging.getLogger(__name__)

LAYOUT = Layout(
    columns={
        "utterance": columns.UTTERANCE,
        "speaker": (*columns.SPEAKER, "talker", "person", "label"),
        "session": columns.SESSION,
        "path": (*columns.PATH, "recording"),
        **TIME_COLUMNS,
        "channel": columns.CHANNEL,
        "command": ("command",),
    },
    is_header=lambda named, _: "path" in named or "command" in named,
    score_row=lambda _: 0,
)


def list_table(
    table: Table,
    allow_commands: bool,
    channel: int | None,
    data_root: str | None,
    time_unit: TimeUnit | None,
    memory: Path | None,
) -> list[Utterance]:
    _ignore_segments_that_are_no_ids(table)
    _check_shape(table)
    commands = _commands(table, allow_commands)
    paths, bases = find_paths(table, table.column("path"), data_root)
    sources = [command or file for command, file in zip(commands, paths, strict=True)]
    if not all(sources):
        raise table.error(sources.index(""), "the path is empty. Fill it in, or remove the row.")
    files = locate_files(table, paths, first_wins=False, bases=bases)
    wholes = [
        AudioSource(command or file, is_command=bool(command))
        for command, file in zip(commands, files, strict=True)
    ]
    spans = spans_in_seconds(table, wholes, time_unit, memory)
    channels = _channels(table)
    ids = _ids(table, sources, spans, channels)
    speakers = speaker_names(table, table.column("speaker"))
    sessions = _sessions(table, sources)
    audios = [
        AudioSource(command or file, start, end, channel if own is None else own, bool(command))
        for command, file, (start, end), own in zip(commands, files, spans, channels, strict=True)
    ]
    return list(map(Utterance, ids, speakers, sessions, audios))


def _ignore_segments_that_are_no_ids(table: Table) -> None:
    """Common Voice's 'segment' names a part of the corpus, such as 'Benchmark', or is empty."""
    names, position = list(map(normalize_name, table.header)), table.positions.get("utterance")
    if position is None or names[position] != "segment":
        return
    filled = list(filter(None, table.column("utterance")))
    is_common_voices = {"clientid", "sentence"} <= set(names)
    if len(set(filled)) < len(filled) or (is_common_voices and len(filled) < len(table)):
        names[position] = ""
        table.positions = {name: at for name, at in table.positions.items() if at != position}
        table.positions |= LAYOUT.positions(names)
        if not is_common_voices:
            logger.warning("%s: the column 'segment' repeats, so it gives no ids.", table.path)


def _check_shape(table: Table) -> None:
    if not len(table):
        raise InputError(f"{table.path}: lists no audio. Add a row for each file.")
    if not table.header:
        raise table.error(
            0,
            "no header names a column of audio files. Start the table with a line such as "
            "'path,speaker'; other columns are utterance, session, start, end and channel.",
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
    return sources if has_starts(table) else [""] * len(sources)
