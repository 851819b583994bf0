from xvecflow.extraction.table_stage import write_extract_config
from xvecflow.workflow.jobs.step import run

run(write_extract_config)
