"""Cluster the recordings of a dataset, write an RTTM file for each, and score the DER."""

from xvecflow.diarization.rttm_stage import write_rttm
from xvecflow.workflow.jobs.step import run

run(
    write_rttm,
    __doc__,
    system="the model's system folder",
    recordings="the dataset's recordings, from list_recordings",
    windows="their window embeddings, from diarize_shard",
    speech="their times of speech, from locate_speech",
    output="the folder of RTTM files to write, named for the dataset",
    outcome="the DER and example timelines to write, as JSON",
    settings="when clustering stops, and how the DER is scored",
)
