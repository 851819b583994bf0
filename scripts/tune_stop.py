"""Find the clustering threshold that gives the lowest EER on a diarized trial list."""

from xvecflow.diarization.trials import tune_stop
from xvecflow.workflow.jobs.step import run

run(
    tune_stop,
    __doc__,
    trials="the resolved trial list, with labels",
    backend="the trained back end",
    output="the threshold to write, as JSON",
    layer="the name of the embedding layer",
    enroll="the files that hold the enrollment side's embeddings",
    test="the files that hold the test side's embeddings",
)
