"""The metadata files of a model folder, which can be read without torch."""

from pathlib import Path

from xvecflow.config.base import Settings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import TrainSettings
from xvecflow.config.validation import validate
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.versioned import Format, read_json, write_json

CARD_FORMAT = Format("model", 1)
FEATURES_FORMAT = Format("feature-settings", 1)

WEIGHTS = "weights.safetensors"
XCONFIG = "network.xconfig"
FEATURES = "features.json"
CARD = "model.json"
HISTORY = "history.tsv"
# A torch module has these instead of an xconfig.
MODULE = "network.json"
CODE = "code"
# Only a model with a pretrained encoder has this.
ENCODER = "encoder.json"


class ModelCard(Settings):
    speakers: tuple[str, ...]
    """The output layer's classes, in order. A published model has none."""
    train: TrainSettings
    min_chunk_size: int = 25
    max_chunk_size: int = 10_000

    @property
    def chunk_sizes(self) -> tuple[int, int]:
        return self.min_chunk_size, self.max_chunk_size


def write_description(folder: Path, card: ModelCard, features: FeatureSettings) -> None:
    write_json(folder / CARD, CARD_FORMAT, card.model_dump(mode="json"))
    write_features(folder, features)


def write_features(folder: Path, features: FeatureSettings) -> None:
    write_json(folder / FEATURES, FEATURES_FORMAT, features.model_dump(mode="json"))


def read_card(folder: Path) -> ModelCard:
    return validate(ModelCard, read_json(folder / CARD, CARD_FORMAT), str(folder / CARD))


def read_features(folder: Path) -> FeatureSettings:
    path = folder / FEATURES
    return validate(FeatureSettings, read_json(path, FEATURES_FORMAT), str(path))


def weights_key(folder: Path) -> str:
    """Return a hash of a model's weights and of the speakers of its output classes."""
    return digest(file_digest(folder / WEIGHTS), read_card(folder).speakers)
