from xvecflow.features.data_stage import summarise_data
from xvecflow.workflow.jobs.step import run

run(summarise_data)
