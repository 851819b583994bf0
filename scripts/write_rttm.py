from xvecflow.diarization.rttm_stage import write_rttm
from xvecflow.workflow.jobs.step import run

run(write_rttm)
