from xvecflow.egs.pack_stage import pack_egs
from xvecflow.workflow.jobs.step import run

run(pack_egs)
