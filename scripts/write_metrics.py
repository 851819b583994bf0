from xvecflow.analysis.metrics_table import write_metrics
from xvecflow.workflow.jobs.step import run

run(write_metrics)
