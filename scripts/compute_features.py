"""Decode one shard of an utterance table, and store the features of its speech."""

from xvecflow.features.stage import compute_features
from xvecflow.workflow.jobs.step import run

run(
    compute_features,
    __doc__,
    table="the source's utterance table",
    output="the feature shard to write",
    source="the source's cache key, which the shard records",
    features="the front end",
    encoding="how the values are stored",
    min_speech_frames="utterances with fewer frames of speech are skipped",
    shard="which shard to process, counted from 1",
    shards="the number of shards",
    speech="the shard's speech regions from detect_speech; without it, the energy VAD is used",
    degradation="how each utterance is degraded first, for a condition of a trial list",
    clean_speech="the speech regions of the clean audio, by which the condition short cuts it",
)
