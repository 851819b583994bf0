"""Identification among a list's speakers.

A trial list seldom scores each test on every speaker, so its x-vectors are scored afresh.
"""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xvecflow.analysis.described_list import DescribedList, DescribedSide
from xvecflow.analysis.files import IDENTIFICATION
from xvecflow.analysis.results import Estimate
from xvecflow.analysis.rows import Identification, Note, in_percent
from xvecflow.analysis.system_name import SystemName
from xvecflow.arrays import Float32s, Float64s, Indexes
from xvecflow.backend.backend import Backend
from xvecflow.formats.xvectors import XvectorShard
from xvecflow.metrics.bootstrap import FEWEST_SPEAKERS
from xvecflow.metrics.identification import Searches
from xvecflow.metrics.resampling import central_interval, draw_speakers

_ENROLLED_ON = 3
_MOST_SPEAKERS, _MOST_PROBES = 2000, 5000


class Probe(NamedTuple):
    utterance: str
    speaker: int
    """A position in the protocol's enrollments."""
    same_session: bool


class Protocol(NamedTuple):
    enrollments: list[list[str]]
    probes: list[Probe]


def identification_rows(
    trials: DescribedList, backends: Mapping[SystemName, Path], shards: Mapping[str, Sequence[Path]]
) -> Iterator[Identification | Note]:
    """Measure each system in `backends`. `shards` holds each model's x-vectors."""
    if trials.diarized:
        yield Note(
            trials.name, IDENTIFICATION, "Identification is not measured on a diarized list."
        )
        return
    whole = make_protocol(trials)
    protocol = _limited(whole)
    if len(protocol.enrollments) < 2 or not protocol.probes:
        note = "Identification needs two labelled speakers, and labelled tests of them."
        yield Note(trials.name, IDENTIFICATION, note)
        return
    if protocol != whole:
        note = (
            f"Identification is measured on a sample: {len(protocol.enrollments):,} of the "
            f"{len(whole.enrollments):,} speakers, with {len(protocol.probes):,} of the "
            f"{len(whole.probes):,} probes."
        )
        yield Note(trials.name, IDENTIFICATION, note)
    enrolled = [each for own in protocol.enrollments for each in own]
    probed = [each.utterance for each in protocol.probes]
    counts = np.array(list(map(len, protocol.enrollments)))
    speakers = np.array([each.speaker for each in protocol.probes])
    rates = _Rates(speakers, len(counts))
    shared = sum(each.same_session for each in protocol.probes)
    for model, layer in dict.fromkeys(system[:2] for system in backends):
        vectors = _vectors(shards[model], layer, trials.enroll, enrolled)
        means = np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None]
        tests = _vectors(shards[model], layer, trials.test, probed)
        for system, backend in backends.items():
            if system[:2] == (model, layer):
                scores = Backend.load(backend).score_matrix(means, counts, tests)
                figures = rates.of(Searches.of(scores, speakers))
                yield Identification(
                    trials.name, system, len(counts), len(probed), shared, *figures
                )


def make_protocol(trials: DescribedList) -> Protocol:
    """Enroll each speaker from their first session, and probe with their tests from the others.

    If most speakers have no such test, those are probed with the tests they are not enrolled on.
    """
    protocol, tests_of = Protocol([], []), _by_speaker(trials.test)
    for speaker, sessions in sorted(_by_speaker(trials.enroll).items()):
        first, tests = next(iter(sessions.values())), tests_of.get(speaker, {})
        enrolled = [name for name, session in sessions.items() if session == first][:_ENROLLED_ON]
        probes = [name for name, session in tests.items() if first and session not in ("", first)]
        same_session = not probes
        if same_session:
            taken = {trials.enroll.dataset.clip(name).audio: name for name in enrolled}
            audio = {name: trials.test.dataset.clip(name).audio for name in tests}
            if len(enrolled) > 1 and tests and taken.keys() >= set(audio.values()):
                # Keep one recording back, so that there is something to probe with.
                enrolled.remove(taken.pop(next(reversed(audio.values()))))
            probes = [name for name in tests if audio[name] not in taken]
        protocol.probes.extend(Probe(n, len(protocol.enrollments), same_session) for n in probes)
        protocol.enrollments.append(enrolled)
    apart = [each for each in protocol.probes if not each.same_session]
    covered, probed = ({each.speaker for each in own} for own in (apart, protocol.probes))
    return protocol._replace(probes=apart) if 2 * len(covered) >= len(probed) else protocol


def _by_speaker(side: DescribedSide) -> dict[str, dict[str, str]]:
    """Return the session of each usable utterance of each speaker, in order of id."""
    named = zip(side.ids.utterances, side.ids.speakers, strict=True)
    found: dict[str, dict[str, str]] = {}
    for name, speaker in sorted({(each, who) for own, who in named if who for each in own}):
        if not math.isnan((clip := side.dataset.clip(name)).seconds):
            found.setdefault(speaker, {})[name] = clip.session
    return found


def _limited(protocol: Protocol) -> Protocol:
    """Sample the speakers and the probes, so that their matrix of scores stays small."""
    choose, count = random.Random(0).sample, len(protocol.enrollments)
    kept = sorted(choose(range(count), min(count, _MOST_SPEAKERS)))
    places = {speaker: place for place, speaker in enumerate(kept)}
    probes = [p._replace(speaker=places[p.speaker]) for p in protocol.probes if p.speaker in places]
    rows = sorted(choose(range(len(probes)), min(len(probes), _MOST_PROBES)))
    return Protocol([protocol.enrollments[each] for each in kept], [probes[row] for row in rows])


def _vectors(shards: Sequence[Path], layer: str, side: DescribedSide, names: list[str]) -> Float32s:
    """Return the x-vectors of some usable utterances, reading one shard at a time."""
    wanted, found = set(names), dict[str, Float32s]()
    for shard in map(XvectorShard, shards):
        if shard.source in side.dataset.sources:
            rows = {name: row for row, name in enumerate(shard.utterances) if name in wanted}
            found |= dict(zip(rows, shard.vectors(layer)[list(rows.values())], strict=True))
    return np.array([found[name] for name in names])


class _Rates:
    """Identification rates, with intervals from resampling the speakers of the probes."""

    def __init__(self, speakers: Indexes, enrolled: int) -> None:
        self._enrolled = enrolled
        probed, speaker_of = np.unique(speakers, return_inverse=True)
        # The first column is the probes as they are.
        self._weights = np.ones((len(speakers), 1), np.uint8)
        if len(probed) >= FEWEST_SPEAKERS:
            self._weights = np.hstack([self._weights, draw_speakers(len(probed))[speaker_of]])

    def of(self, searches: Searches) -> list[Estimate | None]:
        """Return the rates at ranks 1 and 5, and with 1% and 10% of strangers let in."""
        closed = [
            _estimate(searches.closed_set_rates(rank, self._weights))
            if rank < self._enrolled
            else None
            for rank in (1, 5)
        ]
        return closed + [
            _estimate(searches.open_set_rates(percent, self._weights))
            if percent * len(self._weights) >= 100
            else None
            for percent in (1, 10)
        ]


def _estimate(rates: Float64s) -> Estimate:
    return in_percent(float(rates[0]), central_interval(rates[1:]))
