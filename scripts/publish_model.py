from xvecflow.system.publish import publish_model
from xvecflow.workflow.step import run

run(publish_model)
