"""A stored model with a pretrained encoder, which must go on opening in every later release."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from xvecflow.config.model_card import read_features
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.models.weights import load_network

STORED = Path(__file__).with_name("encoder-1")
SAMPLES = (np.sin(np.arange(16001) ** 1.5 / 500) / 3).astype(np.float32)


def xvector(folder):
    frames = FrontEnd(read_features(folder))(SAMPLES).values
    (found,) = Extractor(load_network(folder), ["embedding"], torch.device("cpu")).extract([frames])
    return found["embedding"].tolist()


def test_it_gives_the_same_xvector_under_the_same_key():
    expected = json.loads((STORED / "xvector.json").read_text())
    assert describe_import(STORED / "whisper").model_key == expected["key"]
    assert xvector(STORED / "whisper") == pytest.approx(expected["xvector"], abs=1e-3)
