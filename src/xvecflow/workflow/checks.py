"""What the speaker labels alone show to be wrong, or doubtful."""

from collections.abc import Iterable, Iterator, Mapping

from xvecflow.config.schema import Config
from xvecflow.errors import InputError
from xvecflow.workflow.sources import Dataset
from xvecflow.workflow.trial_lists import Trials


def check_labels(config: Config, datasets: Mapping[str, Dataset]) -> None:
    for name, model in config.models.items():
        _require_labels(f"models.{name}.data", [datasets[each] for each in model.data])
    for name, backend in config.backends.items():
        if backend.data and backend.needs_speakers:
            _require_labels(f"backends.{name}.data", [datasets[each] for each in backend.data])


def overlap_warnings(
    config: Config, datasets: Mapping[str, Dataset], lists: Iterable[Trials]
) -> Iterator[str]:
    trained = set().union(*(datasets[name].speakers for name in config.training_datasets))
    for trials in lists:
        shared = (trials.enroll.speakers | trials.test.speakers) & trained - {""}
        if shared:
            yield (
                f"trials.{trials.name}: {len(shared)} of its datasets' speakers, such as "
                f"'{min(shared)}', are also in the training data, so its error rates will be too "
                "low. Set exclude_speakers on the training dataset."
            )


def _require_labels(key: str, data: list[Dataset]) -> None:
    for dataset in data:
        if "" in dataset.speakers:
            utterances = (each for source in dataset.sources for each in source.listing.utterances)
            example = next(each.id for each in utterances if not each.speaker)
            raise InputError(
                f"{key}: '{example}' in the dataset '{dataset.name}' has no speaker. Put each "
                "file in a folder named for its speaker, or add utt2spk or a speaker column."
            )
    speakers = set().union(*(dataset.speakers for dataset in data))
    if len(speakers) < 2:
        raise InputError(
            f"{key}: has only the speaker '{min(speakers)}', and training needs two or more. "
            "A dataset's path should be the folder that holds a folder for each speaker."
        )
