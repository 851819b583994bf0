"""Systems made from the model that release 0.1 stored, and a few synthetic voices."""

import shutil

import numpy as np
import pytest
from cli.conftest import xvecflow  # noqa: F401
from projects import ROOT, voices

from xvecflow import Gallery, System
from xvecflow.backend.backend import train_backend
from xvecflow.backend.calibration import Calibration, DurationTerms
from xvecflow.backend.evaluation import Choice, write_choice
from xvecflow.config.backends import BackendSettings
from xvecflow.config.model_card import WEIGHTS
from xvecflow.formats.arrays import read_arrays, write_arrays
from xvecflow.models.weights import WEIGHTS_FORMAT
from xvecflow.system.gallery_store import StoredRecording
from xvecflow.system.stage import write_calibration

STORED = ROOT / "tests/releases/0.1"
DIM = 4
CALIBRATION = Calibration(
    fitted_on="dev",
    slopes=(1.5,),
    offset=-2,
    duration=DurationTerms(weights=(0.7, 0.4), bounds=(0.5, 30)),
)


def make_system(folder, backend=None, calibration=None, weight_scale=1):
    shutil.copytree(STORED / "model", folder)
    if weight_scale != 1:
        arrays, _ = read_arrays(folder / WEIGHTS, WEIGHTS_FORMAT)
        scaled = {key: each * each.dtype.type(weight_scale) for key, each in arrays.items()}
        write_arrays(folder / WEIGHTS, WEIGHTS_FORMAT, {k: np.array(v) for k, v in scaled.items()})
    (folder / "extract.config").write_text("output-node name=output input=embed.affine\n")
    shutil.copy(STORED / "backend.safetensors", folder)
    if backend:
        backend.save(folder / "backend.safetensors")
    if calibration:
        write_calibration(folder, calibration)
    choice = {"layer": "embed.affine", "backend": "plda", "calibrated": bool(calibration)}
    write_choice(folder, Choice(model=folder.name, chosen_on=None, **choice))
    return System(folder, device="cpu")


def random_backend(kind, cohort):
    random = np.random.default_rng(0)
    vectors = np.repeat(random.normal(size=(30, DIM)), 4, 0) + random.normal(0, 0.3, (120, DIM))

    def batches():
        return [(vectors, [str(n // 4) for n in range(120)])]

    settings = BackendSettings(kind=kind, cohort_top=12)
    return train_backend(settings, batches, cohort=batches if cohort else None)


def add_xvectors(gallery, system, people, seconds=2.0):
    """Enroll x-vectors without audio, from a mapping of names to lists of them."""
    rows = [
        StoredRecording(name, vector.tobytes().hex(), seconds + n, None, vector)
        for name, own in people.items()
        for n, vector in enumerate(np.asarray(own, np.float32))
    ]
    return gallery._store.add(system._model, rows)


@pytest.fixture(scope="session")
def system(tmp_path_factory):
    """It has S-norm, and a calibration that depends on durations."""
    folder = tmp_path_factory.mktemp("system") / "calibrated"
    return make_system(folder, random_backend("plda", cohort=True), CALIBRATION)


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    return make_system(tmp_path_factory.mktemp("system") / "other", weight_scale=2)


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    voices(folder, 3)
    return folder


@pytest.fixture(scope="session")
def files(corpus):
    """The recordings of Ann, Bo and Cy."""
    folders = sorted(each for each in corpus.iterdir() if each.is_dir())
    own = (sorted(each.rglob("*.wav")) for each in folders)
    return dict(zip(("ann", "bo", "cy"), own, strict=True))


@pytest.fixture
def gallery(tmp_path):
    return Gallery(tmp_path / "people.db", create=True)
