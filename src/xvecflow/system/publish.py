"""The jobs that put results where users look for them."""

from pathlib import Path

from xvecflow.corpus.selection import Selection
from xvecflow.corpus.xvector_set import XvectorSet
from xvecflow.formats.atomic import copy_file, write_text
from xvecflow.formats.kaldi_ark import write_vectors
from xvecflow.formats.versioned import damaged
from xvecflow.models.extract_config import format_extract_config
from xvecflow.models.folder import copy_model, model_files, read_spec


def publish_model(finished: Path, weights: Path) -> None:
    """Copy the model beside the marker `finished` into the folder of `weights`."""
    trained = finished.parent / "model"
    if not all((trained / name).exists() for name in model_files(trained)):
        raise damaged(finished.parent, "its model is not whole")
    copy_model(trained, weights.parent)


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
