"""Uploaded recordings, and the limit on their length."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from xvecflow.audio.decoder import Decoder
from xvecflow.audio.opening import open_bytes
from xvecflow.audio.sndfile_decoder import SndfileDecoder
from xvecflow.audio.source import UnusableAudio

_LONGEST_NAME = 255
# Eight channels at 48 kHz. A small file can hold far more, which would take long to decode.
_ORDINARY_SAMPLES_PER_SECOND = 384_000


def name_of(upload: UploadFile) -> str:
    """The name is only a label for the answer. Nothing is ever opened by it."""
    return (upload.filename or "the upload")[-_LONGEST_NAME:]


def audio_of(upload: UploadFile) -> IO[bytes]:
    audio = io.BytesIO(_content(upload))
    audio.name = name_of(upload)
    return audio


def _content(upload: UploadFile) -> bytes:
    upload.file.seek(0)
    return upload.file.read()


def check_length(uploads: Sequence[UploadFile], limit: int, each_channel: bool) -> None:
    """Refuse recordings of over `limit` seconds in all, having decoded no more than that."""
    used = 0.0

    def count(frames: int, decoder: Decoder) -> None:
        nonlocal used
        density = decoder.channels * decoder.rate / _ORDINARY_SAMPLES_PER_SECOND
        weight = max(1, density) * (decoder.channels if each_channel else 1)
        used += weight * frames / decoder.rate
        if used > limit:
            why = f" Its channels and sample rate make it count {weight:g} times." * (weight > 1)
            raise HTTPException(
                413,
                f"{name_of(upload)}: takes the request over the limit of {limit} seconds of audio "
                f"(--max-seconds).{why} Send less at once.",
            )

    for upload in uploads:
        # A fault is reported with the answers, as the commands do.
        with suppress(UnusableAudio), open_bytes(_content(upload)) as decoder:
            if isinstance(decoder, SndfileDecoder):
                count(decoder.frames or 0, decoder)
            else:  # FFmpeg decodes all that there is, whatever the header says
                for block in decoder.blocks(0, None):
                    count(len(block), decoder)
