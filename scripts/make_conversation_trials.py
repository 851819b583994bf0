"""Make a trial list of labelled utterances against conversations with a reference."""

from xvecflow.features.data_stage import make_conversation_list
from xvecflow.workflow.jobs.step import run

run(
    make_conversation_list,
    __doc__,
    tables="the utterance tables of the enrollment dataset's sources",
    shards="their feature shards, which record what audio is usable",
    recordings="the conversations, from list_recordings",
    output="the resolved trial list to write",
    text="the same list to write as text",
    name="the name of the dataset of conversations",
    enroll="the enrollment dataset",
    unbalanced="whether to take more non-targets than targets, where there is room",
)
