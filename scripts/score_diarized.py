from xvecflow.diarization.score_stage import score_diarized
from xvecflow.workflow.jobs.step import run

run(score_diarized)
