"""The job that finds when the frames of one shard of features were spoken."""

from pathlib import Path

from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import UnusableAudio
from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.datasets.fingerprint import ChangeCheck
from xvecflow.corpus.utterances import read_utterances
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.features.speech import SpeechTimes, write_speech_times
from xvecflow.features.store import Shard
from xvecflow.speech.regions import read_regions


def locate_speech(
    table: Path, shard: Path, output: Path, features: FeatureSettings, speech: Path | None = None
) -> None:
    """Decode the shard's audio again, and store the times of what was kept as speech.

    `speech` is as for `compute_features`.
    """
    regions = read_regions(speech) if speech else {}
    stored, listed = Shard(shard), {each.id: each for each in read_utterances(table)}
    utterances = [listed[name] for name in stored.utterances]
    loader, front_end = AudioLoader(features.sample_rate), FrontEnd(features)
    unchanged, times = ChangeCheck(table, utterances), {}
    for utterance, frames in zip(utterances, stored.frames, strict=True):
        audio = utterance.audio
        unchanged.check(audio)
        try:
            samples, _ = loader.stream(audio)
            kept = front_end.speech(samples, regions.get(utterance.id))
        except UnusableAudio as reason:
            raise InputError(f"{audio.location}: {reason}. Restore the audio.") from reason
        if kept.sum() != frames:
            raise InputError(
                f"{audio.location}: is not the audio that {shard} was made from. "
                "Delete that file, and repeat the command."
            )
        times[utterance.id] = SpeechTimes.of(kept, features, audio.start)
    write_speech_times(output, times)
