"""Write a dataset's x-vectors as a Kaldi table, with the extract.config that gave them."""

from xvecflow.extraction.table_stage import write_xvectors
from xvecflow.workflow.jobs.step import run

run(
    write_xvectors,
    __doc__,
    shards="the x-vector shards of the dataset's sources",
    extract_config="the layer's extract.config, which is copied beside the table",
    ark="the ark file to write",
    scp="the scp file to write",
    dataset="which utterances of its sources the dataset holds",
    layer="the name of the embedding layer",
)
