from xvecflow.report.evaluate import evaluate_scores
from xvecflow.workflow.step import run

run(evaluate_scores)
