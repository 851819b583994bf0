"""What a model folder says about itself. Reading it needs no torch."""

from pathlib import Path

from xvecflow.config.base import Settings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.training import TrainSettings
from xvecflow.config.validation import validate
from xvecflow.formats.digests import digest, file_digest
from xvecflow.formats.text import read_text
from xvecflow.formats.versioned import Format, read_json, write_json
from xvecflow.models.xconfig.graph import Graph, build_graph

CARD_FORMAT = Format("model", 1)
FEATURES_FORMAT = Format("feature-settings", 1)

WEIGHTS = "weights.safetensors"
XCONFIG = "network.xconfig"
FEATURES = "features.json"
CARD = "model.json"
HISTORY = "history.tsv"
MODEL_FILES = (WEIGHTS, XCONFIG, FEATURES, CARD, HISTORY)


class ModelCard(Settings):
    speakers: tuple[str, ...]
    """The output layer's classes, in order."""
    train: TrainSettings
    min_chunk_size: int = 25
    max_chunk_size: int = 10_000


def write_description(folder: Path, card: ModelCard, features: FeatureSettings) -> None:
    write_json(folder / CARD, CARD_FORMAT, card.model_dump(mode="json"))
    write_json(folder / FEATURES, FEATURES_FORMAT, features.model_dump(mode="json"))


def read_card(folder: Path) -> ModelCard:
    return validate(ModelCard, read_json(folder / CARD, CARD_FORMAT), str(folder / CARD))


def read_features(folder: Path) -> FeatureSettings:
    path = folder / FEATURES
    return validate(FeatureSettings, read_json(path, FEATURES_FORMAT), str(path))


def weights_key(folder: Path) -> str:
    """Stand for a model's weights, and for whose each of its classes is."""
    return digest(file_digest(folder / WEIGHTS), read_card(folder).speakers)


def read_graph(folder: Path) -> Graph:
    card = read_card(folder)
    return build_graph(
        read_text(folder / XCONFIG),
        str(folder / XCONFIG),
        feat_dim=read_features(folder).dim,
        num_targets=len(card.speakers),
        max_chunk_size=card.max_chunk_size,
    )
