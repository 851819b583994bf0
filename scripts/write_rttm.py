from xvecflow.system.rttm_stage import write_rttm
from xvecflow.workflow.step import run

run(write_rttm)
