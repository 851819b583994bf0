"""Embedding a whole dataset with a system, outside the workflow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from xvecflow.arrays import Float32s, Float64s
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.utterances import Listing, Utterance
from xvecflow.errors import InputError
from xvecflow.progress import showing_progress
from xvecflow.recognition.inputs import AudioInput
from xvecflow.recognition.speech import AudioSide, OneChannel
from xvecflow.recognition.system import System
from xvecflow.speech.quality import AudioQuality


@dataclass(frozen=True, eq=False)
class EmbeddedDataset:
    """The usable utterances of a dataset, with a row of `xvectors` and `seconds` for each."""

    utterances: list[Utterance]
    xvectors: Float32s
    """As the network gives them."""
    seconds: Float64s
    left_out: list[tuple[str, str, str]]
    """The id, path and reason of each utterance that has no x-vector."""
    qualities: Sequence[AudioQuality] = ()
    """Empty, unless the system's calibration uses them."""

    @property
    def speakers(self) -> list[str]:
        return [each.speaker for each in self.utterances]


def list_labelled(path: Path, *, allow_commands: bool = False) -> Listing:
    """List a dataset as a config's `path` is listed, and refuse one that names no speaker."""
    listing = list_dataset(path, allow_commands=allow_commands)
    if not any(each.speaker for each in listing.utterances):
        raise InputError(
            f"{path}: names no speakers. Give a folder with a subfolder for each speaker, a Kaldi "
            "data directory with utt2spk, or a table with a column 'speaker'."
        )
    return listing


def embed_dataset(
    system: System, listing: Listing, name: str, channel: OneChannel = None
) -> EmbeddedDataset:
    """Embed each utterance, with a progress bar. `name` is the dataset's, for messages.

    Unusable audio is left out with a counted warning, and it is an error only if none is usable.
    `channel` counts from 1, and applies where the dataset names none and the file has several.
    """
    utterances, left_out = listing.utterances, list(listing.left_out)
    xvectors = np.empty((len(utterances), system._stored.backend.dim), dtype=np.float32)
    seconds, kept = np.empty(len(utterances)), list[Utterance]()
    qualities = []
    with system.counting_warnings(), showing_progress(f"Embedding {name}") as progress:
        for done, utterance in enumerate(utterances, 1):
            try:
                voice = system._embed_side(_side(utterance, channel))
            except InputError as fault:
                path = utterance.audio.location
                reason = str(fault).removeprefix(f"{path}: ").removesuffix(".")
                left_out.append((utterance.id, path, reason))
            else:
                xvectors[len(kept)], seconds[len(kept)] = voice.xvector, voice.seconds
                kept.append(utterance)
                if voice.quality:
                    qualities.append(voice.quality)
            progress(done, len(utterances))
        _report(system, name, left_out, bool(kept))
    return EmbeddedDataset(kept, xvectors[: len(kept)], seconds[: len(kept)], left_out, qualities)


def _side(utterance: Utterance, channel: OneChannel) -> AudioSide:
    source = utterance.audio
    if source.mix_is_wanted or channel == "mix":
        return AudioSide(AudioInput(source, None), "mix")
    if channel and source.channel is None and AudioInput(source, None).channels > 1:
        source = replace(source, channel=int(channel) - 1)
    return AudioSide(AudioInput(source, None))


def _report(
    system: System, name: str, left_out: Sequence[tuple[str, str, str]], any_kept: bool
) -> None:
    if not any_kept:
        example = "".join(f" For example, {path}: {why}." for _, path, why in left_out[:1])
        raise InputError(f"{name}: none of its audio can be used.{example}")
    for _, path, reason in left_out:
        system._warnings.add_left_out(path, f"{path}: {reason}.", "It is left out.")
