"""Measure the seconds of speech, the SNR and the bandwidth of one shard's audio."""

from xvecflow.features.stage import measure_quality
from xvecflow.workflow.jobs.step import run

run(
    measure_quality,
    __doc__,
    table="the source's utterance table",
    output="the file of measures to write",
    shard="which shard to process, counted from 1",
    shards="the number of shards",
    sample_rate="the rate at which the audio is decoded, in Hz",
    marks="the shard's speech marks from detect_speech; only that audio is then measured",
    degradation="how each utterance is degraded first, for a condition of a trial list",
    clean_speech="the speech regions of the clean audio, by which the condition short cuts it",
)
