from xvecflow.exchange.stage import import_network
from xvecflow.workflow.step import run

run(import_network)
