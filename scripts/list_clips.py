from xvecflow.augment.clip_stage import list_clips
from xvecflow.workflow.jobs.step import run

run(list_clips)
