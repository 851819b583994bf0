"""Write diarization.tsv, with a row for each model and diarized dataset."""

from xvecflow.analysis.tables import write_der_table
from xvecflow.workflow.jobs.step import run

run(
    write_der_table,
    __doc__,
    outcomes="the outcome files of write_rttm",
    output="the table to write",
)
