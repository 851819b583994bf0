from xvecflow.features.speech_stage import locate_speech
from xvecflow.workflow.step import run

run(locate_speech)
