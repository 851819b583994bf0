from xvecflow.backend.fusion_stage import fuse_scores
from xvecflow.workflow.jobs.step import run

run(fuse_scores)
