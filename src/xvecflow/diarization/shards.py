"""The files of a diarized shard: the x-vectors of its windows or local speakers, and of its
candidates."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.diarization.embedded import Embedded
from xvecflow.diarization.local_speakers import LocalSpeakers
from xvecflow.diarization.segmentation.activity import Activity, pack_activities, unpack_activities
from xvecflow.diarization.turns import Segment, Spacing
from xvecflow.features.speech_times import read_speech_times
from xvecflow.formats.arrays import (
    Arrays,
    decode_arrays,
    pack_strings,
    read_arrays,
    unpack_strings,
    write_arrays,
)
from xvecflow.formats.versioned import Format, read_stored

WINDOWS_FORMAT = Format("windows", 1)
LOCAL_SPEAKERS_FORMAT = Format("local-speakers", 1)
CANDIDATES_FORMAT = Format("candidates", 1)

# Stored beside the layers, none of which has a slash in its name.
_PARTS = "/parts"


class SystemKey(NamedTuple):
    layer: str
    backend: str


class Candidates(NamedTuple):
    """The clusters that may each be one of a recording's speakers. See `linkage.Cluster`."""

    vectors: NDArray[np.float32]
    shares: NDArray[np.float64]
    """Each cluster's share of the recording's speech."""
    formed: NDArray[np.float64]
    absorbed: NDArray[np.float64]

    def at(self, threshold: float | None) -> "Candidates":
        """Return the clusters that exist at a threshold, or with None all of them."""
        if threshold is None:
            return self
        kept = (self.absorbed < threshold) & (threshold <= self.formed)
        return Candidates(
            self.vectors[kept], self.shares[kept], self.formed[kept], self.absorbed[kept]
        )


def write_windows(
    path: Path, spacing: Spacing, utterances: Mapping[str, Mapping[str, NDArray[np.float32]]]
) -> None:
    """`utterances` holds each one's x-vectors by layer."""
    _write_rows(path, WINDOWS_FORMAT, utterances, {"spacing": spacing})


def write_local_speakers(
    path: Path,
    activities: Mapping[str, Activity],
    parts: Mapping[str, NDArray[np.int64]],
    vectors: Mapping[str, Mapping[str, NDArray[np.float32]]],
) -> None:
    """Takes the place of `write_windows`. All three have the same utterances, in one order."""
    rows: dict[str, Arrays] = {name: {**vectors[name], _PARTS: parts[name]} for name in activities}
    _write_rows(path, LOCAL_SPEAKERS_FORMAT, rows, {}, pack_activities(activities))


def read_segments(
    windows: Sequence[Path], speech: Sequence[Path], layer: str
) -> Iterator[tuple[str, Embedded]]:
    """Yield each utterance's embedded audio. `windows` and `speech` list the same shards."""
    for vectors_file, times_file in zip(windows, speech, strict=True):
        content = read_stored(vectors_file)
        if _holds_local_speakers(content):
            arrays, _ = decode_arrays(vectors_file, LOCAL_SPEAKERS_FORMAT, content)
            activities = unpack_activities(arrays)
            for utterance, rows in _rows(arrays):
                parts, vectors = (arrays[f"rows/{name}"][rows] for name in (_PARTS, layer))
                yield utterance, LocalSpeakers(activities[utterance], parts, vectors)
            continue
        arrays, description = decode_arrays(vectors_file, WINDOWS_FORMAT, content)
        times, spacing = read_speech_times(times_file), Spacing(*description["spacing"])
        for utterance, rows in _rows(arrays):
            yield utterance, Segment(arrays[f"rows/{layer}"][rows], times[utterance], spacing)


def _holds_local_speakers(content: bytes) -> bool:
    header = content[8 : 8 + int.from_bytes(content[:8], "little")]
    return LOCAL_SPEAKERS_FORMAT.stamp({})["format"].encode() in header


def write_candidates(
    path: Path, utterances: Mapping[str, Mapping[SystemKey, Candidates]], seconds: Sequence[float]
) -> None:
    flat = {
        utterance: {
            "/".join((*key, field)): values
            for key, candidates in systems.items()
            for field, values in candidates._asdict().items()
        }
        for utterance, systems in utterances.items()
    }
    _write_rows(path, CANDIDATES_FORMAT, flat, {"seconds": seconds})


def read_candidates(paths: Sequence[Path], key: SystemKey) -> dict[str, tuple[Candidates, float]]:
    """Return each utterance's candidates, and its seconds of audio."""
    found = {}
    names = ["/".join(("rows", *key, field)) for field in Candidates._fields]
    for path in paths:
        arrays, description = read_arrays(path, CANDIDATES_FORMAT)
        for (utterance, rows), seconds in zip(_rows(arrays), description["seconds"], strict=True):
            found[utterance] = Candidates(*(arrays[name][rows] for name in names)), seconds
    return found


def _write_rows(
    path: Path,
    file_format: Format,
    utterances: Mapping[str, Mapping[str, NDArray[Any]]],
    description: dict[str, Any],
    others: Arrays | None = None,
) -> None:
    """Store each utterance's arrays, which must all have the same number of rows."""
    parts = list(utterances.values())
    counts = [max(map(len, each.values()), default=0) for each in parts]
    arrays: Arrays = {
        "utterances": pack_strings(list(utterances)),
        "counts": np.array(counts, dtype=np.int64),
    }
    for name in parts[0] if parts else ():
        arrays[f"rows/{name}"] = np.concatenate([each[name] for each in parts])
    write_arrays(path, file_format, arrays | (others or {}), description)


def _rows(arrays: Arrays) -> Iterator[tuple[str, slice]]:
    ends = np.cumsum(arrays["counts"])
    rows = map(slice, ends - arrays["counts"], ends)
    return zip(unpack_strings(arrays["utterances"]), rows, strict=True)
