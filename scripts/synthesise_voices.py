"""Write a corpus of synthetic voices."""

from xvecflow.synthesis.corpus import synthesise_corpus
from xvecflow.workflow.jobs.step import run

run(
    synthesise_corpus,
    __doc__,
    settings="its speakers, sessions and lengths",
    output="the folder to write",
)
