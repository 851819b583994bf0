"""The job that stores a frozen encoder's outputs for shards of waveforms."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from xvecflow.arrays import Float32s
from xvecflow.config.training import CpuPrecision, Device
from xvecflow.errors import InputError
from xvecflow.features.store import Entry, Shard, ShardWriter, write_shard
from xvecflow.hardware.device import open_device, training_dtype, warn_if_slow
from xvecflow.models.embedder import limit_kernel_caches
from xvecflow.models.encoders.description import Encoder
from xvecflow.models.encoders.network import SpeechEncoder

logger = logging.getLogger(__name__)

_OUTPUT_VALUES_AT_ONCE = {"cpu": 1 << 23, "cuda": 1 << 27}


def encode_features(
    waveforms: list[Path],
    output: Path,
    encoder: Encoder,
    source: Path,
    device: Device = "auto",
    cpu_precision: CpuPrecision = "float32",
) -> None:
    """Write one shard, at a byte a value, with a frame for each row of all the `waveforms`."""
    shards = [Shard(path) for path in waveforms]
    limit_kernel_caches()
    network = SpeechEncoder(encoder)
    network.load_published(source)
    with (
        open_device(device) as opened,
        write_shard(output, shards[0].source, encoder.width, "byte") as writer,
        ThreadPoolExecutor(1) as disk,
    ):
        network.to(opened)
        dtype = training_dtype(opened, cpu_precision)
        warn_if_slow(opened, cpu_precision)
        writing: Future[None] | None = None
        for entries, rows in _groups(shards, _OUTPUT_VALUES_AT_ONCE[opened.type] // encoder.width):
            levels, scales = _encode(network, rows, opened, dtype)
            if not scales.isfinite().all():
                raise InputError(f"{source}: gives outputs that are not finite. Use other weights.")
            if writing:
                writing.result()
            writing = disk.submit(
                _write, writer, entries, torch.split(levels, [*map(len, rows)]), scales
            )
        if writing:
            writing.result()
    logger.info("encoded %d utterances on %s", len(writer.entries), opened)


def _groups(shards: Sequence[Shard], frames: int) -> Iterator[tuple[list[Entry], list[Float32s]]]:
    """Yield the utterances in order, about `frames` at a time."""
    entries, rows, count = [], [], 0
    for shard in shards:
        columns = shard.utterances, shard.speakers, shard.seconds, shard.speeds, shard.corruptions
        for number, known in enumerate(zip(*columns, strict=True)):
            entries.append(Entry(*known))
            rows.append(shard.values(number))
            count += len(rows[-1])
            if count >= frames:
                yield entries, rows
                entries, rows, count = [], [], 0
    if entries:
        yield entries, rows


@torch.inference_mode()
def _encode(
    network: SpeechEncoder, rows: list[Float32s], device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return what `store.quantise` would. It is done on the device, which then sends only bytes."""
    lengths = [*map(len, rows)]
    joined = torch.from_numpy(np.concatenate(rows)).to(device)
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        encoded = network.encode_joined(joined, lengths)
    scales = []
    for values in torch.split(encoded, lengths):
        low = values.amin(dim=0)
        step = (values.amax(dim=0) - low) / 255
        values.sub_(low).div_(step.where(step > 0, 1))
        scales += [low, step]
    levels = encoded.round_().to(torch.uint8)
    if device.type == "cuda":
        levels = torch.empty(levels.shape, dtype=torch.uint8, pin_memory=True).copy_(levels)
    return levels, torch.stack(scales).reshape(len(rows), 2, -1).cpu()


def _write(
    writer: ShardWriter, entries: list[Entry], levels: Sequence[Tensor], scales: Tensor
) -> None:
    for entry, own, scale in zip(entries, levels, scales.numpy(), strict=True):
        writer.add_quantised(entry, own.numpy(), scale)
