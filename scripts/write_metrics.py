from xvecflow.report.table import write_metrics
from xvecflow.workflow.step import run

run(write_metrics)
