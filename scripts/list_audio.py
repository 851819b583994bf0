"""List the utterances of a folder, Kaldi data directory or table, and record their checksums."""

from xvecflow.corpus.datasets.stage import list_audio
from xvecflow.workflow.jobs.step import run

run(
    list_audio,
    __doc__,
    source="where the audio is, and how to read it",
    table="the utterance table to write",
    left_out="the table of files left out to write, with the reasons",
    state="the fingerprint that the files had when the run was planned",
    memory="the folder in which the files' checksums are cached",
)
