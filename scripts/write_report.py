from xvecflow.report.stage import write_report
from xvecflow.workflow.step import run

run(write_report)
