"""Copy a segmentation model's ONNX file, or convert its checkpoint to safetensors."""

from xvecflow.diarization.segmentation.stage import import_segmentation
from xvecflow.workflow.jobs.step import run

run(
    import_segmentation,
    __doc__,
    source="the model's file",
    output="the file to write",
    content="the checksum that it had when the run was planned",
)
