from xvecflow.features.data_stage import check_data
from xvecflow.workflow.jobs.step import run

run(check_data)
