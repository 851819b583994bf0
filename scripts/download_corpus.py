from xvecflow.corpus.recipes.download import download_corpus
from xvecflow.workflow.jobs.step import run

run(download_corpus)
