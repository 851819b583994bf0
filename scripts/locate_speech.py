from xvecflow.features.speech_stage import locate_speech
from xvecflow.workflow.jobs.step import run

run(locate_speech)
