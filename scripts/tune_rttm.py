from xvecflow.diarization.dataset import tune_rttm
from xvecflow.workflow.jobs.step import run

run(tune_rttm)
