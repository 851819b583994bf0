"""What stands for each stage's code in cache keys: its revision number, or a hash of the code."""

import ast
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from xvecflow.formats.digests import digest
from xvecflow.workflow.stages import STAGES

PACKAGE = Path(__file__).parents[2]


def stage_revisions(follow_code: bool, scripts: Path, package: Path = PACKAGE) -> dict[str, str]:
    """Return a revision for each stage that has one.

    With `follow_code`, it is a hash of all the library code that the stage's script imports.
    """
    numbers = {name: each.revision for name, each in STAGES.items() if each.revision is not None}
    if not follow_code:
        return {name: str(number) for name, number in numbers.items()}
    read = cache(partial(_read_module, package))
    return {
        name: _code_digest(scripts / f"{STAGES[name].script or name}.py", read) for name in numbers
    }


class _Module(NamedTuple):
    texts: dict[str, str]
    imports: list[str]


def _code_digest(script: Path, read: Callable[[str], _Module]) -> str:
    """Hash the syntax trees of all that a script imports, so that comments do not count."""
    trees: dict[str, str] = {}
    imported = _library_imports(ast.parse(script.read_bytes()))
    # Parsing a job's arguments and logging do not change its results.
    waiting = [name for name in imported if not name.startswith("workflow.jobs.")]
    while waiting:
        if (name := waiting.pop()) not in trees:
            trees |= read(name).texts
            waiting += read(name).imports
    return digest(trees)


def _read_module(package: Path, name: str) -> _Module:
    """Return a module's syntax and templates, or nothing for an imported name that is no module."""
    file = package / f"{name.replace('.', '/')}.py"
    if not file.exists():
        file = file.with_suffix("") / "__init__.py"
    if not file.exists():
        return _Module({}, [])
    tree = ast.parse(file.read_bytes())
    templates = {each.name: each.read_text() for each in file.parent.glob("templates/*")}
    imports = _library_imports(tree)
    # A registry loads the files beside it by name, so no import statement shows them.
    if any(isinstance(node, ast.Name) and node.id == "__package__" for node in ast.walk(tree)):
        imports += [f"{name.rpartition('.')[0]}.{each.stem}" for each in file.parent.glob("*.py")]
    return _Module({name: ast.dump(tree)} | templates, imports)


def _library_imports(tree: ast.Module) -> list[str]:
    """Return what may be modules of the library. `from a import b` gives both `a` and `a.b`."""
    imports = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("xvecflow."):
            origin = str(node.module).removeprefix("xvecflow.")
            imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    return imports
