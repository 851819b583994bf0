from xvecflow.backend.stage import fit_backend
from xvecflow.workflow.step import run

run(fit_backend)
