from xvecflow.system.import_stage import import_network
from xvecflow.workflow.jobs.step import run

run(import_network)
