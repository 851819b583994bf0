"""Write the tables that say where the systems err, how they differ and how well they identify."""

from xvecflow.analysis.stage import analyse_errors
from xvecflow.workflow.jobs.step import run

run(
    analyse_errors,
    __doc__,
    metrics="metrics.tsv",
    evaluations="the evaluations behind its rows",
    scores="their score files",
    backends="every system's back end, for identification",
    xvectors="each model's x-vector shards of the lists' datasets, for identification",
    output="the folder in which to write the tables",
    lists="each trial list's resolved file, and the datasets on its two sides",
    metadata="tables of facts about the speakers",
    memory="the folder that caches what listing a table reads from its audio",
)
