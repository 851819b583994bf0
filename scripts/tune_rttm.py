from xvecflow.diarization.dataset import tune_rttm
from xvecflow.workflow.step import run

run(tune_rttm)
