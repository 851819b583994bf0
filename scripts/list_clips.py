"""List the clips in a folder of noise, music, babble or impulse responses."""

from xvecflow.augment.sources import list_clips
from xvecflow.workflow.jobs.step import run

run(
    list_clips,
    __doc__,
    kind="what the clips are used for",
    folder="the folder of clips",
    table="the table to write",
    state="the fingerprint that the files had when the run was planned",
    memory="the folder in which the files' checksums are cached",
)
