from xvecflow.corpus.datasets.stage import list_audio
from xvecflow.workflow.jobs.step import run

run(list_audio)
