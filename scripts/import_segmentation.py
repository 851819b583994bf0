from xvecflow.diarization.segmentation.stage import import_segmentation
from xvecflow.workflow.jobs.step import run

run(import_segmentation)
