from xvecflow.extraction.table_stage import write_xvectors
from xvecflow.workflow.jobs.step import run

run(write_xvectors)
