from xvecflow.system.stage import choose_system
from xvecflow.workflow.jobs.step import run

run(choose_system)
