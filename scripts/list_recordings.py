from xvecflow.corpus.annotations import list_recordings
from xvecflow.workflow.step import run

run(list_recordings)
