"""Copy the features of some archives out of the feature store, for sequential reading."""

from xvecflow.egs.pack_stage import pack_egs
from xvecflow.workflow.jobs.step import run

run(
    pack_egs,
    __doc__,
    egs="the egs folder",
    features="the feature shards that it indexes, in its order",
    output="the folder of packed archives to write",
    shard="which share of the archives to pack, counted from 1",
    shards="the number of shares",
)
