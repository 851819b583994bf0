"""The job that writes who speaks when in a dataset, by a model's system."""

from pathlib import Path

from xvecflow.backend.backend import Backend
from xvecflow.backend.evaluation import read_choice
from xvecflow.config.datasets import RttmSettings
from xvecflow.corpus.recordings import read_recordings
from xvecflow.diarization.count import SpeakerCount
from xvecflow.diarization.dataset import with_segments
from xvecflow.diarization.scoring import write_results
from xvecflow.diarization.stretches import turns_of
from xvecflow.diarization.system_file import read_diarization


def write_rttm(
    system: Path,
    recordings: Path,
    windows: list[Path],
    speech: list[Path],
    output: Path,
    outcome: Path,
    settings: RttmSettings,
) -> None:
    """Fill the folder `output`, which is named for the dataset, with a file for each recording."""
    choice, own = read_choice(system), read_diarization(system)
    backend = Backend.load(system / "backend.safetensors")
    threshold = own.threshold if settings.threshold is None else settings.threshold
    found = []
    for each, segments in with_segments(read_recordings(recordings), windows, speech, choice.layer):
        count = SpeakerCount.of(each.speakers, settings.min_speakers, settings.max_speakers)
        found.append((each, turns_of(segments, backend, own.settings, count, threshold)))
    write_results(output, outcome, found, settings, choice.model, threshold, own.settings.tune_on)
