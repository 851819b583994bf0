"""Reading and merging YAML configs, with limits on their depth and size."""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from xvecflow.errors import InputError
from xvecflow.formats.text import read_text, read_utf8

MAX_DEPTH = 20
MAX_VALUES = 100_000


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                continue
            if key.value in seen:
                problem = f"'{key.value}' is given twice; join the two"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that xvecflow wrote or ships, such as a preset."""
    return _parse(read_utf8(path), path)


def read_config(path: Path) -> dict[str, Any]:
    """Read a user's config file."""
    return _parse(read_text(path), path)


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: is not YAML that can be read. Check its syntax.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: should hold 'key: value' lines.")
    return to_plain_dicts(content, str(path))


def read_configs(files: Sequence[Path], assignments: Sequence[str]) -> dict[str, Any]:
    """Merge config files and KEY=VALUE texts, as Snakemake's --configfile and --config do."""
    layers = [read_config(file) for file in files]
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        problem = InputError(f"--config {assignment}: should be KEY=VALUE, with the value in YAML.")
        if not equals:
            raise problem
        try:
            layers.append({key: yaml.safe_load(value)})
        except yaml.YAMLError as error:
            raise problem from error
    return reduce(merge, layers, {})


def read_inline(flag: str, text: str | None) -> dict[str, Any]:
    """Read a mapping that is given as a flag's value."""
    problem = InputError(f"{flag}: should be YAML, as in '{{key: value, other: value}}'.")
    try:
        content = yaml.load(text or "{}", _StrictLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise problem from error
    if not isinstance(content, dict):
        raise problem
    return to_plain_dicts(content, flag)


def merge(below: Any, over: Any) -> Any:
    """Join mappings key by key. Any other value replaces what is below it."""
    if not (isinstance(below, dict) and isinstance(over, dict)):
        return over
    return below | {key: merge(below.get(key), value) for key, value in over.items()}


def to_plain_dicts(config: Mapping[Any, Any], origin: str) -> dict[str, Any]:
    """Copy a config into plain dicts with text keys, refusing one that is too deep or large."""
    budget = MAX_VALUES

    def copy(value: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if depth > MAX_DEPTH or budget < 0:
            raise InputError(
                f"{origin}: is nested over {MAX_DEPTH} deep or holds over {MAX_VALUES:,} "
                "values. Look for a YAML alias that repeats itself."
            )
        if isinstance(value, Mapping):
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [copy(item, depth + 1) for item in value]
        return value

    copied: dict[str, Any] = copy(config, 0)
    return copied
