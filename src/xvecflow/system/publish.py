"""The jobs that put results where users look for them."""

from pathlib import Path

from xvecflow.config.model_card import MODEL_FILES, read_graph
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.xvector_set import XvectorSet
from xvecflow.formats.atomic import copy_file, write_text
from xvecflow.formats.kaldi_ark import write_vectors
from xvecflow.formats.versioned import damaged
from xvecflow.models.xconfig.embedding import format_extract_config


def publish_model(finished: Path, weights: Path) -> None:
    """Copy the model beside the marker `finished` into the folder of `weights`."""
    trained = finished.parent / "model"
    if not all((trained / name).exists() for name in MODEL_FILES):
        raise damaged(finished.parent, "its model is not whole")
    for name in MODEL_FILES:
        copy_file(trained / name, weights.parent / name)


def write_extract_config(xconfig: Path, output: Path, layer: str) -> None:
    """Write the line with which Kaldi would take a model's x-vectors from `layer`."""
    line = format_extract_config(read_graph(xconfig.parent), layer)
    write_text(output, line.rstrip("\n") + "\n")


def write_xvectors(
    shards: list[Path], extract_config: Path, ark: Path, scp: Path, dataset: Selection, layer: str
) -> None:
    """Write a dataset's x-vectors as a Kaldi table, with the extract.config that gave them."""
    xvectors = XvectorSet(shards, dataset, layer).whole()
    write_vectors(ark, scp, zip(xvectors.utterances, xvectors.vectors, strict=True))
    copy_file(extract_config, ark.with_name("extract.config"))
