"""Telling a file's format from its content, and whether all of the file is there.

Decoders read what is left of a cut file without complaint, so the headers are checked here.
"""

import re
from dataclasses import dataclass, replace
from typing import Literal

from xvecflow.audio import chunks
from xvecflow.audio.chunks import Chunk, Layout
from xvecflow.audio.file_view import FileView
from xvecflow.audio.joined_files import second_file
from xvecflow.audio.source import UnusableAudio

NO_END_MARK = "the Ogg stream has no end mark, so it may have been cut short"
HEADER_TOO_SHORT = "the header covers only part of the audio, and the rest was read too"
HEADER_TOO_LONG = "the header promises a few bytes more than there are"
SECOND_HEADER = (
    "several files were joined byte by byte, and only the first was read; "
    "use the separate files, or join them with an audio editor"
)

_LONGEST_OGG_PAGE = 27 + 255 + 255 * 255
_MAX_MP4_BOXES = 1_000_000
_FEW_BYTES = 64
# A program that writes to a pipe leaves a 64-bit size above this.
_UNSTATED = 1 << 62
_MP3_CODINGS = (0x50, 0x55)

Kind = Literal[
    "wav", "streamed wav", "mp3 in wav", "w64", "aiff", "caf", "au",
    "flac", "ogg", "ogg streams", "mp3", "mp4", "sphere", "shorten", "unknown",
]  # fmt: skip


@dataclass(frozen=True, slots=True)
class Container:
    kind: Kind
    file: FileView
    """What to decode: the file, with its header corrected where that was wrong."""
    frames: int | None = None
    """The promised length, where only decoding can show that it is all there."""
    warnings: tuple[str, ...] = ()


def inspect(file: FileView, is_piped: bool = False, header_only: bool = False) -> Container:
    """Identify an open file. Raise `UnusableAudio` if it is empty or its header shows a cut.

    With `header_only`, no file is read through, and only the rate and channels are to be used.
    """
    if file.size == 0:
        raise UnusableAudio("empty: 0 bytes")
    # Some taggers put an ID3 tag in front of a file of any format.
    start = _id3_size(file)
    head, untagged = file.at(start, 12), file.after(start) if start else file
    if _is_wav(head):
        return _wav(untagged, is_piped)
    for signature, read in _READERS.items():
        if re.match(signature, head, re.DOTALL):
            return read(untagged)
    # The formats below do not say at which byte they end, so the whole file is searched.
    second = None if header_only else second_file(file, start + 1, start)
    file, warnings = (file.up_to(second), (SECOND_HEADER,)) if second else (file, ())
    if head.startswith(b"fLaC"):
        flac = _flac(file, start)
        return replace(flac, warnings=flac.warnings + warnings)
    if file.number(start, 2) & 0xFFE6 == 0xFFE2:  # a sync word, and layer III
        return _mp3(file, start)
    return Container("unknown", file, warnings=warnings)


def archive_entry(rest: FileView) -> FileView:
    """Return the WAV file with which `rest`, the rest of a Kaldi archive, begins."""
    if not rest.size:
        raise UnusableAudio("truncated: the archive ends before this offset")
    if not (_is_wav(rest.at(0, 12)) and (found := _wav_chunks(rest))):
        raise UnusableAudio("unreadable: no WAV file starts at this offset of the archive")
    end = found[1][b"data"].end
    rest.require(end)
    return rest.up_to(end)


def _is_wav(head: bytes) -> bool:
    return head[:4] in (b"RIFF", b"RIFX", b"RF64", b"BW64") and b"WAVE".startswith(head[8:])


def _chunks_to(file: FileView, layout: Layout, last: bytes) -> dict[bytes, Chunk]:
    """Return the chunks up to the one named, or none if it is not among the first thousand."""
    found = {}
    for chunk in chunks.chunks(file, layout):
        found[chunk.name] = chunk
        if chunk.name == last:
            return found
    return {}


def _wav_chunks(file: FileView) -> tuple[Layout, dict[bytes, Chunk]] | None:
    layout = chunks.BIG_ENDIAN if file.at(0, 4) == b"RIFX" else chunks.RIFF
    if not (found := _chunks_to(file, layout, b"data")):
        return None
    if b"ds64" in found:
        size = file.number(found[b"ds64"].start + 8, 8, "little")
        found[b"data"] = found[b"data"]._replace(size=size if size < _UNSTATED else 0)
    return layout, found


def _wav(file: FileView, is_piped: bool) -> Container:
    if not (parsed := _wav_chunks(file)):
        return Container("unknown", file)
    layout, found = parsed
    audio, order = found[b"data"], layout.order
    fields = found[b"fmt "].start if b"fmt " in found else file.size
    is_8_bit = file.number(fields + 14, 2, order) <= 8
    warnings: tuple[str, ...]
    if _is_placeholder(audio.size) and (audio.size == 0 or abs(audio.end - file.size) > 1 << 16):
        end = chunks.audio_end(file, layout, audio._replace(size=0), is_8_bit)
        # Unlike padding after a stated end, zeros here are the recording.
        if end == audio.start and not any(file.at(end, 4)):
            end = file.size
        if end == audio.start:
            raise UnusableAudio("empty: no samples")
        warnings = () if audio.size or is_piped else (HEADER_TOO_SHORT,)
        if b"ds64" not in found:
            return Container("streamed wav", file.up_to(end), warnings=warnings)
    else:
        end, warnings = _real_end(file, layout, audio, is_8_bit)
    # libsndfile guesses the length of MP3 that has no tag to state it, and guesses wrong.
    is_mp3 = file.number(fields, 2, order) in _MP3_CODINGS
    is_tagged = is_mp3 and re.search(b"Xing|Info", file.at(audio.start, 42))
    kind: Kind = "mp3 in wav" if is_mp3 and not is_tagged else "wav"
    if end == audio.end:
        return Container(kind, file, warnings=warnings)
    if b"ds64" in found:
        sizes, frame = found[b"ds64"].start, max(1, file.number(fields + 12, 2, order))
        values = (end - 8, end - audio.start, (end - audio.start) // frame)
        patches = {sizes: b"".join(value.to_bytes(8, order) for value in values)}
    elif end >= 1 << 32:  # The size wrapped round, or stopped at its limit.
        return Container("streamed wav", file.up_to(end), warnings=warnings)
    else:
        patches = _size_patches(layout, audio, end)
    return Container(kind, file.up_to(end, patches), warnings=warnings)


def _real_end(
    file: FileView, layout: Layout, audio: Chunk, is_8_bit: bool
) -> tuple[int, tuple[str, ...]]:
    """Return the offset at which the audio ends, and a warning if the header gives another."""
    if audio.end > file.size:
        # Some programs write the size of the whole file in place of the audio's.
        if audio.end - file.size > _FEW_BYTES and audio.size not in (file.size, file.size - 8):
            file.require(audio.end)
        return file.size, (HEADER_TOO_LONG,)
    second = second_file(file, audio.end)
    end = chunks.audio_end(file.up_to(second) if second else file, layout, audio, is_8_bit)
    return end, (HEADER_TOO_SHORT,) * (end != audio.end) + (SECOND_HEADER,) * bool(second)


def _size_patches(layout: Layout, audio: Chunk, end: int) -> dict[int, bytes]:
    """Return the size fields of the audio's chunk and of the file, if both stop at `end`."""
    width, order = layout.size_bytes, layout.order
    if end >= 1 << 8 * width:
        raise UnusableAudio("unreadable: over 4 GiB, which is more than its header can state")
    patches = {audio.start - width: (end - audio.start + layout.counted).to_bytes(width, order)}
    if layout is not chunks.CAF:
        whole = end - layout.header_bytes + layout.counted
        patches[layout.name_bytes] = whole.to_bytes(width, order)
    return patches


def _mended(kind: Kind, file: FileView, layout: Layout, audio: Chunk, is_8_bit: bool) -> Container:
    end, warnings = _real_end(file, layout, audio, is_8_bit)
    if end != audio.end:
        file = file.up_to(end, _size_patches(layout, audio, end))
    return Container(kind, file, warnings=warnings)


def _wave64(file: FileView) -> Container:
    found = _chunks_to(file, chunks.WAVE64, b"data")
    if b"fmt " not in found:
        return Container("unknown", file)
    audio, bits = found[b"data"], file.number(found[b"fmt "].start + 14, 2, "little")
    if audio.size >= _UNSTATED:
        audio = audio._replace(size=0)
    container = _mended("w64", file, chunks.WAVE64, audio, bits <= 8)
    if container.file is not file:
        return container
    # libsndfile would read on to the end of the file, through any tags.
    return replace(container, file=file.up_to(audio.end))


def _aiff(file: FileView) -> Container:
    if not (found := _chunks_to(file, chunks.BIG_ENDIAN, b"SSND")):
        return Container("unknown", file)
    # The samples follow two fields of four bytes. The bits that COMM gives are those of the decoded
    # samples, so any AIFF-C file may have 8-bit codes.
    audio = found[b"SSND"]._replace(size=max(8, found[b"SSND"].size))
    bits = file.number(found[b"COMM"].start + 6, 2) if b"COMM" in found else 8
    if _is_placeholder(audio.size) or audio.size == 0x7F000008:  # the latter is sox's
        audio = audio._replace(size=8)
    return _mended("aiff", file, chunks.BIG_ENDIAN, audio, bits <= 8 or file.at(11, 1) == b"C")


def _caf(file: FileView) -> Container:
    found = _chunks_to(file, chunks.CAF, b"data")
    if b"desc" not in found:
        return Container("unknown", file)
    audio, fields = found[b"data"], found[b"desc"].start
    if audio.size == (1 << 64) - 1:  # CAF's way to say that the audio runs to the end of the file
        return Container("caf", file.up_to(file.size, _size_patches(chunks.CAF, audio, file.size)))
    if not file.number(fields + 16, 4):  # Packets that vary in size are listed in a table.
        return _ending_at(file, audio.end)
    # The samples follow a field of four bytes.
    audio = audio._replace(size=max(4, audio.size))
    return _mended("caf", file, chunks.CAF, audio, file.number(fields + 28, 4) <= 8)


def _au(file: FileView) -> Container:
    audio, unstated = Chunk(b"", file.number(4, 4), file.number(8, 4)), b"\xff" * 4
    file.require(audio.start)
    if file.at(8, 4) == unstated:
        return Container("au", file)
    end, warnings = _real_end(file, chunks.BIG_ENDIAN, audio, is_8_bit=True)
    return Container("au", file.up_to(end, {8: unstated}), warnings=warnings)


def _avi(file: FileView) -> Container:
    if not _is_placeholder(size := file.number(4, 4, "little")):
        file.require(8 + size - _FEW_BYTES)
    return Container("unknown", file)


def _asf(file: FileView) -> Container:
    """WMA and WMV. A header object and a data object each give their size after their name."""
    header = file.number(16, 8, "little")
    return _ending_at(file, header + file.number(header + 16, 8, "little"))


def _ending_at(file: FileView, end: int) -> Container:
    file.require(end)
    if second := second_file(file, end):
        return Container("unknown", file.up_to(second), warnings=(SECOND_HEADER,))
    return Container("unknown", file)


def _matroska(file: FileView) -> Container:
    """An EBML header and a segment each give their size. A browser leaves the second unknown."""
    offset = 0
    for _ in range(2):
        # A size has as many bytes as the place of its first set bit, which is not part of it.
        width = 9 - file.number(offset + 4, 1).bit_length()
        unknown = (1 << 7 * width) - 1
        if (size := file.number(offset + 4, width) & unknown) == unknown:
            break
        offset += 4 + width + size
        file.require(offset)
    return Container("unknown", file)


def _is_placeholder(size: int) -> bool:
    # A program that writes to a pipe can't go back to fill in the size. It leaves 0, or a number
    # at or just under 2 or 4 GiB: sox's is 0x7FFFF000, rounded down to whole frames.
    return size == 0 or any(0 <= top - size <= 1 << 16 for top in (1 << 31, 1 << 32))


def _ogg(file: FileView) -> Container:
    tail_start = max(0, file.size - 2 * _LONGEST_OGG_PAGE)
    page = tail_start + file.at(tail_start, 2 * _LONGEST_OGG_PAGE).rfind(b"OggS\0")
    if page < tail_start:
        raise UnusableAudio("truncated: the file does not end with an Ogg page")
    lacing = file.number(page + 26, 1)
    if page + 27 + lacing + sum(file.at(page + 27, lacing)) > file.size:
        raise UnusableAudio("truncated: the last Ogg page is incomplete")
    if file.at(page + 14, 4) != file.at(14, 4):
        # Streams that run side by side, like a film's, all begin in the file's first pages.
        packet = 27 + file.number(26, 1)
        second = packet + sum(file.at(27, file.number(26, 1)))
        # Of streams that follow each other, libsndfile decodes only the first. FFmpeg reads on,
        # but decodes all Vorbis with the first one's codebooks.
        if file.number(second + 5, 1) & 2 or file.at(packet, 8) == b"OpusHead":
            return Container("ogg streams", file)
        raise UnusableAudio("unreadable: the Ogg file holds several streams; convert it to FLAC")
    ends_stream = file.number(page + 5, 1) & 4
    return Container("ogg", file, warnings=() if ends_stream else (NO_END_MARK,))


def _sphere(file: FileView) -> Container:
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
        end = header_size + frames * number("channel_count", 1) * number("sample_n_bytes", 1)
        if end - file.size > _FEW_BYTES:
            file.require(end)
        return Container("sphere", file, warnings=(HEADER_TOO_LONG,) * (end > file.size))
    if coding == "pcm" and "shorten" in compression:
        return Container("shorten", file, frames or None)
    raise UnusableAudio(
        f"unreadable: SPHERE coded as {fields['sample_coding'][:40]!r} needs sph2pipe; "
        "convert it with `sph2pipe -f wav -p`"
    )


def _mp4(file: FileView) -> Container:
    offset, names = 0, set[bytes]()
    for _ in range(_MAX_MP4_BOXES):
        name = file.at(offset + 4, 4)
        # What follows the last box, such as a tag, is no concern of ours.
        if not re.fullmatch(rb"[a-z ]{4}", name):
            break
        if name == b"ftyp" and names >= {b"moov", b"mdat"}:
            return Container("mp4", file.up_to(offset), warnings=(SECOND_HEADER,))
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
    return Container("mp4", file)


def _id3_size(file: FileView) -> int:
    if file.at(0, 3) != b"ID3":
        return 0
    size = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(file.at(6, 4))))
    file.require(size)
    return size


def _flac(file: FileView, start: int) -> Container:
    file.require(start + 42)
    # An encoder that writes to a pipe leaves the length at 0.
    frames = file.number(start + 21, 5) & (1 << 36) - 1
    if frames and _has_flac_blocks_after(file, start, frames):
        return Container("flac", file, warnings=(HEADER_TOO_SHORT,))
    return Container("flac", file, frames or None)


def _has_flac_blocks_after(file: FileView, start: int, frames: int) -> bool:
    """Return whether the file ends with blocks whose numbers lie beyond its stated length."""
    block_frames, fields = file.number(start + 10, 2), file.number(start + 20, 2)
    channels, bits = (fields >> 9 & 7) + 1, (fields >> 4 & 31) + 1
    block_bytes = file.number(start + 15, 3) or block_frames * channels * bits // 8
    tail = file.at(max(start, file.size - 4 * block_bytes), 4 * block_bytes)
    # Samples can look like one block's header, but hardly like three that count up.
    headers = {
        (match[1], _flac_block_number(match[2]))
        for match in re.finditer(rb"\xff\xf8(?=(.).(.{6}))", tail, re.DOTALL)
    }
    return any(
        number * block_frames >= frames and {(code, number - 1), (code, number - 2)} <= headers
        for code, number in headers
    )


def _flac_block_number(coded: bytes) -> int:
    """It is coded like a character of UTF-8: the first byte's leading ones count the bytes."""
    length = 8 - (coded[0] ^ 0xFF).bit_length()
    number = coded[0] & 0x7F >> length
    for byte in coded[1:length]:
        number = number << 6 | byte & 0x3F
    return number


def _mp3(file: FileView, start: int) -> Container:
    # Only an optional tag in the first frame says how long an MP3 file should be.
    if tag := re.search(b"Xing|Info", file.at(start, 42)):
        fields = start + tag.end()
        flags = file.number(fields, 4)
        size = file.number(fields + 4 + 4 * (flags & 1), 4) if flags & 2 else 0
        if size != file.size:  # some encoders count the ID3 tag too
            file.require(start + size)
    return Container("mp3", file)


_READERS = {
    rb"OggS": _ogg,
    rb"NIST_1A": _sphere,
    rb"....ftyp": _mp4,
    rb"riff": _wave64,
    rb"FORM....AIF[FC]": _aiff,
    rb"caff": _caf,
    rb"\.snd": _au,
    rb"RIFF....AVI ": _avi,
    rb"\x30\x26\xb2\x75": _asf,
    rb"\x1a\x45\xdf\xa3": _matroska,
}
