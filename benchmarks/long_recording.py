"""Peak memory of any one job when a two-hour recording goes through features and extraction."""

import argparse
from pathlib import Path

import numpy as np
import soundfile
from measure import print_beside_target, require_new, run_workflow

from xvecflow.audio.samples import resample
from xvecflow.config.datasets import SynthesisSettings
from xvecflow.synthesis.corpus import synthesise_corpus

RATE = 48_000
SECONDS = 2 * 3600


def write_long_recording(voices: Path, path: Path) -> None:
    """Write the synthetic voices repeatedly, in stereo."""
    speech = np.concatenate(
        [soundfile.read(each, dtype="float32")[0] for each in voices.rglob("*.wav")]
    )
    stereo = np.repeat(resample(speech, 16_000, RATE)[:, None], 2, axis=1)
    path.parent.mkdir()
    with soundfile.SoundFile(path, "w", RATE, 2) as file:
        for written in range(0, SECONDS * RATE, len(stereo)):
            file.write(stereo[: SECONDS * RATE - written])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new working directory, with 2 GB free")
    parser.add_argument("--network", default="etdnn")
    arguments = parser.parse_args()
    folder = arguments.folder
    require_new(folder)
    synthesise_corpus(SynthesisSettings(speakers=4), folder / "train")
    write_long_recording(folder / "train", folder / "long" / "two-hours.wav")
    config: dict[str, object] = {
        "preset": "full",
        "network": arguments.network,
        "datasets": {"train": "train", "long": "long"},
        "train": {"device": "cpu", "epochs": 0},
    }
    cost = run_workflow(folder, config, 1, "xvectors")
    print_beside_target("peak memory of the largest job, GB", cost.largest_process_gb, 1.5)
