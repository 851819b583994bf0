"""Checks that what one part of a config relies on is defined in another."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from xvecflow.config.backends import BackendSettings
from xvecflow.config.schema import Config
from xvecflow.errors import InputError, did_you_mean

_DETAILS = {
    "cohort": {"cohort_top", "cohort_of", "cohort_size"},
    "adapt": {"adapt_within_scale", "adapt_between_scale", "coral_regularisation"},
}


def check_references(config: Config, origin: str) -> None:
    for key, name in _references(config):
        if name not in config.datasets:
            hint = did_you_mean(name, config.datasets)
            raise InputError(
                f"{origin}: {key}: there is no dataset '{name}'."
                + (hint or f" Define it, or name one of: {', '.join(config.datasets)}.")
            )
    try:
        TopologicalSorter({name: data.parents for name, data in config.datasets.items()}).prepare()
    except CycleError as error:
        circle = " -> ".join(error.args[1])
        raise InputError(
            f"{origin}: datasets: 'from' goes in a circle ({circle}). Give one of them a path."
        ) from error
    for name, trials in config.trials.items():
        enroll, test = trials.sides(name)
        if trials.file is None and enroll != test and config.datasets[test].diarize is None:
            raise InputError(
                f"{origin}: trials.{name}: a list can be made only within one dataset, or against "
                "a diarized one with a reference; add 'list: FILE'."
            )
    for name, backend in config.backends.items():
        _check_details(name, backend, origin)
    if not config.backends:
        raise InputError(f"{origin}: backends: is empty. Remove it to get plda and cosine.")


def _check_details(name: str, backend: BackendSettings, origin: str) -> None:
    """Not the model's own check: a job is given the details without the datasets' names."""
    for needed, details in _DETAILS.items():
        if not getattr(backend, needed) and (idle := details & backend.changed().keys()):
            raise InputError(
                f"{origin}: backends.{name}: '{min(idle)}' does nothing without '{needed}'. Add "
                "that; your back ends replace the preset's as a whole."
            )


def _references(config: Config) -> Iterator[tuple[str, str]]:
    for name, dataset in config.datasets.items():
        yield from ((f"datasets.{name}.from", parent) for parent in dataset.parents)
    for name, trials in config.trials.items():
        enroll, test = trials.sides(name)
        yield f"trials.{name}.{'enroll' if trials.enroll else 'test'}", enroll
        yield f"trials.{name}.test", test
    for name, model in config.models.items():
        yield from ((f"models.{name}.data", data) for data in model.data)
    for name, backend in config.backends.items():
        yield from ((f"backends.{name}.data", data) for data in backend.data)
        yield from ((f"backends.{name}.{key}", x) for key, x in backend.other_datasets.items())
