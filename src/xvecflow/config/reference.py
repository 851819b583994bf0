"""The JSON schema and the tables of config/README.md, from the models that validate configs.

`python -m xvecflow.config.reference config` brings both up to date.
"""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from xvecflow.config.base import Settings
from xvecflow.config.schema import Config, ModelSettings, Recipe
from xvecflow.config.validation import holds_names, nested_model
from xvecflow.config.yaml_files import read_yaml
from xvecflow.formats.atomic import write_text

MARKER = "<!-- The rest is written by `make reference`. -->\n"

_PRESETS = ("small", "full", "kaldi")


def schema_text() -> str:
    schema = Config.model_json_schema()
    # A back end named for its kind need not repeat it.
    del schema["$defs"]["BackendSettings"]["required"]
    for group in _groups(Config):
        properties = (schema if group is Config else schema["$defs"][group.__name__])["properties"]
        for key, text in _descriptions(group).items():
            properties[key] = dict(sorted((properties[key] | {"description": text}).items()))
    return json.dumps(schema, indent=1) + "\n"


def _groups(group: type[BaseModel]) -> Iterator[type[BaseModel]]:
    yield group
    for field in group.model_fields.values():
        if inner := nested_model(field.annotation):
            yield from _groups(inner)


def _descriptions(group: type[BaseModel]) -> dict[str, str]:
    """Return the docstring under each field, by its key.

    Pydantic can read them too, but does so on import, which adds a tenth to a command's start.
    """
    found = {}
    for base in (each for each in reversed(group.__mro__) if issubclass(each, Settings)):
        (definition,) = ast.parse(inspect.getsource(base)).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[group.model_fields[name].alias or name] = inspect.cleandoc(text)
    return found


def page_text(folder: Path) -> str:
    introduction = (folder / "README.md").read_text().partition(MARKER)[0]
    presets = {name: read_yaml(folder / "presets" / f"{name}.yaml") for name in _PRESETS}
    return introduction + MARKER + "".join(_sections(Config, [], presets))


def _sections(group: type[BaseModel], path: list[str], presets: dict[str, Any]) -> Iterator[str]:
    fields = {field.alias or name: field for name, field in group.model_fields.items()}
    if group is ModelSettings:
        fields = {key: field for key, field in fields.items() if key not in Recipe.model_fields}
    title = f"`{'.'.join(path)}`" if path else "Top level"
    yield f"\n### {title}\n\n"
    if path:
        yield _one_line((group.__doc__ or "").partition("\n\n")[0]) + "\n\n"
    yield "| Key | Default | Meaning |\n|---|---|---|\n"
    inner = {key: nested_model(field.annotation) for key, field in fields.items()}
    descriptions = _descriptions(group)
    for key, field in fields.items():
        if not inner[key]:
            meaning = _meaning(field, descriptions.get(key, ""))
            yield f"| `{key}` | {_defaults(field, [*path, key], presets)} | {meaning} |\n"
    for key, model in inner.items():
        if model:
            named = ["NAME"] if holds_names(fields[key].annotation) else []
            yield from _sections(model, [*path, key, *named], presets)


def _defaults(field: FieldInfo, path: list[str], presets: dict[str, Any]) -> str:
    if field.is_required():
        return ""
    shown: dict[str, list[str]] = {}
    for name, value in presets.items():
        for key in path[:-1]:
            value = value.get(key, {})
        shown.setdefault(
            _as_yaml(value.get(path[-1], field.get_default(call_default_factory=True))), []
        ).append(name)
    if len(shown) == 1:
        return next(iter(shown))
    return "<br>".join(f"{', '.join(names)}: {value}" for value, names in shown.items())


def _as_yaml(value: object) -> str:
    if value is None:
        return ""
    return "`" + json.dumps(value).replace('"', "") + "`"


def _meaning(field: FieldInfo, description: str) -> str:
    meaning = _one_line(description)
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    if any(f"`{choice}`" not in meaning for choice in choices):
        meaning += " One of " + ", ".join(f"`{choice}`" for choice in choices) + "."
    return meaning


def _one_line(text: str) -> str:
    return " ".join(text.split())


if __name__ == "__main__":
    config_folder = Path(sys.argv[1])
    write_text(config_folder / "schema.json", schema_text())
    write_text(config_folder / "README.md", page_text(config_folder))
