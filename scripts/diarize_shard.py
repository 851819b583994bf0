"""Embed sliding windows of a shard's recordings, and cluster them into candidate speakers."""

from xvecflow.diarization.stage import diarize_shard
from xvecflow.workflow.jobs.step import run

run(
    diarize_shard,
    __doc__,
    weights="the weights file in the model's folder",
    features="the feature shard",
    windows="the file of window embeddings to write",
    candidates="the file of candidate speakers' embeddings to write",
    layers="the names of the embedding layers",
    settings="the diarization settings",
    backends="the names of the back ends; with none, nothing is clustered",
    backend_files="the trained back ends, those of each layer in turn",
    device="where the network runs",
    activity="segment_shard's output, to embed its local speakers instead of windows",
    speech="locate_speech's output, which --activity needs",
)
