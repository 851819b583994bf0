"""Find the clustering threshold that gives the lowest DER on a dataset with a reference."""

from xvecflow.diarization.rttm_stage import tune_rttm
from xvecflow.workflow.jobs.step import run

run(
    tune_rttm,
    __doc__,
    recordings="the dataset's recordings, from list_recordings",
    windows="their window embeddings, from diarize_shard",
    speech="their times of speech, from locate_speech",
    backend="the trained back end",
    output="the threshold to write, as JSON",
    layer="the name of the embedding layer",
    diarization="the diarization settings",
    settings="how the DER is scored",
)
