from xvecflow.features.data_stage import make_conversation_list
from xvecflow.workflow.jobs.step import run

run(make_conversation_list)
