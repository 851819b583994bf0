from xvecflow.backend.stage import score_trials
from xvecflow.workflow.jobs.step import run

run(score_trials)
