from xvecflow.corpus.trials_stage import resolve_trials
from xvecflow.workflow.step import run

run(resolve_trials)
