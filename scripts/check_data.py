"""Stop the run if too much of any dataset was skipped."""

from xvecflow.features.data_stage import check_data
from xvecflow.workflow.jobs.step import run

run(
    check_data,
    __doc__,
    summaries="each dataset's summary.json",
    output="the marker file to write if all datasets pass",
    max_skipped="the largest share of a dataset that may be skipped",
)
