"""Store the times in the audio of the frames that a feature shard kept as speech."""

from xvecflow.features.stage import locate_speech
from xvecflow.workflow.jobs.step import run

run(
    locate_speech,
    __doc__,
    table="the source's utterance table",
    shard="the feature shard",
    output="the file of times to write",
    features="the front end that made the shard",
    speech="the shard's speech regions from detect_speech; without it, the energy VAD is used",
)
