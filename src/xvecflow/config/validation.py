"""Turning pydantic's validation errors into short messages that name the key and the fix."""

from collections.abc import Iterator
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from xvecflow.errors import InputError, did_you_mean

Model = TypeVar("Model", bound=BaseModel)

_MAX_PROBLEMS = 5


def validate(model: type[Model], values: object, origin: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = [f"{origin}: {_describe(model, problem)}" for problem in error.errors()]
    if len(problems) > _MAX_PROBLEMS:
        problems[_MAX_PROBLEMS:] = [f"... and {len(problems) - _MAX_PROBLEMS} more."]
    raise InputError("\n".join(problems))


def nested_model(annotation: Any) -> type[BaseModel] | None:
    """Return the group of settings that a field holds, directly or in a dict by name."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(nested_model, get_args(annotation))), None)


def holds_names(annotation: Any) -> bool:
    return get_origin(annotation) is dict


def _describe(root: type[BaseModel], problem: ErrorDetails) -> str:
    path = [str(part) for part in problem["loc"] if part != "[key]"]
    key = ".".join(path) or "the config"
    if problem["type"] == "extra_forbidden":
        return f"{key}: unknown key.{_suggest_key(root, path)}"
    if problem["type"] == "missing":
        return f"{key}: is missing. Add it."
    if problem["loc"][-1:] == ("[key]",):
        return f"{key}: names become folders, so use up to 100 letters, digits and _ . + -"
    if problem["type"] == "value_error":
        return f"{key}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
    return f"{key}: {_expectation(problem)}, not {repr(problem['input'])[:60]}."


def _expectation(problem: ErrorDetails) -> str:
    if problem["type"] in ("model_type", "dict_type"):
        return "should hold 'key: value' pairs"
    if problem["type"] == "tuple_type":
        return "should be a list in [brackets]"
    if problem["type"] in ("too_short", "string_too_short"):
        return "should not be empty"
    if problem["type"] == "string_type":
        return "should be text (put numbers in quotes)"
    return problem["msg"].removeprefix("Input ")


def _suggest_key(root: type[BaseModel], path: list[str]) -> str:
    group = root
    parts = iter(path[:-1])
    for part in parts:
        annotation = group.model_fields[part].annotation
        if holds_names(annotation):
            next(parts, None)
        group = nested_model(annotation) or group
    known = [field.alias or name for name, field in group.model_fields.items()]
    homes = [home for home in _all_keys(root) if home.rpartition(".")[2] == path[-1]]
    if homes and not did_you_mean(path[-1], known):
        return f" Did you mean '{min(homes, key=len)}'?"
    return did_you_mean(path[-1], known) or f" The keys here are: {', '.join(known)}."


def _all_keys(group: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in group.model_fields.items():
        key = prefix + (field.alias or name)
        yield key
        if inner := nested_model(field.annotation):
            named = holds_names(field.annotation)
            yield from _all_keys(inner, f"{key}.NAME." if named else f"{key}.")
