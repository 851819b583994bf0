"""Where one system errs on one list: in which groups of trials, on which trials, and on whom."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from xvecflow.analysis.described_list import DescribedList
from xvecflow.analysis.grouping import Grouping
from xvecflow.analysis.results import Result
from xvecflow.analysis.rows import (
    EVERYTHING,
    NONTARGET,
    TARGET,
    Group,
    WorstSpeaker,
    WorstTrial,
    in_percent,
)
from xvecflow.arrays import Float64s, Indexes
from xvecflow.formats.scores import UNSCORED
from xvecflow.metrics.detection import equal_error_rate
from xvecflow.metrics.resampling import Resampled, central_interval

MOST_LISTED = 50


def eer_threshold(scores: Float64s, labels: NDArray[np.bool_]) -> float:
    """Return the score at which the rates of misses and false alarms are nearest."""
    candidates = np.unique(scores[scores != UNSCORED])
    if not len(candidates):
        return 0.0
    misses, rejections = (
        np.searchsorted(np.sort(each), candidates) / len(each)
        for each in (scores[labels], scores[~labels])
    )
    return float(candidates[np.argmin(np.abs(misses + rejections - 1))])


class Mistakes:
    """A system's errors when it accepts every score from the threshold of its EER up."""

    def __init__(self, trials: DescribedList, result: Result, scores: Float64s) -> None:
        self._trials, self._result, self._scores = trials, result, scores
        self._threshold = eer_threshold(scores, trials.labels)
        self._wrong = (scores >= self._threshold) != trials.labels
        self.resampled = trials.resample(scores, slice(None), self._threshold)

    def groups(self, groupings: list[Grouping]) -> Iterator[Group]:
        whole = self._group(EVERYTHING, EVERYTHING, slice(None), self.resampled)
        # The same figures as in metrics.tsv, to the last decimal.
        yield replace(whole, eer=self._result.eer)
        for grouping in groupings:
            for name, rows in grouping.groups():
                resampled = self._trials.resample(self._scores, rows, self._threshold)
                yield self._group(grouping.by, name, rows, resampled)

    def _group(self, by: str, name: str, rows: Indexes | slice, resampled: Resampled) -> Group:
        labels, wrong = self._trials.labels[rows], self._wrong[rows]
        targets, misses = int(labels.sum()), int((wrong & labels).sum())
        nontargets, false_alarms = len(labels) - targets, int(wrong.sum()) - misses
        eer = miss_rate = false_alarm_rate = None
        if targets:
            miss_rate = in_percent(misses / targets, central_interval(resampled.miss))
        if nontargets:
            interval = central_interval(resampled.false_alarm)
            false_alarm_rate = in_percent(false_alarms / nontargets, interval)
        if targets and nontargets:
            rate = equal_error_rate(self._scores[rows], labels)
            eer = in_percent(rate, central_interval(resampled.eer))
        return Group(
            trials=self._trials.name,
            system=self._result.system,
            by=by,
            group=name,
            speakers=self._trials.count_speakers(rows),
            targets=targets,
            nontargets=nontargets,
            eer=eer,
            threshold=self._threshold,
            misses=misses,
            miss_rate=miss_rate,
            false_alarms=false_alarms,
            false_alarm_rate=false_alarm_rate,
        )

    def worst_trials(self) -> Iterator[WorstTrial]:
        """Yield the non-targets with the highest scores, and the targets with the lowest."""
        enroll, test, labels = self._trials.enroll, self._trials.test, self._trials.labels
        for label, kind, sign in ((NONTARGET, ~labels, -1), (TARGET, labels, 1)):
            rows = np.flatnonzero(kind & (self._scores != UNSCORED))
            for row in rows[_lowest(sign * self._scores[rows])]:
                one, other = enroll.ids.of_trial[row], test.ids.of_trial[row]
                yield WorstTrial(
                    trials=self._trials.name,
                    system=self._result.system,
                    label=label,
                    score=float(self._scores[row]),
                    wrong=bool(self._wrong[row]),
                    enroll=enroll.ids.names[one],
                    test=test.ids.names[other],
                    enroll_speaker=enroll.ids.speakers[one],
                    test_speaker=test.ids.speakers[other],
                    enroll_audio=enroll.audio(one),
                    test_audio=test.audio(other),
                )

    def worst_speakers(self) -> Iterator[WorstSpeaker]:
        """Yield the speakers with the most errors. A false alarm counts for both of its own."""
        trials, labels, wrong = self._trials, self._trials.labels, self._wrong
        if (enroll := trials.enroll_speakers) is None:
            return
        test = enroll if trials.test_speakers is None else trials.test_speakers
        has_two = ~labels & (test != enroll)

        def count(kind: NDArray[np.bool_]) -> Indexes:
            both = np.append(enroll[kind], test[kind & has_two])
            return np.bincount(both, minlength=len(trials.speakers))

        misses, false_alarms = count(wrong & labels), count(wrong & ~labels)
        targets, nontargets = count(labels), count(~labels)
        errors = (misses + false_alarms) * np.array(list(map(bool, trials.speakers)))
        rows = np.flatnonzero(wrong)
        enrolled, tested, is_confusion = enroll[rows], test[rows], has_two[rows]
        for speaker in _lowest(-errors):
            if not errors[speaker]:
                break
            as_enrolled, as_tested = enrolled == speaker, tested == speaker
            rivals = np.append(
                tested[as_enrolled & is_confusion], enrolled[as_tested & is_confusion]
            )
            confusions = np.bincount(rivals, minlength=1)
            if trials.test_speakers is None:
                as_tested[:] = False
            name, its_errors, audio = self._worst_recording(rows[as_enrolled], rows[as_tested])
            yield WorstSpeaker(
                trials=trials.name,
                system=self._result.system,
                speaker=trials.speakers[speaker],
                misses=int(misses[speaker]),
                targets=int(targets[speaker]),
                false_alarms=int(false_alarms[speaker]),
                nontargets=int(nontargets[speaker]),
                confused_with=trials.speakers[confusions.argmax()] if len(rivals) else "",
                confusions=int(confusions.max()),
                worst_id=name,
                worst_errors=its_errors,
                worst_audio=audio,
            )

    def _worst_recording(self, as_enrolled: Indexes, as_tested: Indexes) -> tuple[str, int, str]:
        """Return the id that is in most of these trials, their number, and its audio."""
        errors: Counter[tuple[str, str]] = Counter()
        for side, rows in ((self._trials.enroll, as_enrolled), (self._trials.test, as_tested)):
            for index, count in zip(
                *np.unique(side.ids.of_trial[rows], return_counts=True), strict=True
            ):
                errors[side.ids.names[index], side.audio(index)] += int(count)
        (name, audio), most = errors.most_common(1)[0]
        return name, most, audio


def _lowest(values: Float64s | Indexes) -> Indexes:
    """Return the positions of the lowest values, lowest first, without sorting them all."""
    rows = np.arange(len(values))
    if len(values) > MOST_LISTED:
        rows = rows[values <= np.partition(values, MOST_LISTED)[MOST_LISTED]]
    return rows[np.argsort(values[rows], kind="stable")[:MOST_LISTED]]
