from xvecflow.diarization.segmentation.stage import import_segmentation
from xvecflow.workflow.step import run

run(import_segmentation)
