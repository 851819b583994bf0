"""What several stages start from. Each part is made when it is first needed, and is not timed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from xvecflow.config.features import FeatureSettings
from xvecflow.corpus.utterances import write_utterances
from xvecflow.features.store import Encoding, Shard
from xvecflow.models.pretrained.kaldi.features import write_front_end

from .audio import Speech, Wav
from .commands import job, run
from .kaldi_tables import write_features, write_lines

FEATURES = FeatureSettings()
SOURCE = "speech"
SHARD = "features.shard"
CONF = Path("conf")
_SPEECH_SECONDS = 3600


@dataclass
class Dataset:
    """Some audio in the forms that each side reads."""

    folder: Path
    wavs: list[Wav]
    encoding: Encoding = "byte"

    @property
    def minutes(self) -> float:
        return sum(wav.seconds for wav in self.wavs) / 60

    @cached_property
    def table(self) -> Path:
        path = self.folder / "utterances.tsv"
        write_utterances(path, (wav.utterance for wav in self.wavs))
        return path

    @cached_property
    def wav_scp(self) -> Path:
        return write_lines(self.folder / "wav.scp", (f"{wav.id} {wav.path}" for wav in self.wavs))

    @cached_property
    def shard(self) -> Shard:
        run(self.features_job(self.folder), self.folder)
        return Shard(self.folder / SHARD)

    @cached_property
    def ark(self) -> Path:
        """The shard's features: compressed, unless ours are floats. An scp lies beside it."""
        plain, ark, scp = (self.folder / name for name in ("plain.ark", "feats.ark", "feats.scp"))
        write_features(plain, self.shard)
        compress = str(self.encoding == "byte").lower()
        run(f"copy-feats --compress={compress} ark:{plain} ark,scp:{ark},{scp}", self.folder)
        return ark

    def features_job(self, out: Path) -> str:
        return job(
            *("compute_features", out),
            table=self.table,
            output=out / SHARD,
            source=SOURCE,
            features=FEATURES,
            encoding=self.encoding,
            min_speech_frames=1,
        )


class Inputs:
    """Paths are relative to the working directory: Kaldi's lists cannot hold every name."""

    def __init__(self, corpus: Path | None, scale: float) -> None:
        self.corpus, self.scale = corpus, scale
        write_front_end(CONF, FEATURES)

    def scaled(self, amount: int, least: int) -> int:
        return max(round(amount * self.scale), least)

    @cached_property
    def speech(self) -> Speech:
        return Speech(self.corpus, _SPEECH_SECONDS * self.scale)

    @cached_property
    def training(self) -> Dataset:
        return Dataset(Path("training"), self.speech.first(self.scaled(_SPEECH_SECONDS, 30)))

    @cached_property
    def snippets(self) -> Dataset:
        return Dataset(Path("idle"), self.speech.snippets())
