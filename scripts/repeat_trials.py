"""Copy a resolved trial list, to be scored again with a degraded test side."""

from xvecflow.corpus.trials.stage import repeat_trials
from xvecflow.workflow.jobs.step import run

run(
    repeat_trials,
    __doc__,
    trials="the resolved trial list",
    output="the copy to write",
)
