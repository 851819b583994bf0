from xvecflow.features.detection_stage import detect_speech
from xvecflow.workflow.jobs.step import run

run(detect_speech)
