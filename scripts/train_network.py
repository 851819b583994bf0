from xvecflow.training.stage import train_network
from xvecflow.workflow.jobs.step import run

run(train_network)
