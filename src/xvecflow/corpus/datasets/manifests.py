"""NeMo's and SpeechBrain's JSON manifests, which are read as tables."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from xvecflow.corpus.datasets.paths import refuse_url
from xvecflow.corpus.datasets.table import LAYOUT
from xvecflow.formats.json_records import Record
from xvecflow.formats.table import Table

_NEMO_PATH = "audio_filepath"
# NeMo's diarization manifests have this where a label would be.
_NEMO_NO_LABEL = "infer"


def manifest_table(path: Path, records: Iterable[Record]) -> Table:
    rows, lines, headings, is_nemos = [], [], dict[str, str](), False
    for record in records:
        keys = _keys(tuple(record.fields))
        if not keys.keys() & {"path", "command"}:
            raise record.error(f"no key names an audio file. Add '{_NEMO_PATH}', 'wav' or 'path'.")
        nested = isinstance(record.fields.get(keys.get("path", "")), dict)
        row = {name: record.text(key) for name, key in keys.items() if name != "path" or not nested}
        if nested:
            # As in SpeechBrain's "wav": {"file": "a.wav", "start": 8000, "stop": 16000},
            # or Hugging Face's "audio": {"path": "a.wav"}.
            (part,) = record.within(keys["path"])
            row["path"] = part.text("file") or part.text("path")
            if not row["path"]:
                raise record.error(f"'{keys['path']}' names no audio file. Give it a 'path'.")
            row["start in samples"], row["end in samples"] = part.text("start"), part.text("stop")
        if keys.get("path") == _NEMO_PATH:
            is_nemos = True
            _as_nemo_means(row, record)
        refuse_url(record, row.get("path", ""))
        rows.append(row)
        lines.append(record.line)
        headings |= keys
    names = list(dict.fromkeys(name for row in rows for name in row))
    if is_nemos and "session" not in names and len({row.get("path") for row in rows}) == len(rows):
        # Whole files have an offset too, which does not make each a session of its own.
        names.append("session")
    table = Table.of_rows(path, names, [[row.get(n, "") for n in names] for row in rows], lines)
    table.header = [headings.get(name, name) for name in names]
    return table


@cache
def _keys(present: tuple[str, ...]) -> dict[str, str]:
    """Return the key that stands for each column of a table."""
    return {name: present[at] for name, at in LAYOUT.positions(list(present)).items()}


def _as_nemo_means(row: dict[str, str], record: Record) -> None:
    """In NeMo a duration cuts the file even with no offset, unless it is 0."""
    row.setdefault("start", "")
    if not row.get("duration", "").strip("0."):
        row["duration"] = ""
    if row.get("speaker") == _NEMO_NO_LABEL:
        row["speaker"] = ""
    row["utterance"] = row.get("utterance") or record.text("uniq_id")
