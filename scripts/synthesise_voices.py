from xvecflow.synthesis.corpus import synthesise_corpus
from xvecflow.workflow.step import run

run(synthesise_corpus)
