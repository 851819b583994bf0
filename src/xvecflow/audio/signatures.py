"""Telling audio from other files by their first bytes, without loading a decoder."""

import os
import re

_HEAD_BYTES = 4096

_SIGNATURES = re.compile(
    rb"(RIF[FX]|RF64|BW64)....(WAVE|AVI |QLCM|XWMA)|riff\x2e\x91|FORM....(AIF[FC]|8SVX|16SV)"
    rb"|fLaC[\0\x80]|OggS\0|NIST_1A\n|caff\0\x01|\.snd\0|#!AMR|#!iLBC|ID3[\x02-\x04]\0"
    rb"|wvpk...\0|MAC .[\x0e\x0f]|TTA1.\0|ajkg[\x01-\x03]|Creative Voice File\x1a"
    rb"|\.SoX..\0\0|\.RMF\0|nut/multimedia"
    rb"|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|FLV\x01|\0\0\x01\xba|\x06\x0e\x2b\x34\x02\x05"
    rb"|\x64\xa3[\x01-\x04]\0|[\x02\x03]dss|DSD \x1c\0|MPCK|MP\+[\x07\x17]|tBaK"
    rb"|\x80\0..\x03\x12\x04|\x72\xf8\x1f\x4e|\x7f\xfe\x80\x01|....\xf8\x72\x6f[\xba\xbb]"
    # MP4, but not the pictures that are stored like it.
    rb"|....ftyp(?!hei|hev|mif1|msf1|avi[fs]|crx |jp2 )|\0...(moov|mdat|wide)"
    # Three packets of an MPEG transport stream.
    rb"|\x47[\0\x40](.{186}\x47.){2}",
    re.DOTALL,
)
# MPEG audio, AAC and AC-3 have only a sync word at the start of each frame. FF FE is left out,
# since it begins UTF-16 text.
_FRAME_START = re.compile(rb"\xff[\xe2\xe3\xf0-\xf5\xf8-\xfd]|\x0b\x77")


def has_audio_signature(head: bytes) -> bool:
    if _FRAME_START.match(head):
        return head.count(head[:2]) > 2 and len(set(head)) > 64
    return bool(_SIGNATURES.match(head))


def starts_like_audio(path: str) -> bool:
    """Return whether a regular file begins as audio or video does. One that is closed does not."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return has_audio_signature(os.read(descriptor, _HEAD_BYTES))
        finally:
            os.close(descriptor)
    except OSError:
        return False
