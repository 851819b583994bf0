"""Download a tar archive, or resume its download, and unpack it."""

from xvecflow.corpus.recipes.download import download_corpus
from xvecflow.workflow.jobs.step import run

run(
    download_corpus,
    __doc__,
    download="its address and checksum",
    output="the folder to unpack it as",
)
