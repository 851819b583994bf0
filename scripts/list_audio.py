from xvecflow.corpus.stage import list_audio
from xvecflow.workflow.step import run

run(list_audio)
