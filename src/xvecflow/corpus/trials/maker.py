"""Generating a trial list for labelled data that comes with none."""

import bisect
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError

_Pair = tuple[int, int]
"""Two positions among the labelled utterances, the lower first."""
_DRAWS_PER_TRIAL = 10


@dataclass(frozen=True)
class MadeTrials:
    enroll: list[str]
    test: list[str]
    labels: list[bool]
    notes: list[str]
    """Caveats about this list, which are shown as warnings."""


class _PairsAcross:
    """Samples pairs whose members are in different groups, without listing all such pairs."""

    def __init__(self, first: int, sizes: Sequence[int]) -> None:
        self._bounds = list(accumulate(sizes, initial=first))
        later = (self._bounds[-1] - end for end in self._bounds[1:])
        counts = (size * partners for size, partners in zip(sizes, later, strict=True))
        self._before = list(accumulate(counts, initial=0))
        self.count = self._before[-1]

    def sample(self, count: int, rng: random.Random) -> list[_Pair]:
        return [self._pair(number) for number in rng.sample(range(self.count), count)]

    def _pair(self, number: int) -> _Pair:
        group = bisect.bisect(self._before, number) - 1
        start, end = self._bounds[group : group + 2]
        member, partner = divmod(number - self._before[group], self._bounds[-1] - end)
        return start + member, end + partner


def make_trials(
    utterances: Sequence[Utterance],
    dataset: str,
    *,
    most: int = 20000,
    seed: int = 0,
    balanced: bool = True,
) -> MadeTrials:
    """Draw up to `most` trials, whatever the order of `utterances`."""
    labelled = sorted(
        (u for u in utterances if u.speaker), key=lambda u: (u.speaker, u.session, u.id)
    )
    sizes = list(Counter(u.speaker for u in labelled).values())
    starts = accumulate(sizes, initial=0)
    speakers = [range(start, start + size) for start, size in zip(starts, sizes, strict=False)]
    sessions = [
        [len(list(group)) for _, group in groupby(labelled[i].session for i in speaker)]
        for speaker in speakers
    ]
    within = [
        _PairsAcross(speaker.start, groups if len(groups) > 1 else [1] * len(speaker))
        for speaker, groups in zip(speakers, sessions, strict=True)
    ]
    between = _PairsAcross(0, sizes)
    _refuse_impossible(dataset, sizes, most)
    count, others = _sizes(sum(pairs.count for pairs in within), between.count, most, balanced)

    rng = random.Random(seed)
    shares = _even_shares(count, [pairs.count for pairs in within], rng)
    targets = [
        pair for pairs, n in zip(within, shares, strict=True) for pair in pairs.sample(n, rng)
    ]
    trials = []
    for label, drawn in ((True, targets), (False, _nontargets(others, speakers, between, rng))):
        for pair in drawn:
            enroll, test = pair if rng.random() < 0.5 else pair[::-1]
            trials.append((labelled[enroll].id, labelled[test].id, label))
    trials.sort()
    return MadeTrials(
        [trial[0] for trial in trials],
        [trial[1] for trial in trials],
        [trial[2] for trial in trials],
        _notes(dataset, labelled, targets, len(utterances) - len(labelled)),
    )


def _sizes(targets: int, nontargets: int, most: int, balanced: bool) -> tuple[int, int]:
    """Return how many of the possible targets and non-targets to take."""
    targets = min(most // 2, targets)
    if balanced:
        return min(targets, nontargets), min(targets, nontargets)
    return targets, min(most - targets, nontargets)


def _refuse_impossible(dataset: str, sizes: list[int], most: int) -> None:
    if most < 2:
        raise InputError(f"{dataset}: a list needs at least 2 trials, not {most}.")
    if not sizes:
        cause = "it has no speaker labels. Put each speaker's files in a folder of their own"
    elif len(sizes) == 1:
        cause = "it has only one speaker. Add another"
    elif max(sizes) == 1:
        cause = "no speaker has two utterances. Add recordings"
    else:
        return
    raise InputError(f"Cannot make trials for the dataset '{dataset}': {cause}, or give a list.")


def _even_shares(total: int, capacities: list[int], rng: random.Random) -> list[int]:
    """Divide `total` as evenly as the capacities allow."""
    order = sorted(range(len(capacities)), key=lambda i: (capacities[i], rng.random()))
    shares = [0] * len(capacities)
    for served, index in enumerate(order):
        # Rounding up lets speakers with few pairs in when there are more speakers than trials.
        shares[index] = min(capacities[index], -(-total // (len(order) - served)))
        total -= shares[index]
    return shares


def _nontargets(
    count: int, speakers: list[range], between: _PairsAcross, rng: random.Random
) -> list[_Pair]:
    """Pair off shuffled speakers, round after round, so that each takes part equally often."""
    pairs: dict[_Pair, None] = {}
    waiting: list[range] = []
    for _ in range(_DRAWS_PER_TRIAL * count):
        if len(waiting) < 2:
            waiting = rng.sample(speakers, len(speakers))
        one, other = rng.choice(waiting.pop()), rng.choice(waiting.pop())
        pairs[min(one, other), max(one, other)] = None
        if len(pairs) == count:
            return list(pairs)
    # Nearly all pairs are needed, and the draws keep repeating.
    pairs.update(dict.fromkeys(between.sample(count, rng)))
    return list(pairs)[:count]


def _notes(
    dataset: str, labelled: list[Utterance], targets: list[_Pair], unlabelled: int
) -> list[str]:
    notes = []
    shared = sum(labelled[one].session == labelled[other].session for one, other in targets)
    effect = "may share a microphone and a room, which makes the error rates look better"
    if not any(u.session for u in labelled):
        notes.append(f"The recording sessions of '{dataset}' are unknown: target pairs {effect}.")
    elif shared:
        notes.append(
            f"{shared} of the {len(targets)} target trials of '{dataset}' come from speakers with "
            f"one recording session: those pairs {effect}."
        )
    if unlabelled:
        notes.append(f"{unlabelled} utterances of '{dataset}' have no speaker and are in no trial.")
    return notes


def make_conversation_trials(
    enroll: Sequence[Utterance],
    talks: Mapping[str, set[str]],
    dataset: str,
    most: int = 20000,
    balanced: bool = True,
) -> MadeTrials:
    """Draw up to `most` trials. `talks` maps each conversation to the speakers in it."""
    labelled, rng = sorted((u for u in enroll if u.speaker), key=lambda u: u.id), random.Random(0)
    by_speaker: dict[str, list[str]] = {}
    for utterance in labelled:
        by_speaker.setdefault(utterance.speaker, []).append(utterance.id)
    names = sorted(talks)
    targets = [
        (utterance, talk)
        for talk in names
        for speaker in sorted(talks[talk])
        for utterance in by_speaker.get(speaker, ())
    ]
    pairs = len(labelled) * len(names)
    count, wanted = _sizes(len(targets), pairs - len(targets), most, balanced)
    if not (count and wanted):
        raise InputError(
            f"datasets.{dataset}: no list can be made, since its reference names "
            f"{'all' if targets else 'none'} of the enrolled speakers in every recording. "
            "Use the same names for speakers on both sides, or add 'list: FILE'."
        )
    drawn = (
        divmod(number, len(names)) for number in rng.sample(range(pairs), len(targets) + wanted)
    )
    others = [
        (labelled[u].id, names[t]) for u, t in drawn if labelled[u].speaker not in talks[names[t]]
    ]
    trials = [(*pair, True) for pair in rng.sample(targets, count)]
    trials += [(*pair, False) for pair in others[:wanted]]
    enrolled, tests, labels = zip(*sorted(trials), strict=True)
    return MadeTrials(list(enrolled), list(tests), list(labels), [])
