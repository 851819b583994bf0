"""The datasets whose RTTM is wanted, with their references."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.rttm import FROM_REFERENCE, RttmSettings
from xvecflow.config.schema import Config
from xvecflow.diarization.annotations import Annotations, counts_file
from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.rttm import REFERENCE_FILE, files_in
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan.sources import Dataset, absolute, under_key


@dataclass(frozen=True)
class Annotated:
    dataset: Dataset
    settings: RttmSettings
    """With the paths of its files filled in."""
    content: str
    """A hash of what they say, without a reference that `is_synthetic`."""
    is_synthetic: bool

    @property
    def files(self) -> list[str]:
        named = (self.settings.reference, self.settings.uem, counts_file(self.settings))
        return [file for file in named if file]

    @property
    def kept(self) -> list[str]:
        table = paths.DATA.format(dataset=self.dataset.name, file="utterances.tsv")
        return [table] if self.dataset.selection.has_cuts else []

    @property
    def key(self) -> list[object]:
        """Stands for the annotations, wherever their files are."""
        speakers = None if counts_file(self.settings) else self.settings.speakers
        return [self.content, speakers, *["by channel"] * self.dataset.is_read_by_channel]

    @property
    def listing_flags(self) -> list[str]:
        content, kept = None if self.is_synthetic else self.content, next(iter(self.kept), None)
        by_channel = self.dataset.is_read_by_channel or None
        return flags(settings=self.settings, content=content, kept=kept, by_channel=by_channel)

    def scoring_flags(self, *more: str) -> list[str]:
        keys = ("collar", "score_overlap", "definition", *more)
        return flags(settings=RttmSettings(**{key: getattr(self.settings, key) for key in keys}))


def annotated_datasets(config: Config, datasets: Mapping[str, Dataset]) -> dict[str, Annotated]:
    found = {}
    for name, dataset in datasets.items():
        if (settings := config.datasets[name].diarize) is not None:
            with under_key(f"datasets.{name}.diarize"):
                found[name] = _annotated(dataset, settings)
    scored = [name for name, each in found.items() if each.settings.reference]
    if (asked := config.diarization.tune_on) and asked not in scored:
        raise InputError(
            f"diarization.tune_on: '{asked}' is no dataset with 'diarize' and a reference."
            + (did_you_mean(asked, scored) or " Give it 'diarize: {reference: FILE}'.")
        )
    return found


def _annotated(dataset: Dataset, settings: RttmSettings) -> Annotated:
    source, *others = dataset.sources
    reference = absolute(settings.reference or f"{source.settings.path}/{REFERENCE_FILE}")
    is_made = bool(source.voices and source.voices.conversations) and not settings.reference
    is_there = not others and (is_made or (not source.made_in and reference.is_file()))
    if not (settings.reference or is_there):
        if settings.uem or settings.speakers == FROM_REFERENCE:
            raise InputError("'uem' and 'speakers: reference' need a 'reference'. Add one.")
        files: dict[str, str | None] = {}
    else:
        uem = absolute(settings.uem) if settings.uem else _default_uem(reference)
        files = {"reference": str(reference), "uem": str(uem) if uem else None}
    if counts := counts_file(settings):
        files["speakers"] = str(absolute(counts))
    located = settings.model_copy(update=files)
    readable = located.model_copy(update={"reference": None}) if is_made else located
    content = Annotations.read(readable, dataset.is_read_by_channel).content
    return Annotated(dataset, located, content, is_made)


def _default_uem(reference: Path) -> Path | None:
    if reference.is_dir() and files_in(reference, ".uem"):
        return reference
    beside = reference.parent / f"{reference.stem}.uem"
    return beside if beside.is_file() else None
