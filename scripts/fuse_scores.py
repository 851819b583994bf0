from xvecflow.report.fuse import fuse_scores
from xvecflow.workflow.step import run

run(fuse_scores)
