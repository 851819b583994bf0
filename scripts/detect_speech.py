"""Find the speech regions of one shard, with a VAD or from the user's speech marks."""

from xvecflow.features.stage import detect_speech
from xvecflow.workflow.jobs.step import run

run(
    detect_speech,
    __doc__,
    table="the source's utterance table",
    output="the file of speech regions to write",
    shard="which shard to process, counted from 1",
    shards="the number of shards",
    vad="the detector to run",
    sample_rate="the rate at which the audio is decoded, in Hz",
    marks="a file of speech marks to use instead of a detector",
    marks_key="the checksum that --marks had when the run was planned",
    degradation="how each utterance is degraded first, for a condition of a trial list",
    clean_speech="the speech regions of the clean audio, by which the condition short cuts it",
)
