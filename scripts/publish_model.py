"""Copy a trained or imported model to results/models."""

from xvecflow.models.folder import publish_model
from xvecflow.workflow.jobs.step import run

run(
    publish_model,
    __doc__,
    finished="the marker file of the training or import; the model is in 'model' beside it",
    weights="the weights file to write; the model's other files go into the same folder",
)
