from xvecflow.training.stage import train_network
from xvecflow.workflow.step import run

run(train_network)
