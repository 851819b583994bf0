"""Convert a model that was trained elsewhere into a model folder."""

from xvecflow.system.import_stage import import_network
from xvecflow.workflow.jobs.step import run

run(
    import_network,
    __doc__,
    finished="the marker file to write; the model goes into 'model' beside it",
    source="the model's folder or file",
    content="the checksum that it had when the run was planned",
    features="the front end, for an ONNX file that names none",
)
