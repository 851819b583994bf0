"""Lookups and a command's start with 100,000 people in a gallery, against ten.

The x-vectors are synthetic, and the network has random weights. Neither changes the work.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import numpy as np
from measure import print_beside_target

from xvecflow import Gallery, System, Voice
from xvecflow.backend.backend import train_backend
from xvecflow.backend.calibration import Calibration, DurationTerms
from xvecflow.backend.evaluation import Choice, write_choice
from xvecflow.config.backends import BackendSettings
from xvecflow.config.datasets import SynthesisSettings
from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import XCONFIG, ModelCard, write_description
from xvecflow.config.training import TrainSettings
from xvecflow.models.folder import read_spec
from xvecflow.models.weights import build_network, save_weights
from xvecflow.synthesis.corpus import synthesise_corpus
from xvecflow.system.gallery_store import StoredRecording
from xvecflow.system.stage import write_calibration

NETWORK = Path(__file__).resolve().parents[1] / "config/networks/tdnn.xconfig"
LAYER, DIM, COHORT = "tdnn6.affine", 512, 2000
LOOKUPS = 30


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self.times = clock, dict[str, list[float]]()

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        started = self._clock()
        yield
        self.times.setdefault(name, []).append(self._clock() - started)

    def median(self, name: str) -> float:
        return median(self.times[name])


def xvectors_of(person: int, count: int) -> np.ndarray:
    random = np.random.default_rng(person)
    return (random.normal(size=DIM) + random.normal(0, 0.7, (count, DIM))).astype(np.float32)


def make_system(folder: Path, kind: str) -> System:
    """The cosine keeps all 512 values. PLDA has LDA, and S-norm with a cohort."""
    import torch

    card = ModelCard(speakers=("a", "b"), train=TrainSettings())
    write_description(folder, card, FeatureSettings())
    (folder / XCONFIG).write_text(NETWORK.read_text())
    torch.manual_seed(0)
    save_weights(folder, build_network(read_spec(folder)))
    (folder / "extract.config").write_text(f"output-node name=output input={LAYER}\n")
    people = range(10**9, 10**9 + COHORT)
    batch = np.vstack([xvectors_of(n, 3) for n in people]), np.repeat(people, 3).astype(str)
    batches = [(batch[0], batch[1].tolist())].copy
    backend = train_backend(
        BackendSettings(kind=kind), batches, cohort=batches if kind == "plda" else None
    )
    backend.save(folder / "backend.safetensors")
    terms = DurationTerms(weights=(0.5, 0.2), bounds=(1, 60))
    slope = 1 if kind == "plda" else 30
    write_calibration(
        folder, Calibration(fitted_on="dev", slopes=(slope,), offset=-6, duration=terms)
    )
    choice = Choice(model=kind, layer=LAYER, backend=kind, chosen_on=None, calibrated=True)
    write_choice(folder, choice)
    return System(folder, device="cpu")


def make_gallery(path: Path, system: System, people: int) -> None:
    """Each person has one, two or three recordings."""
    store = Gallery(path, create=True)._store
    for first in range(0, people, 10_000):
        recordings = [
            StoredRecording(f"person{n}", f"{n}-{k}", 4.0 + k, None, xvector)
            for n in range(first, min(people, first + 10_000))
            for k, xvector in enumerate(xvectors_of(n, 1 + n % 3))
        ]
        store.add(system._model, recordings)


def measure(
    system: System, large: Path, small: Path, audio: list[Path], timed: Stopwatch, runs: int
) -> None:
    with timed("first lookup with this back end"):
        system.identify(large, Voice(xvectors_of(0, 1)[0], 1, 5))
    gallery, largest_error = Gallery(large), 0.0
    with timed("first lookup of a later process"):
        system.identify(gallery, Voice(xvectors_of(0, 1)[0], 1, 5))
    for person in range(1, len(gallery), len(gallery) // LOOKUPS):
        voice = Voice(xvectors_of(person, 4)[-1], 1, 5)
        with timed("lookup"):
            found = system.identify(gallery, voice)
        assert found.speaker == f"person{person}"
        exact = system.score(gallery.voice(found.speaker), voice)
        largest_error = max(largest_error, abs(found.candidates[0].score - exact))
    for _ in range(runs):
        for path in (small, large):
            command = ["identify", system.folder, path, audio[0], "--device", "cpu"]
            with timed(path.name):
                subprocess.run(
                    [sys.executable, "-c", "from xvecflow.cli import main; main()", *command],
                    check=True,
                    capture_output=True,
                )
    with timed("enroll one recording, with its embedding"):
        gallery.enroll(system, "newcomer", audio[1])
    with timed("remove one person"):
        gallery.remove("newcomer")

    print_beside_target("lookup, median, ms", 1000 * timed.median("lookup"), 50)
    print_beside_target("lookup, slowest, ms", 1000 * max(timed.times.pop("lookup")), 50)
    later = timed.median(large.name) - timed.median(small.name)
    print_beside_target("identify, later than with ten people, s", later, 1)
    for name in timed.times:
        print(f"{name + ', s':<44}{timed.median(name):10.3g}")
    print(f"{'largest error of a score':<44}{largest_error:10.3g}")
    print(f"{'file, MB':<44}{large.stat().st_size / 1e6:10.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, with 2 GB free")
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=5, help="of each command")
    parser.add_argument(
        "--cpu-time", action="store_true", help="for a busy machine: leave out all waiting"
    )
    arguments = parser.parse_args()
    folder = arguments.folder
    if os.path.lexists(folder):
        sys.exit(f"{folder}: exists. Name a new folder.")
    synthesise_corpus(SynthesisSettings(speakers=1), folder / "voices")
    systems = {kind: make_system(folder / kind, kind) for kind in ("cosine", "plda")}
    paths = folder / "large.db", folder / "small.db"
    for path, people in zip(paths, (arguments.people, 10), strict=True):
        make_gallery(path, systems["cosine"], people)
    for kind, system in systems.items():
        print(f"{kind}, with {arguments.people:,} people")
        timed = Stopwatch(cpu_seconds if arguments.cpu_time else time.perf_counter)
        measure(system, *paths, sorted(folder.glob("voices/**/*.wav")), timed, arguments.runs)
