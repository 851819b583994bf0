from xvecflow.diarization.stage import diarize_shard
from xvecflow.workflow.jobs.step import run

run(diarize_shard)
