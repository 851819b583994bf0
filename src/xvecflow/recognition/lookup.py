"""Identifying a voice among a gallery's people, without making a candidate of each."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from xvecflow.arrays import Float64s
from xvecflow.backend.calibration import Calibration, Durations
from xvecflow.errors import InputError
from xvecflow.recognition.answers import DecisionRule, Identification, Unlisted, Voice
from xvecflow.system.gallery_index import GalleryIndex

DEFAULT_TOP = 100


def look_up(
    index: GalleryIndex,
    voice: Voice,
    quality: Float64s | None,
    calibration: Calibration | None,
    rule_for: Callable[[int, set[int]], DecisionRule],
    top: int,
) -> Identification:
    """Decide among everybody, and list the `top` best. `rule_for` is given the number of people,
    and the numbers of recordings that they have."""
    roster = index.roster()
    while True:
        require_people(len(roster.people), index.store.path)
        rule = rule_for(len(roster.people), {each.recordings for each in roster.blocks})
        scores, llrs = roster.scores(voice.xvector[None])[:, 0], None
        if calibration:
            llrs = calibration.llrs(scores, Durations(roster.seconds, voice.seconds), quality)
        # Only durations can put the ratios in another order. Ratios at a floor have none.
        by_llr = calibration and calibration.duration and rule.threshold is None
        ranked = llrs if by_llr and llrs is not None else scores
        best = np.argpartition(-ranked, min(top, len(ranked)) - 1)[:top]
        names = index.names(roster.people[best].tolist())
        if len(names) == len(best):
            break
        # One of them has just been removed, so the next roster lacks them.
        stale, roster = roster, index.roster()
        if roster is stale:
            raise index.store.database.damaged("another program has deleted people from it")
    best = np.array(sorted(best, key=lambda row: names[roster.people[row]]))
    unlisted = Unlisted(len(scores) - len(best))
    if llrs is not None and unlisted.people:
        rest = np.delete(llrs, best)
        unlisted = Unlisted(len(rest), float(rest.max() + np.log(np.exp(rest - rest.max()).sum())))
    return rule.identify(
        [names[person] for person in roster.people[best].tolist()],
        scores[best].tolist(),
        None if llrs is None else llrs[best].tolist(),
        unlisted,
    )


def require_people(count: int, gallery: Path) -> None:
    if not count:
        raise InputError(f"{gallery}: nobody is enrolled. Add somebody with 'xvecflow enroll'.")
