"""The trial lists of a run: the user's, checked, and those to be made."""

from dataclasses import dataclass
from pathlib import Path

from xvecflow.config.datasets import TrialSettings
from xvecflow.corpus.enrollments import read_enrollments
from xvecflow.corpus.trials import read_trials
from xvecflow.errors import InputError
from xvecflow.formats.digests import digest
from xvecflow.workflow.sources import Dataset, absolute, under_key
from xvecflow.workflow.step import flags


@dataclass(frozen=True)
class Trials:
    name: str
    enroll: Dataset
    test: Dataset
    file: Path | None
    enrollments: Path | None
    content: str
    """A hash of what the files say, whatever their path, encoding or layout."""

    @property
    def sides(self) -> list[Dataset]:
        return [self.enroll, self.test]

    @property
    def synthetic(self) -> bool:
        return self.enroll.synthetic or self.test.synthetic

    @property
    def flags(self) -> list[str]:
        return flags(
            trials=self.file,
            enrollments=self.enrollments,
            enroll=self.enroll.name,
            test=self.test.name,
        )


def load_trials(name: str, settings: TrialSettings, datasets: dict[str, Dataset]) -> Trials:
    enroll, test = (datasets[side] for side in settings.sides(name))
    if settings.file is None:
        if len(test.speakers - {""}) < 2:
            raise InputError(
                f"trials.{name}: a list can be made only from two or more labelled speakers, "
                f"which '{test.name}' lacks. Add 'list: FILE'."
            )
        return Trials(name, enroll, test, None, None, "")
    file = absolute(settings.file)
    enrollments = absolute(settings.enrollments) if settings.enrollments else None
    with under_key(f"trials.{name}"):
        listed = read_trials(file)
        models = read_enrollments(enrollments) if enrollments else {}
    content = digest(
        [listed.enroll, listed.test, listed.labels],
        {model: [utterance for utterance, _ in each] for model, each in models.items()},
        [[row[0] for row in source.listing.left_out] for source in enroll.sources + test.sources],
    )
    return Trials(name, enroll, test, file, enrollments, content)
