from xvecflow.system.publish import write_extract_config
from xvecflow.workflow.step import run

run(write_extract_config)
