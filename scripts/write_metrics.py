"""Write metrics.tsv, with a row for each system and trial list."""

from xvecflow.analysis.tables import write_metrics
from xvecflow.workflow.jobs.step import run

run(
    write_metrics,
    __doc__,
    evaluations="the evaluations of all systems on all lists",
    systems="each model's system folder, which records the chosen layer and back end",
    output="the table to write",
    synthetic="the names of the lists that hold synthetic voices",
)
