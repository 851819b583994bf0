from xvecflow.backend.evaluation_stage import evaluate_scores
from xvecflow.workflow.jobs.step import run

run(evaluate_scores)
