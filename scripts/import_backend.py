from xvecflow.exchange.stage import import_backend
from xvecflow.workflow.step import run

run(import_backend)
