"""Checks of the `network_args` that the built-in networks take."""

from collections.abc import Collection, Sequence
from typing import Any


def check_sizes(**sizes: Any) -> None:
    for name, size in sizes.items():
        if not _is_size(size):
            raise ValueError(f"{name} must be a whole number above zero, not {size!r}.")


def check_size_lists(least_length: int, **lists: Any) -> None:
    """Each list has a value for each layer or block, so all are equally long."""
    for name, sizes in lists.items():
        if not (isinstance(sizes, Sequence) and all(map(_is_size, sizes))):
            raise ValueError(f"{name} must be a list of whole numbers above zero, not {sizes!r}.")
        if len(sizes) < least_length:
            raise ValueError(f"{name} must have at least {least_length} values, not {len(sizes)}.")
    if len({len(sizes) for sizes in lists.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(sizes)}" for name, sizes in lists.items())
        raise ValueError(f"These lists must be equally long: {lengths}.")


def check_switches(**switches: Any) -> None:
    for name, value in switches.items():
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}.")


def _is_size(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value > 0
