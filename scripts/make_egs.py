from xvecflow.egs.stage import make_egs
from xvecflow.workflow.jobs.step import run

run(make_egs)
