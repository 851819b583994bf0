"""Write which of a dataset's utterances are used, and why the others are skipped."""

from xvecflow.features.data_stage import summarise_data
from xvecflow.workflow.jobs.step import run

run(
    summarise_data,
    __doc__,
    tables="the utterance tables of the dataset's sources",
    left_out="their tables of files left out",
    shards="their feature shards, which record what audio is usable",
    utterances="the utterances.tsv to write",
    skipped="the skipped.tsv to write",
    summary="the summary.json to write",
    name="the name of the dataset",
    dataset="which utterances of its sources the dataset holds",
    synthetic="whether the voices are synthetic",
)
