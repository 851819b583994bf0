from xvecflow.features.stage import compute_features
from xvecflow.workflow.jobs.step import run

run(compute_features)
