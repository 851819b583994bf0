"""Speech regions in seconds, which suit any front end, and the file that stores a shard's."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xvecflow.formats.arrays import Arrays, pack_strings, read_arrays, unpack_strings, write_arrays
from xvecflow.formats.versioned import Format

REGIONS_FORMAT = Format("speech-regions", 1)

Regions = NDArray[np.float64]
"""The start and end of each region, as [regions, 2]. They are sorted and do not overlap."""


def joined(spans: ArrayLike, gap: float = 0.0) -> Regions:
    """Sort the spans, and merge those that overlap or lie within `gap` of each other."""
    rows = np.reshape(np.asarray(spans, dtype=np.float64), (-1, 2))
    rows = rows[rows[:, 1] > rows[:, 0]]
    if not len(rows):
        return rows
    starts, ends = rows[rows[:, 0].argsort()].T
    ends = np.maximum.accumulate(ends)
    apart = starts[1:] - ends[:-1] > gap
    return np.stack([starts[np.append(True, apart)], ends[np.append(apart, True)]], axis=1)


def covers(regions: Regions, times: NDArray[np.float64]) -> NDArray[np.bool_]:
    inside: NDArray[np.bool_] = np.searchsorted(regions.reshape(-1), times, "right") % 2 == 1
    return inside


def write_regions(path: Path, regions: Mapping[str, Regions]) -> None:
    arrays: Arrays = {
        "utterances": pack_strings(list(regions)),
        "counts": np.array([len(each) for each in regions.values()], dtype=np.int64),
        "regions": np.concatenate([np.zeros((0, 2)), *regions.values()]),
    }
    write_arrays(path, REGIONS_FORMAT, arrays)


def read_regions(path: Path) -> dict[str, Regions]:
    arrays, _ = read_arrays(path, REGIONS_FORMAT)
    parts = np.split(arrays["regions"], np.cumsum(arrays["counts"]))[:-1]
    return dict(zip(unpack_strings(arrays["utterances"]), parts, strict=True))
