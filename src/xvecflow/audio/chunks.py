"""Where the audio ends in WAV, RF64, Wave64, AIFF, CAF and AU files, whatever their headers say.

A recorder writes the sizes in a header now and then, or only as it closes the file. If it stops
before that, audio follows the stated end. So may tags, which must not be taken for audio.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from xvecflow.audio.file_view import ByteOrder, FileView

_MAX_CHUNKS = 1000
_BLOCK_BYTES = 1 << 20
# How far from the end of a file tags are looked for. They may hold a picture.
_TAG_SEARCH_BYTES = 4 << 20
# Fewer stray bytes than this after the stated end are not taken for audio.
_STRAY_BYTES = 256
_ID3V1_BYTES = 128
_TAG_STARTS = (
    *(b"LIST", b"list", b"id3 ", b"ID3", b"cue ", b"bext", b"iXML", b"axml", b"_PMX", b"smpl"),
    *(b"inst", b"acid", b"cart", b"levl", b"PEAK", b"fact", b"JUNK", b"junk", b"PAD ", b"FLLR"),
    *(b"DISP", b"ANNO", b"NAME", b"AUTH", b"(c) ", b"COMT", b"MARK", b"INST", b"APPL", b"COMM"),
    *(b"info", b"free", b"APETAGEX"),
)


class Layout(NamedTuple):
    """How a format writes each chunk: a name, a size, the content and padding."""

    order: ByteOrder
    first_chunk: int
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    counted: int = 0
    """The bytes of its own name and size that a chunk's size includes."""

    @property
    def header_bytes(self) -> int:
        return self.name_bytes + self.size_bytes


RIFF, BIG_ENDIAN = Layout("little", 12), Layout("big", 12)
WAVE64 = Layout("little", 40, name_bytes=16, size_bytes=8, alignment=8, counted=24)
CAF = Layout("big", 8, size_bytes=8, alignment=1)


class Chunk(NamedTuple):
    name: bytes
    start: int
    """The offset of its content."""
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


def chunk_at(file: FileView, layout: Layout, offset: int) -> Chunk:
    header = file.at(offset, layout.header_bytes)
    size = int.from_bytes(header[layout.name_bytes :], layout.order)
    return Chunk(header[:4], offset + layout.header_bytes, max(0, size - layout.counted))


def chunks(file: FileView, layout: Layout) -> Iterator[Chunk]:
    """Yield the file's chunks. Asking for one more than it has shows the file to be cut."""
    offset = layout.first_chunk
    for _ in range(_MAX_CHUNKS):
        file.require(offset + layout.header_bytes)
        yield (chunk := chunk_at(file, layout, offset))
        offset = chunk.end + -chunk.size % layout.alignment


def audio_end(file: FileView, layout: Layout, audio: Chunk, is_8_bit: bool) -> int:
    """Return the offset at which the audio really ends, which is not before its stated end."""
    stray = _STRAY_BYTES if audio.size else 0
    if file.size - audio.end <= stray:
        return audio.end
    # Some writers leave out the padding.
    for offset in {audio.end, audio.end + -audio.size % layout.alignment}:
        if file.at(offset, 8).startswith(_TAG_STARTS) or _is_all_tags(file, layout, offset):
            return audio.end
    # 8-bit audio can look like text: the silence of A-law is the letter U.
    if not is_8_bit and re.fullmatch(rb"[\t\n\r -~]{256}", file.at(audio.end, 256)):
        return audio.end
    # A size that is a little too large ends inside the first tag.
    end = _first_tag(file, layout, max(audio.start, audio.end - _STRAY_BYTES))
    return end if end - audio.end > stray else audio.end


def _first_tag(file: FileView, layout: Layout, after: int) -> int:
    """Return where the tags that end the file begin, or its size if there are none."""
    start = max(after, file.size - _TAG_SEARCH_BYTES)
    tail = file.at(start, _TAG_SEARCH_BYTES)
    first = file.size
    if tail[-_ID3V1_BYTES:].startswith(b"TAG") and len(tail) >= _ID3V1_BYTES:
        first -= _ID3V1_BYTES
    for name in _TAG_STARTS:
        found = -1
        for _ in range(_MAX_CHUNKS):
            found = tail.find(name, found + 1)
            if found < 0 or start + found >= first:
                break
            if _is_all_tags(file, layout, start + found):
                first = start + found
    return first


def _is_all_tags(file: FileView, layout: Layout, offset: int) -> bool:
    """Return whether only whole chunks, tags and zeros lie between here and the file's end."""
    for _ in range(_MAX_CHUNKS):
        head = file.at(offset, 10)
        if re.match(rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}|APETAGEX", head, re.DOTALL):
            return True
        if head.startswith(b"TAG") and file.size - offset == _ID3V1_BYTES:
            return True
        chunk = chunk_at(file, layout, offset)
        if not re.fullmatch(rb"[ -~]{4}", chunk.name):
            return _is_all_zeros(file, offset)
        if chunk.end > file.size:
            return False
        padding = -chunk.size % layout.alignment
        offset = chunk.end + (0 if any(file.at(chunk.end, padding)) else padding)
    return False


def _is_all_zeros(file: FileView, offset: int) -> bool:
    blocks = (file.at(start, _BLOCK_BYTES) for start in range(offset, file.size, _BLOCK_BYTES))
    return all(block.count(0) == len(block) for block in blocks)
