"""Convert the back end of an imported model, or write a plain cosine back end for it."""

from xvecflow.system.import_stage import import_backend
from xvecflow.workflow.jobs.step import run

run(
    import_backend,
    __doc__,
    output="the back end file to write",
    source="the model's folder",
    layer="the name of the embedding layer",
    content="the back end's checksum when the run was planned; without it, a plain cosine",
)
