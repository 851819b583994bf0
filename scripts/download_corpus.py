from xvecflow.corpus.download import download_corpus
from xvecflow.workflow.step import run

run(download_corpus)
