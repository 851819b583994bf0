from xvecflow.diarization.annotations import list_recordings
from xvecflow.workflow.jobs.step import run

run(list_recordings)
