"""feeding_sides ours|wespeaker BATCHES BATCH_SIZE FRAMES FILES... reads batches, as floats.

WeSpeaker's published package lacks its loader, so that side takes the steps of its VoxCeleb recipe
with the same libraries: torchaudio's filterbanks, scipy's convolution, and SoX's resampler.
"""

import json
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from .toolkits import PACKAGES

RATE, LONGEST_SECONDS, CORRUPTED_SHARE = 16_000, 8, 0.6


def ours(count: int, size: int, frames: int, files: list[Path]) -> Iterator[Any]:
    import torch

    from xvecflow.egs.batches import Batches
    from xvecflow.hardware.device import LARGEST_ACTIVATION
    from xvecflow.hardware.heap import keep_freed_memory
    from xvecflow.training.loader import HostBatch, prefetch

    def read() -> Iterator[Any]:
        keep_freed_memory(LARGEST_ACTIVATION, max_total=None)
        batches, cpu = Batches(files[0], files[1:], size), torch.device("cpu")
        for batch in prefetch(lambda n: HostBatch.of(batches.at_step(n), cpu), range(count), cpu):
            yield batch.to_device(cpu)[0]

    return read()


def wespeaker(count: int, size: int, frames: int, files: list[Path]) -> Iterator[Any]:
    sys.path.append(str(PACKAGES))
    import numpy as np
    import soundfile
    import soxr
    import torch
    from scipy.signal import convolve
    from torchaudio.compliance.kaldi import fbank

    # It keeps these in a memory-mapped database.
    rooms, *others = (
        [soundfile.read(path, dtype="int16")[0] for path in folder.iterdir()]
        for folder in files[1:]
    )
    noises, length = [each for clips in others for each in clips], 160 * (frames - 1) + 400

    def cut(samples: Any, wanted: int) -> Any:
        start = random.randint(0, max(len(samples) - wanted, 0))
        return np.resize(samples[start : start + wanted], wanted)

    def corrupt(chunk: Any) -> Any:
        if random.getrandbits(1):
            room = random.choice(rooms).astype(np.float32)
            return convolve(chunk, room / np.linalg.norm(room))[:length]
        noise = cut(random.choice(noises), length).astype(np.float32)
        gain = np.linalg.norm(chunk) / (np.linalg.norm(noise) + 1)
        return chunk + noise * gain * 10 ** (-random.uniform(0, 15) / 20)

    def example(line: str) -> Any:
        samples, _ = soundfile.read(line.split()[0], dtype="float32")
        samples = cut(samples, min(len(samples), LONGEST_SECONDS * RATE))
        if (speed := random.choice((0.9, 1, 1.1))) != 1:
            samples = soxr.resample(samples, RATE * speed, RATE)
        chunk = cut(samples, length)
        if random.random() < CORRUPTED_SHARE:
            chunk = corrupt(chunk)
        waveform = torch.from_numpy(32768 * chunk)[None]
        values = fbank(waveform, num_mel_bins=80, dither=1, window_type="hamming")
        return values - values.mean(dim=0)

    random.seed(0)
    examples = map(example, cycle(files[0].read_text().splitlines()))
    return (torch.stack(list(islice(examples, size))) for _ in range(count))


if __name__ == "__main__":
    side = {"ours": ours, "wespeaker": wespeaker}[sys.argv[1]]
    batches = side(*map(int, sys.argv[2:5]), list(map(Path, sys.argv[5:])))
    started = time.process_time()
    shapes = Counter(f"{list(batch.shape)} of {batch.dtype}" for batch in batches)
    result = ", ".join(f"{count} x {shape}" for shape, count in shapes.items())
    print(json.dumps({"seconds": time.process_time() - started, "result": result}))
