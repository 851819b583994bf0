"""Reading and copying model folders, without torch."""

import os
from pathlib import Path

from xvecflow.config.model_card import (
    CARD,
    CODE,
    ENCODER,
    FEATURES,
    HISTORY,
    MODULE,
    WEIGHTS,
    XCONFIG,
    read_card,
    read_features,
)
from xvecflow.errors import InputError
from xvecflow.formats.arrays import Arrays, read_arrays
from xvecflow.formats.atomic import copy_file, remove
from xvecflow.formats.checksums import CHECKSUMS, read_checksums, require_unchanged, write_checksums
from xvecflow.formats.text import read_utf8
from xvecflow.formats.versioned import Format, damaged
from xvecflow.models.encoders.spec import EncoderSpec, read_encoder
from xvecflow.models.modules.spec import ModuleSpec, python_files
from xvecflow.models.spec import NetworkSpec
from xvecflow.models.xconfig.graph import build_graph
from xvecflow.models.xconfig.spec import XconfigSpec

WEIGHTS_FORMAT = Format("weights", 1)


def model_files(folder: Path) -> list[str]:
    """Return the names of the files that a complete model of this folder's kind has."""
    network = [XCONFIG]
    if os.path.lexists(folder / MODULE):
        network = [MODULE, *(f"{CODE}/{name}" for name in python_files(folder / CODE))]
    if os.path.lexists(folder / ENCODER):
        network.append(ENCODER)
    return [WEIGHTS, *network, FEATURES, CARD, HISTORY]


def copy_model(source: Path, folder: Path) -> None:
    """Copy a model into `folder`, and remove any network of another kind that was there."""
    # Damage would otherwise be listed under a new checksum.
    _check_description(source)
    read_weights(source)
    for name in (XCONFIG, MODULE, CODE, ENCODER, CHECKSUMS):
        remove(folder / name)
    for name in model_files(source):
        if name != HISTORY or (source / name).exists():
            copy_file(source / name, folder / name)
    write_checksums(folder, model_files(source))


def read_weights(folder: Path) -> Arrays:
    require_unchanged(folder, [WEIGHTS])
    return read_arrays(folder / WEIGHTS, WEIGHTS_FORMAT)[0]


def _check_description(folder: Path) -> None:
    """Check the files that say what the weights mean."""
    code = [name for name in read_checksums(folder) if name.startswith(f"{CODE}/")]
    require_unchanged(folder, [XCONFIG, MODULE, *code, ENCODER, FEATURES, CARD])


def read_spec(folder: Path) -> NetworkSpec:
    _check_description(folder)
    dim = read_features(folder).dim
    spec: NetworkSpec
    if os.path.lexists(folder / ENCODER):
        encoder = read_encoder(folder)
        spec, taker = EncoderSpec.of(encoder, _read_network(folder, encoder.size)), ENCODER
    else:
        spec, taker = _read_network(folder, dim), MODULE
    if spec.feature_dim != dim and not isinstance(spec, XconfigSpec):
        raise InputError(
            f"{folder / FEATURES}: gives {dim} values a frame, and {taker} beside it "
            f"takes {spec.feature_dim}. Restore the files that were saved together."
        )
    return spec


def _read_network(folder: Path, feature_dim: int) -> NetworkSpec:
    card = read_card(folder)
    if os.path.lexists(folder / MODULE):
        return ModuleSpec.read(folder).with_classes(len(card.speakers))
    text = read_utf8(folder / XCONFIG)
    graph = build_graph(
        text,
        str(folder / XCONFIG),
        feat_dim=feature_dim,
        num_targets=len(card.speakers),
        max_chunk_size=card.max_chunk_size,
    )
    return XconfigSpec.of(graph, text)


def require_trust(
    folder: Path, spec: NetworkSpec, trusted: bool, consent: str = "pass --trust-code"
) -> None:
    """Refuse a network whose Python code would run without the user's consent."""
    if spec.foreign_code and not trusted:
        raise InputError(
            f"{folder}: its network is Python code ({spec.foreign_code}), which would run with "
            f"your permissions. If you wrote it or trust whoever did, {consent}."
        )


def publish_model(finished: Path, weights: Path) -> None:
    """Copy the model beside the marker `finished` into the folder of `weights`."""
    trained = finished.parent / "model"
    try:
        if not all((trained / name).exists() for name in model_files(trained)):
            raise damaged(finished.parent, "its model is not whole")
        _check_description(trained)
        read_weights(trained)
    except InputError as error:
        # Deleting the one file would not help. The checkpoints beside it make the model again.
        fault = str(error).partition(" Delete it")[0]
        raise InputError(
            f"{fault} Delete {trained} and {finished}, and repeat the command."
        ) from error
    copy_model(trained, weights.parent)
