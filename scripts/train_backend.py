"""Train a PLDA or cosine back end on the x-vectors of one layer."""

from xvecflow.backend.stage import fit_backend
from xvecflow.workflow.jobs.step import run

run(
    fit_backend,
    __doc__,
    shards="all the x-vector shards that it needs",
    output="the back end file to write",
    layer="the name of the embedding layer",
    backend="the back end's settings",
    data="the utterances to train on",
    center="the utterances whose mean is subtracted",
    adapt="the in-domain utterances to which PLDA is adapted",
    cohort="the cohort for score normalisation",
    copies="those of --shards that hold augmented copies of --data",
)
