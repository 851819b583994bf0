"""Checks that every dataset a config names is one that it defines."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from xvecflow.config.schema import Config
from xvecflow.errors import InputError, did_you_mean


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
    if not config.backends:
        raise InputError(f"{origin}: backends: is empty. Remove it to get plda and cosine.")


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
