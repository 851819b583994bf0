"""Match the recordings of a dataset to its reference RTTM, UEM and speaker counts."""

from xvecflow.diarization.annotations import list_recordings
from xvecflow.workflow.jobs.step import run

run(
    list_recordings,
    __doc__,
    tables="the utterance tables of the dataset's sources",
    output="the list of recordings to write, as JSON",
    name="the name of the dataset",
    settings="the dataset's 'diarize' settings, which name the annotation files",
    content="the checksum that the annotations had when the run was planned",
    kept="the dataset's utterances.tsv, if it keeps only part of its sources",
    by_channel="whether each channel is a recording of its own",
)
