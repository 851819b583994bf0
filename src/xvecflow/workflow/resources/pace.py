"""How much of a run is done, and how long the rest will take, from the work that each job has."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xvecflow.errors import InputError
from xvecflow.progress import JobProgress
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.resources.needs import Needs, Wildcards
from xvecflow.workflow.resources.requests import Placement
from xvecflow.workflow.stages import STAGES

# `Needs` gives time limits, which are generous. A job typically takes this share of its limit.
_SHARE_OF_LIMIT = {
    "synthesise_voices": 0.05,
    "list_audio": 0.02,
    "list_clips": 0.0,
    "detect_speech": 0.6,
    "augment": 0.25,
    "train_network": 0.35,
    "extract_xvectors": 0.3,
    "diarize_shard": 0.3,
    "segment_shard": 0.3,
}
_USUAL_SHARE = 0.1
_START_SECONDS, _TORCH_SECONDS, _SUBMISSION_SECONDS = 0.6, 3.0, 10.0
_DOWNLOAD_SECONDS = 600.0
# Training on n cores is about n to this power times as fast as on one.
_CORE_SCALING = 0.7
# The estimates count for as much as jobs that were measured for this long.
_PRIOR_SECONDS = 10.0
# A job that overruns its estimate is taken to be this far along.
_OVERDUE_SHARE = 0.9


class DueJob(NamedTuple):
    """A job that Snakemake is about to run."""

    id: int
    log: Path
    wildcards: Wildcards = None
    threads: int = 1

    @property
    def stage(self) -> str | None:
        """Its entry in STAGES. A rule that is a variant of another shares that one's logs."""
        if paths.LOGS not in self.log.parents:
            return None
        name = self.log.relative_to(paths.LOGS).parts[0].removesuffix(".log")
        return name if name in STAGES else None


@dataclass
class Work:
    """A job's expected time, and how far it has got."""

    stage: str
    seconds: float
    at_once: int = 1
    """How many jobs of its stage run side by side."""
    began: float | None = None
    took: float | None = None
    reported: JobProgress | None = None
    counted: float = 0
    """The share of the job that the run's share includes so far."""


def expected_work(plan: Plan, jobs: Sequence[DueJob], slots: int) -> dict[int, Work]:
    """Return the work of each job. `slots` counts the cores, or a cluster's jobs at once."""
    on_cluster = plan.invocation.on_cluster
    placement = Placement(plan.config.cluster, on_cluster)
    needs, counts = Needs(plan, placement), Counter(job.stage for job in jobs)
    work = {}
    for job in jobs:
        if not job.stage:
            continue
        stage, seconds = STAGES[job.stage], 0.0
        # Audio that cannot be read is for its job to report.
        with suppress(InputError, OSError):
            limit = 60 * stage.need(needs, job.wildcards).minutes if stage.need else 0
            seconds = limit * _SHARE_OF_LIMIT.get(job.stage, _USUAL_SHARE)
        if job.stage == "download_corpus":
            seconds = _DOWNLOAD_SECONDS
        if stage.device_settings:
            train = stage.device_settings(plan, job.wildcards)
            if job.stage == "train_network" and not placement.uses_gpu(train):
                assumed = placement.training_cores(train)
                seconds *= assumed / (assumed if on_cluster else job.threads) ** _CORE_SCALING
            seconds += _TORCH_SECONDS
        seconds += _SUBMISSION_SECONDS if on_cluster and stage.need else _START_SECONDS
        room = slots if on_cluster else slots // max(1, job.threads)
        work[job.id] = Work(job.stage, seconds, max(1, min(counts[job.stage], room)))
    return work


class Pace:
    """Corrects the estimates by the jobs that have finished, and by what running jobs report."""

    def __init__(self, work: Sequence[Work]) -> None:
        self._work = work
        self.share = 0.0
        self.seconds_left = 0.0

    def update(self, now: float) -> None:
        gained = left = 0.0
        for job, seconds, done in self._estimates(now):
            done = max(done, job.counted)
            gained += (done - job.counted) * seconds / job.at_once
            left += (1 - done) * seconds / job.at_once
            job.counted = done
        # Only what remains is shared out anew, so a corrected estimate never moves the bar back.
        if gained:
            self.share += (1 - self.share) * gained / (gained + left)
        self.share, self.seconds_left = self.share if left else 1.0, left

    def _estimates(self, now: float) -> Iterator[tuple[Work, float, float]]:
        """Yield each job, the seconds that it takes in all, and the share of it that is done."""
        slowness = self._slowness()
        for job in self._work:
            seconds = job.seconds * slowness[job.stage]
            if job.took is not None:
                yield job, job.took, 1.0
            elif job.reported and job.reported.seconds_left and job.reported.share < 1:
                yield job, job.reported.seconds_left / (1 - job.reported.share), job.reported.share
            elif job.began is None or job.reported:
                yield job, seconds, 0.0
            else:
                seconds = max(seconds, (now - job.began) / _OVERDUE_SHARE)
                yield job, seconds, (now - job.began) / seconds

    def _slowness(self) -> dict[str, float]:
        """Return each stage's measured time over its estimate, or else that of all stages."""
        took = dict.fromkeys((job.stage for job in self._work), 0.0)
        expected = dict(took)
        for job in self._work:
            # A job that reports its progress may have resumed, and then its time says nothing.
            if job.took is not None and not job.reported:
                took[job.stage] += job.took
                expected[job.stage] += job.seconds
        overall = (sum(took.values()) + _PRIOR_SECONDS) / (sum(expected.values()) + _PRIOR_SECONDS)
        # One stage is a rough guide to another.
        overall = min(max(overall, 0.5), 4)
        return {
            stage: (took[stage] + overall * _PRIOR_SECONDS) / (expected[stage] + _PRIOR_SECONDS)
            for stage in took
        }
