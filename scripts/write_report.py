from xvecflow.report.stage import write_report
from xvecflow.workflow.jobs.step import run

run(write_report)
