"""Score a trial list with diarized sides: each trial takes its best candidate speakers."""

from xvecflow.diarization.trials import score_diarized
from xvecflow.workflow.jobs.step import run

run(
    score_diarized,
    __doc__,
    trials="the resolved trial list",
    backend="the trained back end",
    output="the score file to write",
    durations="the file of the trials' speech durations to write",
    layer="the name of the embedding layer",
    enroll="the files that hold the enrollment side's embeddings",
    test="the files that hold the test side's embeddings",
    threshold="tune_stop's output; without it, every candidate is tried",
)
