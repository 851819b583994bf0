from xvecflow.synthesis.corpus import synthesise_corpus
from xvecflow.workflow.jobs.step import run

run(synthesise_corpus)
