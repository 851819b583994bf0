"""Reading a system's folder, or a Kaldi model's. Needs no torch, so faults show at once."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from xvecflow.backend.backend import Backend
from xvecflow.backend.cosine import Cosine
from xvecflow.config.initial_models import NNET3, is_kaldi_folder
from xvecflow.config.model_card import CARD
from xvecflow.errors import InputError
from xvecflow.exchange.description import (
    BACKEND,
    EXTRACT_CONFIG,
    ImportDescription,
    describe_import,
    reading_a_copy,
)
from xvecflow.formats.versioned import damaged
from xvecflow.metrics.calibration import Calibration
from xvecflow.system.calibration import read_calibration
from xvecflow.system.choice import SYSTEM_FILE
from xvecflow.system.diarization import SystemDiarization, read_diarization

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredSystem:
    described: ImportDescription
    backend: Backend
    calibration: Calibration | None
    diarization: SystemDiarization


def read_system(folder: Path) -> StoredSystem:
    if not is_kaldi_folder(folder):
        _require_system(folder)
    described = describe_import(folder)
    for warning in described.warnings:
        logger.warning("%s", warning)
    backend, node = described.backend, described.graph.find(described.layer)
    assert node is not None
    if backend is None:
        logger.warning("%s: has no back end, so scores are plain cosines, which are poor.", folder)
        backend = Backend(node.dim, (), Cosine())
    if backend.dim != node.dim:
        raise InputError(
            f"{folder}: its back end takes {backend.dim} values, and {described.layer} gives "
            f"{node.dim}. Restore the files that were saved together."
        )
    if described.kind == "kaldi":
        return StoredSystem(described, backend, None, SystemDiarization())
    with reading_a_copy():
        try:
            calibration = read_calibration(folder)
        except ValidationError as error:
            raise damaged(folder / SYSTEM_FILE, error.errors()[0]["msg"]) from error
        return StoredSystem(described, backend, calibration, read_diarization(folder))


def _require_system(folder: Path) -> None:
    example = "such as results/systems/default"
    if folder.name == NNET3 and folder.is_file():
        raise InputError(f"{folder}: is only the network. Name its folder, {folder.parent}.")
    if not folder.is_dir():
        cause = "is not a folder" if os.path.lexists(folder) else "no such folder"
        raise InputError(f"{folder}: {cause}. Name a system first, {example}.")
    if (folder / SYSTEM_FILE).exists():
        for name in (BACKEND, EXTRACT_CONFIG):
            if not (folder / name).is_file():
                raise InputError(f"{folder}: has no {name}. Copy the whole folder again.")
    elif (folder / CARD).exists():
        raise InputError(
            f"{folder}: is a model, which has no back end. "
            f"Name its system: results/systems/{folder.resolve().name}."
        )
    else:
        patterns = (f"{above}*/{SYSTEM_FILE}" for above in ("", "systems/", "results/systems/"))
        inside = sorted(path.parent for pattern in patterns for path in folder.glob(pattern))
        example = f"such as {inside[0]}" if inside else f"{example}, or a Kaldi model's folder"
        raise InputError(
            f"{folder}: is not a system, as it has no {SYSTEM_FILE}. Name one, {example}."
        )
