from xvecflow.features.stage import compute_features
from xvecflow.workflow.step import run

run(compute_features)
