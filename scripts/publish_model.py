from xvecflow.models.folder import publish_model
from xvecflow.workflow.jobs.step import run

run(publish_model)
