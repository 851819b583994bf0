"""Score a trial list. A trial whose audio was skipped gets a score that is always rejected."""

from xvecflow.backend.stage import score_trials
from xvecflow.workflow.jobs.step import run

run(
    score_trials,
    __doc__,
    trials="the resolved trial list",
    backend="the trained back end",
    shards="the x-vector shards of both sides",
    output="the score file to write",
    layer="the name of the embedding layer",
    enroll="the enrollment dataset",
    test="the test dataset",
    durations="the file of the trials' speech durations to write",
    quality="the measures of the test audio, if calibration uses them",
)
