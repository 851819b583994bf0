"""Errors and warnings that follow from the config and the speaker labels alone."""

from collections.abc import Collection, Iterable, Iterator, Mapping

from xvecflow.config.schema import Config, ModelSettings
from xvecflow.errors import InputError
from xvecflow.workflow.plan.sources import Dataset, Source
from xvecflow.workflow.plan.trials import Trials

_MOST_SGD_DECAY = 0.005


def check_labels(config: Config, datasets: Mapping[str, Dataset]) -> None:
    # Students first: their error also gives the fix for their teachers' back ends.
    for name, model in sorted(config.models.items(), key=lambda each: not each[1].teacher):
        learners = (each for each in config.backends.values() if not each.data)
        needs_speakers = model.data and any(each.needs_speakers for each in learners)
        if model.teacher:
            data = [datasets[each] for each in backend_data(model, datasets)]
            if needs_speakers and any(each.unlabelled for each in data):
                raise InputError(
                    f"models.{name}.data: has no labelled dataset, which its back ends need. Give "
                    "them their own 'data', or use only 'backends: {cosine: {kind: cosine}}'."
                )
        elif not model.imported or needs_speakers:
            _require_labels(f"models.{name}.data", [datasets[each] for each in model.data])
    for name, backend in config.backends.items():
        if backend.data and backend.needs_speakers:
            _require_labels(f"backends.{name}.data", [datasets[each] for each in backend.data])


def backend_data(model: ModelSettings, datasets: Mapping[str, Dataset]) -> list[str]:
    """Return a back end's default data: the model's, less what only a teacher can train on."""
    labelled = [name for name in model.data if not (model.teacher and datasets[name].unlabelled)]
    return labelled or list(model.data)


def overlap_warnings(
    config: Config,
    datasets: Mapping[str, Dataset],
    lists: Iterable[Trials],
    clustered: Mapping[str, Source],
) -> Iterator[str]:
    """`clustered` gives the audio behind each source whose speakers come from clustering."""
    training = [datasets[name] for name in config.training_datasets]
    unlabelled = [clustered[s.key] for d in training for s in d.sources if s.key in clustered]
    taught = [datasets[name] for m in config.models.values() if m.teacher for name in m.data]
    unlabelled += [s for d in taught for s in d.sources if s.facts.unlabelled]
    trained = known_speakers(training).union(*(each.facts.speakers or () for each in unlabelled))
    heard = {each.key for each in unlabelled}
    cohorts = (each.other_datasets.get("cohort") for each in config.backends.values())
    in_cohorts = known_speakers(datasets[name] for name in cohorts if name)
    for trials in lists:
        if shared := known_speakers(trials.sides) & trained:
            yield (
                f"trials.{trials.name}: {len(shared)} of its datasets' speakers, such as "
                f"'{min(shared)}', are also in the training data, so its error rates will be too "
                "low. Set exclude_speakers on the training dataset."
            )
        elif both := [side.name for side in trials.sides if heard & set(side.selection.sources())]:
            yield (
                f"trials.{trials.name}: the audio of '{both[0]}' is also trained on, without its "
                "labels, so its error rates may be too low. Train on other recordings."
            )
        elif shared := known_speakers(trials.sides) & in_cohorts:
            yield (
                f"trials.{trials.name}: {len(shared)} of its datasets' speakers, such as "
                f"'{min(shared)}', are also in a cohort, which skews their scores. "
                "Use a cohort of other speakers."
            )


def setting_warnings(config: Config, lists: Collection[Trials]) -> Iterator[str]:
    for name, model in config.models.items():
        if model.features.num_ceps and "mfcc" not in model.features.kind:
            yield f"models.{name}: features.num_ceps does nothing for {model.features.kind}."
        weights = {"teacher_weight", "speaker_weight"} & model.train.changed().keys()
        if weights and not model.train.teacher:
            yield f"models.{name}: train.{min(weights)} does nothing without train.teacher."
        tuning = model.train.encoder
        if idle := tuning.changed().keys() & tuning.unused:
            yield f"models.{name}: train.encoder.{min(idle)} does nothing with tune: {tuning.tune}."
        if model.train.optimizer == "sgd" and model.train.weight_decay > _MOST_SGD_DECAY:
            yield (
                f"models.{name}: train.weight_decay is {model.train.weight_decay:g}, which keeps "
                "sgd from learning. Set it near 0.0001, and lr near 0.1."
            )
    if not lists:
        yield "There is no trial list, so there will be no error rates."


def known_speakers(datasets: Iterable[Dataset]) -> set[str]:
    return {speaker for dataset in datasets for speaker in dataset.speakers or ()}


def _require_labels(key: str, data: list[Dataset]) -> None:
    for dataset in data:
        if dataset.unlabelled:
            raise InputError(
                f"{key}: '{dataset.unlabelled}' in the dataset '{dataset.name}' has no speaker. "
                "Put each file in a folder named for its speaker, or give utt2spk or a table."
            )
    speakers = known_speakers(data)
    if len(speakers) < 2 and all(dataset.speakers is not None for dataset in data):
        raise InputError(
            f"{key}: has only the speaker '{min(speakers)}', and training needs two or more. "
            "A dataset's path should be the folder that holds a folder for each speaker."
        )
