from xvecflow.diarization.segmentation.stage import segment_shard
from xvecflow.workflow.jobs.step import run

run(segment_shard)
