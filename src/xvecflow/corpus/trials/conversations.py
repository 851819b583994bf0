"""A trial list of labelled utterances against conversations whose speakers are known."""

import random
from collections.abc import Mapping, Sequence

from xvecflow.corpus.trials.maker import MadeTrials
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError


def make_conversation_trials(
    enroll: Sequence[Utterance], talks: Mapping[str, set[str]], dataset: str, most: int = 20000
) -> MadeTrials:
    """Draw up to `most` trials, half of them targets. `talks` holds each one's speakers."""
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
    count = min(most // 2, len(targets), pairs - len(targets))
    if not count:
        raise InputError(
            f"datasets.{dataset}: no list can be made, since its reference names "
            f"{'all' if targets else 'none'} of the enrolled speakers in every recording. "
            "Use the same names for speakers on both sides, or add 'list: FILE'."
        )
    drawn = (
        divmod(number, len(names)) for number in rng.sample(range(pairs), len(targets) + count)
    )
    others = [
        (labelled[u].id, names[t]) for u, t in drawn if labelled[u].speaker not in talks[names[t]]
    ]
    trials = [(*pair, True) for pair in rng.sample(targets, count)]
    trials += [(*pair, False) for pair in others[:count]]
    enrolled, tests, labels = zip(*sorted(trials), strict=True)
    return MadeTrials(list(enrolled), list(tests), list(labels), [])
