from xvecflow.features.data_stage import check_data
from xvecflow.workflow.step import run

run(check_data)
