"""Run a segmentation model on one shard, and store when each local speaker talks."""

from xvecflow.diarization.segmentation.stage import segment_shard
from xvecflow.workflow.jobs.step import run

run(
    segment_shard,
    __doc__,
    table="the source's utterance table",
    model="the segmentation model, from import_segmentation",
    output="the file of speaker activity to write",
    shard="which shard to process, counted from 1",
    shards="the number of shards",
    device="where the network runs",
    vad="a speech detector, which must find some speech for anybody to be heard",
)
