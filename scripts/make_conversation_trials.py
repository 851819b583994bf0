from xvecflow.features.data_stage import make_conversation_list
from xvecflow.workflow.step import run

run(make_conversation_list)
