from xvecflow.diarization.score_stage import tune_stop
from xvecflow.workflow.step import run

run(tune_stop)
