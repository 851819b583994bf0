"""The jobs that write x-vectors as a Kaldi table, with their extract.config."""

from pathlib import Path

from xvecflow.backend.xvector_set import XvectorSet
from xvecflow.corpus.selection import Selection
from xvecflow.formats.atomic import copy_file, write_text
from xvecflow.formats.kaldi_io import write_vectors
from xvecflow.models.extract_config import format_extract_config
from xvecflow.models.folder import read_spec


def write_extract_config(xconfig: Path, output: Path, layer: str) -> None:
    """Write the line with which Kaldi would take a model's x-vectors from `layer`.

    `xconfig` is the file that describes the model's network, of whatever kind.
    """
    line = format_extract_config(read_spec(xconfig.parent), layer)
    write_text(output, line.rstrip("\n") + "\n")


def write_xvectors(
    shards: list[Path], extract_config: Path, ark: Path, scp: Path, dataset: Selection, layer: str
) -> None:
    """Write a dataset's x-vectors as a Kaldi table, with the extract.config that gave them."""
    xvectors = XvectorSet(shards, dataset, layer).whole()
    write_vectors(ark, scp, zip(xvectors.utterances, xvectors.vectors, strict=True))
    copy_file(extract_config, ark.with_name("extract.config"))
