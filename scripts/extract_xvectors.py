from xvecflow.extraction.stage import extract_xvectors
from xvecflow.workflow.jobs.step import run

run(extract_xvectors)
