"""Write the extract.config with which Kaldi would take a model's x-vectors from a layer."""

from xvecflow.extraction.table_stage import write_extract_config
from xvecflow.workflow.jobs.step import run

run(
    write_extract_config,
    __doc__,
    xconfig="the file that describes the model's network, of any kind",
    output="the extract.config to write",
    layer="the name of the embedding layer",
)
