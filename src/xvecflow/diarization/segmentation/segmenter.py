"""Running a segmentation model over audio of any length."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from xvecflow.arrays import Float32s
from xvecflow.audio.samples import Signal, at_rate
from xvecflow.diarization.segmentation.activity import (
    CERTAIN,
    CHUNK_FRAMES,
    CHUNK_SAMPLES,
    FRAME_SAMPLES,
    LOCAL_SPEAKERS,
    SAMPLE_RATE,
    STEP_FRAMES,
    Activity,
)
from xvecflow.diarization.segmentation.network import POWERSET, SegmentationNetwork, read_network
from xvecflow.diarization.segmentation.source import (
    STORED_ONNX,
    WANTED,
    locate_segmentation,
    stored_name,
)
from xvecflow.errors import InputError
from xvecflow.formats.versioned import read_stored
from xvecflow.models.modules.onnx_network import open_session
from xvecflow.models.pretrained.source import refuse_lfs_pointer

Classify = Callable[[Float32s], Float32s]
"""From [chunks, 1, samples] to [chunks, frames, classes], as logits or log probabilities."""

_CPU_BATCH, _GPU_BATCH = 8, 64
_MOST_AT_ONCE = 8
_MEMBERS = np.array([[n in each for each in POWERSET] for n in range(LOCAL_SPEAKERS)], np.float32)


class Segmenter:
    def __init__(self, classify: Classify, batch: int = _CPU_BATCH) -> None:
        self._classify, self._batch = classify, batch

    def __call__(self, samples: Signal, sample_rate: int, offset: float = 0) -> Activity:
        """Take mono audio that starts `offset` seconds into its recording."""
        end = offset + len(samples) / sample_rate
        samples = at_rate(samples, sample_rate, SAMPLE_RATE)
        # The last chunk ends with the audio, since padding would shift the network's statistics.
        last = max(0, math.ceil((len(samples) - CHUNK_SAMPLES) / FRAME_SAMPLES))
        firsts = np.union1d(np.arange(0, max(1, last - STEP_FRAMES // 4), STEP_FRAMES), [last])
        levels = np.empty((len(firsts), LOCAL_SPEAKERS, CHUNK_FRAMES), np.uint8)
        for done in range(0, len(firsts), self._batch):
            starts = firsts[done : done + self._batch] * FRAME_SAMPLES
            chunks = np.zeros((len(starts), 1, CHUNK_SAMPLES), np.float32)
            for chunk, start in zip(chunks, starts, strict=True):
                heard = samples[start : start + CHUNK_SAMPLES]
                chunk[0, : len(heard)] = heard
            classes = softmax(self._classify(chunks), axis=2).transpose(0, 2, 1)
            levels[done : done + len(starts)] = np.rint(CERTAIN * _MEMBERS @ classes)
        return Activity(offset, end, firsts, levels)


def load_segmenter(source: str | Path, device: torch.device | str = "cpu") -> Segmenter:
    """`source` is a folder, a checkpoint, an ONNX file or `hf://owner/name`. ONNX uses the CPU."""
    file, _ = locate_segmentation(source)
    refuse_lfs_pointer(file)
    if stored_name(file) == STORED_ONNX:
        return _onnx_segmenter(file)
    network = read_network(file).to(device)
    if torch.device(device).type == "cpu":
        return _cpu_segmenter(network, min(torch.get_num_threads(), _MOST_AT_ONCE))

    def classify(chunks: Float32s) -> Float32s:
        with torch.inference_mode():
            logits: Float32s = network(torch.from_numpy(chunks).to(device)).float().cpu().numpy()
        return logits

    return Segmenter(classify, _GPU_BATCH)


def _cpu_segmenter(network: SegmentationNetwork, cores: int) -> Segmenter:
    """Give each core its own chunks. Cores that shared them would wait for each other at every
    step of the LSTM, and for long on a busy machine."""
    openmp = ThreadpoolController().select(user_api="openmp")

    def keep_to_one_core() -> None:
        # Torch sets a new thread's limit at its first call. Unlike torch's, ours binds no other.
        torch.get_num_threads()
        openmp.limit(limits=1)

    def classify(chunks: Float32s) -> Float32s:
        with torch.inference_mode():
            # The filters' output takes 5 MB a chunk, so only the LSTM gets a batch.
            features = [network.sincnet(each) for each in torch.from_numpy(chunks)[:, None]]
            logits: Float32s = network.classify(torch.cat(features)).numpy()
        return logits

    def on_all_cores(chunks: Float32s) -> Float32s:
        shares = np.array_split(chunks, min(cores, len(chunks)))
        with ThreadPoolExecutor(cores, initializer=keep_to_one_core) as pool:
            return np.concatenate(list(pool.map(classify, shares)))

    return Segmenter(on_all_cores if cores > 1 else classify, cores * _CPU_BATCH)


def _onnx_segmenter(file: Path) -> Segmenter:
    content = read_stored(file)

    def classify(chunks: Float32s) -> Float32s:
        logits: Float32s = session.run(None, {wanted.name: chunks})[0]
        return logits

    try:
        session = open_session(content)
        wanted = session.get_inputs()[0]
        shape = classify(np.zeros((1, 1, CHUNK_SAMPLES), np.float32)).shape
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
    # onnxruntime's errors have no base class of their own.
    except Exception as error:
        cause = " ".join(str(error).rpartition(" : ")[2].split())[:200].rstrip(".")
        raise InputError(
            f"{file}: onnxruntime cannot run it on 10 s of audio ({cause}). {WANTED}"
        ) from error
    if shape != (needed := (1, CHUNK_FRAMES, len(POWERSET))):
        raise InputError(
            f"{file}: gives {list(shape)} for 10 s of audio, and not {list(needed)}. {WANTED}"
        )
    return Segmenter(classify, 1 if wanted.shape[0] == 1 else _CPU_BATCH)
