"""Make a trial list from the usable utterances of a labelled dataset."""

from xvecflow.features.data_stage import make_trial_list
from xvecflow.workflow.jobs.step import run

run(
    make_trial_list,
    __doc__,
    tables="the utterance tables of the dataset's sources",
    shards="their feature shards, which record what audio is usable",
    output="the resolved trial list to write",
    text="the same list to write as text",
    name="the name of the dataset",
    dataset="which utterances of its sources the dataset holds",
    unbalanced="whether to take more non-targets than targets, where there is room",
)
