"""A gallery of format 1, made with the model and back end of release 0.1."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from gallery.conftest import CALIBRATION, add_xvectors, make_system

from xvecflow import Gallery, Voice

STORED = Path(__file__).parent / "gallery-1"


def test_a_stored_gallery_opens_whole_fits_its_model_and_takes_changes(tmp_path):
    expected = json.loads((STORED / "contents.json").read_text())
    gallery = Gallery(shutil.copy(STORED / "people.db", tmp_path))
    found = [vars(each) | {"xvector": each.xvector.tolist()} for each in gallery.recordings()]
    assert found == expected["recordings"]

    system = make_system(tmp_path / "system", calibration=CALIBRATION)
    test = Voice(np.array(expected["test"]), 1, 3.0)
    candidates = system.identify(gallery, test).candidates
    for each, stored in zip(candidates, expected["candidates"], strict=True):
        assert asdict(each) == pytest.approx(stored, abs=1e-4)
        # The file's prepared rows must still mean what the back end now makes of its x-vectors.
        assert system.score(gallery.voice(each.speaker), test) == pytest.approx(
            each.score, abs=1e-4
        )

    add_xvectors(gallery, system, {"ann": [test.xvector]})
    gallery.remove("0120")
    assert [each[:2] for each in gallery.people()] == [("Zoë B", 1), ("ann", 3)]
