"""Which channels to read of a dataset that sets none, where its trial lists name sides."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xvecflow.config.schema import Config
from xvecflow.workflow.plan.trial_lists import list_facts


@dataclass
class ListedSides:
    """What the lists ask of one dataset."""

    lists: list[str] = field(default_factory=list)
    """Those that name sides of it."""
    channels: set[int | None] = field(default_factory=set)
    """Counted from 0, with None for an empty cell."""
    needs_mix: bool = False
    """Whether another list names its recordings with no side."""


def listed_sides(config: Config) -> dict[str, ListedSides]:
    """By dataset, for those of which a list names sides, directly or through `from`."""
    found = {name: ListedSides() for name in config.datasets}
    for name, settings in config.trials.items():
        channels = list_facts(name, settings).channels if settings.file else [[], []]
        roles = [
            (with_ancestors(config, [dataset]), named)
            for dataset, named in zip(settings.sides(name), channels, strict=True)
        ]
        sided = {dataset for datasets, named in roles if named for dataset in datasets}
        for datasets, named in roles:
            for dataset in datasets:
                found[dataset].lists += [name] if named else []
                # An enrollment with no side, in a list that has sides, is like an empty cell.
                found[dataset].channels.update(named or [None] * (dataset in sided))
                found[dataset].needs_mix |= dataset not in sided
    return {name: each for name, each in found.items() if each.lists}


def with_ancestors(config: Config, names: Iterable[str]) -> set[str]:
    """Return these datasets, and all that they are made from."""
    return {
        each
        for name in names
        for each in (name, *with_ancestors(config, config.datasets[name].parents))
    }
