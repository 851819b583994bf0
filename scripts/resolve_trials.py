from xvecflow.corpus.trials.stage import resolve_trials
from xvecflow.workflow.jobs.step import run

run(resolve_trials)
