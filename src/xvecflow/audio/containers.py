"""Telling a file's format from its content, and whether all of the file is there.

Decoders read what is left of a cut file without complaint, so the headers are checked here.
"""

import os
import re
from dataclasses import dataclass
from typing import Literal

from xvecflow.audio.source import UnusableAudio

NO_END_MARK = "the Ogg stream has no end mark, so it may have been cut short"

_LONGEST_OGG_PAGE = 27 + 255 + 255 * 255
_MAX_WAV_CHUNKS = 1000
_MAX_MP4_BOXES = 1_000_000


@dataclass(frozen=True, slots=True)
class Container:
    kind: Literal[
        "wav", "streamed wav", "flac", "ogg", "mp3", "mp4", "sphere", "shorten", "unknown"
    ]
    frames: int | None = None
    """The promised length, where only decoding can show that it is all there."""
    warnings: tuple[str, ...] = ()


class _Bytes:
    """Random access to an open file that leaves its position alone."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = os.fstat(descriptor).st_size

    def at(self, offset: int, count: int) -> bytes:
        return os.pread(self._descriptor, count, offset) if offset < self.size else b""

    def number(self, offset: int, count: int, order: Literal["little", "big"] = "big") -> int:
        return int.from_bytes(self.at(offset, count), order)

    def require(self, size: int) -> None:
        if size > self.size:
            raise UnusableAudio(
                f"truncated: the header promises {size:,} bytes, but there are {self.size:,}"
            )


def has_audio_signature(head: bytes) -> bool:
    return bool(re.match(rb"RIF[FX]|RF64|fLaC|OggS|NIST_1A|ID3|\xff|....ftyp", head, re.DOTALL))


def inspect(descriptor: int) -> Container:
    """Identify an open file. Raise `UnusableAudio` if it is empty or its header shows a cut."""
    file = _Bytes(descriptor)
    if file.size == 0:
        raise UnusableAudio("empty: 0 bytes")
    head = file.at(0, 8)
    if head[:4] in (b"RIFF", b"RIFX", b"RF64"):
        return _wav(file)
    if head[:4] == b"OggS":
        return _ogg(file)
    if head[:7] == b"NIST_1A":
        return _sphere(file)
    if head[4:] == b"ftyp":
        return _mp4(file)
    start = _id3_size(file)
    if file.at(start, 4) == b"fLaC":
        return _flac(file, start)
    if file.number(start, 2) & 0xFFE6 == 0xFFE2:  # a sync word, and layer III
        return _mp3(file, start)
    return Container("unknown")


def _wav(file: _Bytes) -> Container:
    order: Literal["little", "big"] = "big" if file.at(0, 4) == b"RIFX" else "little"
    offset = 12
    for _ in range(_MAX_WAV_CHUNKS):
        file.require(offset + 8)
        size = file.number(offset + 4, 4, order)
        if file.at(offset, 4) == b"data":
            break
        offset += 8 + size + size % 2
    else:
        return Container("unknown")
    start = offset + 8
    if file.at(12, 4) == b"ds64":
        size = file.number(28, 8, "little")
    if size == 0 and file.at(start, 4) in (b"", b"LIST", b"id3 ", b"ID3 "):
        raise UnusableAudio("empty: no samples")
    if _is_placeholder(size) and (size == 0 or abs(start + size - file.size) > 1 << 16):
        return Container("streamed wav")
    file.require(start + size)
    return Container("wav")


def _is_placeholder(size: int) -> bool:
    # A program that writes to a pipe can't go back to fill in the size. It leaves 0, or a number
    # at or just under 2 or 4 GiB: sox's is 0x7FFFF000, rounded down to whole frames.
    return size == 0 or any(0 <= top - size <= 1 << 16 for top in (1 << 31, 1 << 32))


def _ogg(file: _Bytes) -> Container:
    tail_start = max(0, file.size - 2 * _LONGEST_OGG_PAGE)
    page = tail_start + file.at(tail_start, 2 * _LONGEST_OGG_PAGE).rfind(b"OggS\0")
    if page < tail_start:
        raise UnusableAudio("truncated: the file does not end with an Ogg page")
    lacing = file.number(page + 26, 1)
    if page + 27 + lacing + sum(file.at(page + 27, lacing)) > file.size:
        raise UnusableAudio("truncated: the last Ogg page is incomplete")
    if file.at(page + 14, 4) != file.at(14, 4):
        # Only the first would be decoded.
        raise UnusableAudio("unreadable: the Ogg file holds several streams; convert it to FLAC")
    ends_stream = file.number(page + 5, 1) & 4
    return Container("ogg", warnings=() if ends_stream else (NO_END_MARK,))


def _sphere(file: _Bytes) -> Container:
    stated = file.at(8, 8).strip()
    header_size = int(stated) if stated.isdigit() else 1024
    file.require(header_size)
    header = file.at(0, header_size).decode("latin-1").partition("end_head")[0]
    fields = dict(re.findall(r"^(\w+) +-\w+ +(\S+)", header, re.MULTILINE))

    def number(name: str, default: int) -> int:
        return int(fields[name]) if re.fullmatch(r"[0-9]{1,18}", fields.get(name, "")) else default

    frames = number("sample_count", 0)
    coding, _, compression = fields.get("sample_coding", "pcm").lower().partition(",")
    if not compression:
        file.require(
            header_size + frames * number("channel_count", 1) * number("sample_n_bytes", 1)
        )
        return Container("sphere")
    if coding == "pcm" and "shorten" in compression:
        return Container("shorten", frames or None)
    raise UnusableAudio(
        f"unreadable: SPHERE coded as {fields['sample_coding'][:40]!r} needs sph2pipe; "
        "convert it with `sph2pipe -f wav -p`"
    )


def _mp4(file: _Bytes) -> Container:
    offset, names = 0, set()
    for _ in range(_MAX_MP4_BOXES):
        name = file.at(offset + 4, 4)
        # What follows the last box, such as a tag, is no concern of ours.
        if not re.fullmatch(rb"[a-z ]{4}", name):
            break
        names.add(name)
        size = file.number(offset, 4)
        if size == 1:
            size = file.number(offset + 8, 8)
        if size < 8:  # it runs to the end of the file
            break
        offset += size
        file.require(offset)
    if not names >= {b"moov", b"mdat"}:
        raise UnusableAudio("truncated: the MP4 file lacks its index or its audio")
    return Container("mp4")


def _id3_size(file: _Bytes) -> int:
    if file.at(0, 3) != b"ID3":
        return 0
    size = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(file.at(6, 4))))
    file.require(size)
    return size


def _flac(file: _Bytes, start: int) -> Container:
    file.require(start + 42)
    # An encoder that writes to a pipe leaves the length at 0.
    return Container("flac", file.number(start + 21, 5) & (1 << 36) - 1 or None)


def _mp3(file: _Bytes, start: int) -> Container:
    # Only an optional tag in the first frame says how long an MP3 file should be.
    if tag := re.search(b"Xing|Info", file.at(start, 42)):
        fields = start + tag.end()
        flags = file.number(fields, 4)
        size = file.number(fields + 4 + 4 * (flags & 1), 4) if flags & 2 else 0
        if size != file.size:  # some encoders count the ID3 tag too
            file.require(start + size)
    return Container("mp3")
