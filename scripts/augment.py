"""Store the features of degraded and speed-perturbed copies of one shard. No audio is written."""

from xvecflow.augment.stage import augment_shard
from xvecflow.workflow.jobs.step import run

run(
    augment_shard,
    __doc__,
    table="the source's utterance table",
    clean="all the source's clean feature shards, which record what audio is usable",
    output="the feature shard to write",
    features="the front end",
    augment="which copies to make",
    shard="which shard to copy, counted from 1",
    excluded="speakers who are neither copied nor used as babble",
    speech="the shard's speech regions from detect_speech; without it, the energy VAD is used",
)
