"""Extract the x-vectors of one feature shard, from all embedding layers in one pass."""

from xvecflow.extraction.stage import extract_xvectors
from xvecflow.workflow.jobs.step import run

run(
    extract_xvectors,
    __doc__,
    weights="the weights file in the model's folder",
    features="the feature shard",
    extract_configs="an extract.config for each of --layers",
    output="the x-vector shard to write",
    layers="the names of the embedding layers",
    device="where the network runs",
    copies="which copies to take, if the shard holds augmented copies",
    clean="the clean feature shards, if --copies keeps only part of a source",
    precision="the precision of the network's arithmetic",
)
