"""Building a torch module from its definition, which may mean running the user's Python."""

import importlib
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import cast

from torch import nn

from xvecflow.errors import InputError, did_you_mean
from xvecflow.models.modules.built_in import BUILT_IN, build_built_in
from xvecflow.models.modules.spec import Definition, python_files

_MOST_CHARACTERS = 300
_IMPORTING = threading.RLock()


def build_module(definition: Definition, code: Path | None, origin: str) -> nn.Module:
    """`code` is the folder of the user's files. The caller has made sure that they are trusted."""
    network, size = definition.network, definition.feature_dim
    if network in BUILT_IN:
        with blaming(origin, code, "cannot be built", "Check network_args."):
            return cast(nn.Module, build_built_in(network, size, definition.args))
    module_name, _, class_name = network.partition(":")
    with _importable(code):
        with blaming(origin, code, "cannot be imported"):
            file = importlib.import_module(module_name)
        classes = [name for name, each in vars(file).items() if _is_network_class(each)]
        if class_name not in classes:
            hint = did_you_mean(class_name, classes) or f" It has: {', '.join(classes) or 'none'}."
            raise InputError(f"{origin}: there is no torch.nn.Module called {class_name}.{hint}")
        fix = "It is given the feature size and then network_args, by name."
        with blaming(origin, code, f"cannot be built for {size} features", fix):
            return cast(nn.Module, getattr(file, class_name)(size, **definition.args))


@contextmanager
def blaming(origin: str, code: Path | None, fault: str, fix: str = "") -> Iterator[None]:
    """Turn whatever the module raises into a short message, with the line of the user's file."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        # An exporter or a compiler wraps what went wrong in errors of its own.
        chain: list[BaseException] = [error]
        while chain[-1].__cause__:
            chain.append(chain[-1].__cause__)
        frames = [frame for each in chain for frame in traceback.extract_tb(each.__traceback__)]
        own = [each for each in frames if code and code.absolute() in Path(each.filename).parents]
        where = ""
        if own:
            where = f"\n  {Path(own[-1].filename).name}, line {own[-1].lineno}: {own[-1].line}"
        said = re.sub(r"\x1b\[[0-9;]*m", "", f"{type(chain[-1]).__name__}: {chain[-1]}")
        cause = said.partition("\n")[0][:_MOST_CHARACTERS]
        if "relative import" in cause:
            fix = "Name a file of a package as package.module:Class."
        raise InputError(f"{origin}: {fault}.{where}\n  {cause}\n{fix}".rstrip()) from error


def _is_network_class(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, nn.Module) and value is not nn.Module


@contextmanager
def _importable(code: Path | None) -> Iterator[None]:
    """Put the user's files first for a while. Two systems may each have a blocks.py."""
    names = {name.removesuffix(".py").split("/")[0] for name in python_files(code)} if code else ()

    def take_out() -> dict[str, ModuleType]:
        clashing = [name for name in sys.modules if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in clashing}

    if not (code and names):
        yield
        return
    with _IMPORTING:
        displaced, writes = take_out(), sys.dont_write_bytecode
        sys.path.insert(0, entry := str(code.absolute()))
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        try:
            yield
        finally:
            sys.path.remove(entry)
            sys.dont_write_bytecode = writes
            take_out()
            sys.modules.update(displaced)
