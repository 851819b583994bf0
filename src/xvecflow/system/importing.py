"""Writing a trained model of any kind as one of our model or system folders."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xvecflow.backend.dev_scores import DEV_SCORES_FILE
from xvecflow.backend.evaluation import SYSTEM_FILE, Choice, write_choice
from xvecflow.config.model_card import HISTORY, write_description
from xvecflow.diarization.segmentation.source import (
    STORED_ONNX,
    STORED_WEIGHTS,
    stored_segmentation,
)
from xvecflow.diarization.thresholds import FOR_PUBLISHED, write_diarization
from xvecflow.formats.atomic import atomic_folder, copy_file, write_text
from xvecflow.formats.checksums import require_unchanged, write_checksums
from xvecflow.models.embedder import Embedder
from xvecflow.models.extract_config import format_extract_config
from xvecflow.models.folder import copy_model
from xvecflow.models.modules.spec import ModuleSpec
from xvecflow.models.pretrained.checkpoints import load_pretrained
from xvecflow.models.pretrained.import_description import (
    BACKEND,
    EXTRACT_CONFIG,
    ImportDescription,
    present,
    reading_a_copy,
)
from xvecflow.models.pretrained.kaldi.weights import kaldi_network
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.models.weights import load_network, save_weights
from xvecflow.system.stage import warn_of_edits
from xvecflow.training.history import write_history

logger = logging.getLogger(__name__)


def network_of(described: ImportDescription, trust_code: bool = False) -> Embedder:
    if described.kind == "kaldi":
        return kaldi_network(described)
    if described.kind == "published":
        assert isinstance(described.spec, ModuleSpec)
        return load_pretrained(described.source, described.given_features, described.spec)
    with reading_a_copy():
        return load_network(described.source, trust_code)


def write_model(described: ImportDescription, folder: Path, trust_code: bool = False) -> None:
    network = network_of(described, trust_code)
    if described.kind == "xvecflow":
        copy_model(described.source, folder)
    else:
        save_weights(folder, network)
        described.spec.save(folder)
        write_description(folder, described.card, described.features)
    if not (folder / HISTORY).exists():
        write_history(folder / HISTORY, [])
    write_checksums(folder)


def import_system(
    source: Path, folder: Path, features: Mapping[str, Any] | None = None, trust_code: bool = False
) -> ImportDescription:
    """Write all that recognition needs into a new or empty folder, and log the warnings.

    It is uncalibrated unless `source` is a calibrated system of ours.
    """
    with atomic_folder(folder) as scratch:
        described = describe_import(source, features)
        write_model(described, scratch, trust_code)
        for warning in described.scoring_warnings:
            logger.warning("%s", warning)
        layer = described.layer
        (described.backend or described.plain_cosine(layer)).save(scratch / BACKEND)
        write_text(scratch / EXTRACT_CONFIG, format_extract_config(described.spec, layer))
        if described.kind == "published":
            write_diarization(scratch, FOR_PUBLISHED)
        if described.kind == "xvecflow" and (source / SYSTEM_FILE).exists():
            with reading_a_copy():
                require_unchanged(source, [STORED_WEIGHTS, STORED_ONNX])
                warn_of_edits(source)
            others = [*present(source, DEV_SCORES_FILE), stored_segmentation(source)]
            for path in filter(None, [*source.glob("*.json"), *others]):
                copy_file(path, scratch / path.name)
        else:
            name, backend = folder.resolve().name, described.backend_kind or "cosine"
            write_choice(scratch, Choice(model=name, layer=layer, backend=backend, chosen_on=None))
        write_checksums(scratch)
    return described
