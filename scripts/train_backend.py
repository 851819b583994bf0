from xvecflow.backend.stage import fit_backend
from xvecflow.workflow.jobs.step import run

run(fit_backend)
