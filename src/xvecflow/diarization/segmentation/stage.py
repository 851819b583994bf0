"""The jobs that copy a segmentation model, and that run it over one shard for all models."""

import logging
import time
from pathlib import Path

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import UnusableAudio
from xvecflow.config.features import VadKind, VadSettings
from xvecflow.config.training import Device
from xvecflow.corpus.datasets.fingerprint import ChangeCheck
from xvecflow.corpus.utterances import read_utterances
from xvecflow.diarization.segmentation.activity import SAMPLE_RATE, write_activities
from xvecflow.diarization.segmentation.network import read_network, write_network
from xvecflow.diarization.segmentation.segmenter import load_segmenter
from xvecflow.diarization.segmentation.source import STORED_ONNX, stored_name
from xvecflow.errors import InputError
from xvecflow.features.stage import refuse_disk_error, share_of
from xvecflow.formats.atomic import copy_file
from xvecflow.formats.checksums import require_unchanged, write_checksums
from xvecflow.formats.digests import file_digest
from xvecflow.hardware.device import open_device
from xvecflow.speech.detectors import DETECTORS

logger = logging.getLogger(__name__)


def import_segmentation(source: Path, output: Path, content: str | None = None) -> None:
    """Copy an ONNX file, or store a checkpoint as safetensors. Its checksum was `content`."""
    if content and file_digest(source) != content:
        raise InputError(f"{source}: has changed since this run began. Repeat the command.")
    if stored_name(source) == STORED_ONNX:
        copy_file(source, output)
        write_checksums(output.parent, [output.name])
    else:
        write_network(output, read_network(source))


def segment_shard(
    table: Path,
    model: Path,
    output: Path,
    shard: int = 1,
    shards: int = 1,
    device: Device = "auto",
    vad: VadKind | None = None,
) -> None:
    """Decode one shard of an utterance table, and store when its local speakers talk.

    Nobody talks where the detector `vad` finds no speech at all: a segmentation model hears
    speakers in noises such as barking.
    """
    utterances = share_of(read_utterances(table), shard, shards)
    loader, unchanged, found = AudioLoader(SAMPLE_RATE), ChangeCheck(table, utterances), {}
    require_unchanged(model.parent, [model.name])
    detect = DETECTORS.get(vad or "")
    with open_device(device) as opened:
        segmenter, started = load_segmenter(model, opened), time.perf_counter()
        for utterance in utterances:
            try:
                samples, _ = loader.stream(utterance.audio)
                found[utterance.id] = segmenter(samples, SAMPLE_RATE, utterance.audio.start)
                if detect and not len(detect(samples, SAMPLE_RATE, VadSettings())):
                    found[utterance.id].levels[:] = 0
            # The job that computes features lists it as skipped, with the reason.
            except UnusableAudio as reason:
                refuse_disk_error(utterance, reason)
            finally:
                unchanged.check(utterance.audio)
    speed = sum(each.end - each.start for each in found.values()) / (time.perf_counter() - started)
    logger.info("%d utterances on %s, at %.0f times real time", len(found), opened, speed)
    write_activities(output, found)
