from xvecflow.diarization.score_stage import tune_stop
from xvecflow.workflow.jobs.step import run

run(tune_stop)
