"""Write the training examples: shuffled archives that index the feature shards."""

from xvecflow.egs.stage import make_egs
from xvecflow.workflow.jobs.step import run

run(
    make_egs,
    __doc__,
    clean="the clean feature shards",
    augmented="the feature shards of augmented copies",
    output="the egs folder to write",
    data="the utterances to train on",
    egs="the examples' lengths and number",
    unlabelled="whether to take utterances with no speaker, for training with a teacher",
)
