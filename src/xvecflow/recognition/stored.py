"""Reading a system, or any model that can be imported as one. Our own are read without torch."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from xvecflow.audio.source import AUDIO_SUFFIXES
from xvecflow.backend.backend import Backend
from xvecflow.backend.calibration import Calibration
from xvecflow.backend.dev_scores import DevScores
from xvecflow.backend.evaluation import SYSTEM_FILE
from xvecflow.config.diarization import DiarizationSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import CARD
from xvecflow.config.pretrained import is_kaldi_folder
from xvecflow.config.validation import validate
from xvecflow.diarization.segmentation.source import (
    STORED_ONNX,
    STORED_WEIGHTS,
    stored_segmentation,
)
from xvecflow.diarization.thresholds import FOR_PUBLISHED, SystemDiarization, read_diarization
from xvecflow.errors import InputError
from xvecflow.formats.checksums import require_unchanged
from xvecflow.formats.versioned import damaged
from xvecflow.models.folder import require_trust
from xvecflow.models.pretrained.import_description import (
    BACKEND,
    EXTRACT_CONFIG,
    ImportDescription,
    reading_a_copy,
)
from xvecflow.models.pretrained.registry import describe_import, find_source
from xvecflow.system.stage import read_calibration, warn_of_edits

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredSystem:
    described: ImportDescription
    backend: Backend
    calibration: Calibration | None
    diarization: SystemDiarization
    features: FeatureSettings
    dev_scores: DevScores | None = None

    @property
    def diarization_features(self) -> FeatureSettings:
        """The front end for diarization. With a segmentation model it keeps every frame.

        The VAD then only checks that there is any speech, because such a model finds speakers in
        barking and chainsaws too. That VAD is Silero by default.
        """
        settings = self.diarization.settings
        if settings.segmentation:
            return self.features.with_vad(enabled=False, kind=settings.vad or "silero")
        return settings.front_end(self.features)

    def using(self, vad: str | None, clustering: str | None, segmentation: str | None) -> Self:
        """Return the system with those of these that are given in the place of its own."""
        given = {"vad": vad, "clustering": clustering, "segmentation": segmentation}
        own, changes = self.diarization, {key: each for key, each in given.items() if each}
        settings = validate(DiarizationSettings, own.settings.changed() | changes, "options")
        # A threshold that was tuned on windows does not suit a segmentation model's speakers.
        threshold = own.threshold if own.settings.segmentation or not segmentation else None
        return replace(
            self,
            diarization=own.model_copy(update={"settings": settings, "threshold": threshold}),
            features=self.features.with_vad(kind=vad) if vad else self.features,
        )


def read_system(folder: Path, trust_code: bool = False) -> StoredSystem:
    _refuse_near_misses(folder)
    described = describe_import(folder)
    require_trust(folder, described.spec, trust_code, "pass --trust-code (trust_code=True)")
    for warning in described.scoring_warnings:
        logger.warning("%s", warning)
    backend = described.backend or described.plain_cosine(described.layer)
    if backend.dim != (size := described.spec.size_of(described.layer)):
        raise InputError(
            f"{folder}: its back end takes {backend.dim} values, and {described.layer} gives "
            f"{size}. Restore the files that were saved together."
        )
    if described.kind != "xvecflow":
        usual = FOR_PUBLISHED if described.kind == "published" else SystemDiarization()
        return StoredSystem(described, backend, None, usual, described.features)
    with reading_a_copy():
        require_unchanged(folder, [STORED_WEIGHTS, STORED_ONNX])
        warn_of_edits(folder)
        diarization = read_diarization(folder)
        if copy := stored_segmentation(folder):
            settings = diarization.settings.model_copy(update={"segmentation": str(copy)})
            diarization = diarization.model_copy(update={"settings": settings})
        try:
            calibration = read_calibration(folder)
        except ValidationError as error:
            raise damaged(folder / SYSTEM_FILE, error.errors()[0]["msg"]) from error
        dev_scores = DevScores.load(folder)
    return StoredSystem(
        described, backend, calibration, diarization, described.features, dev_scores
    )


def _refuse_near_misses(folder: Path) -> None:
    if not os.path.exists(folder):  # noqa: PTH110 (never raises)
        raise InputError(
            f"{folder}: no such folder. Name a system first, such as results/systems/default, "
            "or a published model, as a path or hf://owner/name."
        )
    if folder.suffix.lower() in AUDIO_SUFFIXES and folder.is_file():
        raise InputError(f"{folder}: is not a folder. Name a system first, and then the audio.")
    if is_kaldi_folder(folder) or not folder.is_dir():
        return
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
        if inside and not find_source(folder):
            raise InputError(
                f"{folder}: is not a system, as it has no {SYSTEM_FILE}. "
                f"Name one, such as {inside[0]}."
            )
