from xvecflow.system.publish import write_xvectors
from xvecflow.workflow.step import run

run(write_xvectors)
