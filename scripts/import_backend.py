from xvecflow.system.import_stage import import_backend
from xvecflow.workflow.jobs.step import run

run(import_backend)
