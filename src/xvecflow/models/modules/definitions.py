"""Finding the code of a torch module that a config names, and probing it in a subprocess."""

import modulefinder
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from xvecflow.config.model_card import CODE, MODULE
from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_path, copy_file
from xvecflow.formats.digests import digest, file_digest
from xvecflow.models.modules.built_in import BUILT_IN
from xvecflow.models.modules.spec import Definition, ModuleSpec
from xvecflow.models.torch_process import call_in_subprocess, library_stamp

_BARE_PACKAGE = -1
_IN_FILE = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")
_IN_PACKAGE = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<name>\w+)")


def is_module(network: str) -> bool:
    return network in BUILT_IN or any(form.fullmatch(network) for form in (_IN_FILE, _IN_PACKAGE))


def describe_module(
    network: str, args: Mapping[str, Any], feature_dim: int, waveform: bool, cache: Path
) -> ModuleSpec:
    """Probe the module, unless `cache` holds the answer for this very code and these arguments."""
    entry, code, installed = _locate(network)
    definition = Definition(
        network=entry,
        args=dict(args),
        feature_dim=feature_dim,
        waveform=waveform,
        installed=installed,
    )
    checksums = {name: file_digest(path) for name, path in code.items()}
    folder = cache / digest(definition.changed(), checksums, library_stamp())
    if not (folder / MODULE).exists():
        with atomic_path(folder) as scratch:
            for name, path in code.items():
                copy_file(path, scratch / CODE / name)
            call_in_subprocess(
                "xvecflow.models.modules.probe:probe_into",
                network,
                folder=str(scratch),
                definition=definition.changed(),
                origin=network,
            )
    return ModuleSpec.read(folder, network)


def _locate(network: str) -> tuple[str, dict[str, Path], str | None]:
    """Return `module:Class`, the user's files by name, and an installed module's checksum."""
    if network in BUILT_IN:
        if not BUILT_IN[network].from_scratch:
            raise InputError(f"'{network}' is made only by importing. Use 'import' or 'init'.")
        return network, {}, None
    if found := _IN_FILE.fullmatch(network):
        file = Path(found["file"]).expanduser().absolute()
        if not file.is_file():
            raise InputError(f"there is no file {file}. Check the path.")
        # Under a name that can be imported, whatever the file is called.
        module = re.sub(r"\W", "_", file.stem)
        return f"{module}:{found['name']}", _with_local_imports(file, module, file.parent), None
    module = network.partition(":")[0]
    if own := _module_file(module, [str(Path.cwd())]):
        return network, _with_local_imports(own, module, Path.cwd()), None
    if installed := _module_file(module, None):
        return network, {}, file_digest(installed)
    raise InputError(
        f"there is no module '{module}' in the working directory, nor among the packages of "
        f"{sys.executable}. Install it, or name its file, as in my_net.py:MyNet."
    )


def _module_file(module: str, path: list[str] | None) -> Path | None:
    """Find it as an import would, but run none of the packages above it."""
    first, *rest = module.split(".")
    found = PathFinder.find_spec(first, path) if path else find_spec(first)
    for part in rest:
        inside = list(found.submodule_search_locations or ()) if found else []
        found = PathFinder.find_spec(part, inside)
    return Path(found.origin) if found and found.origin and found.has_location else None


class _Finder(modulefinder.ModuleFinder):
    def find_module(self, name: str, path: Any, parent: Any = None) -> Any:
        # modulefinder itself fails on a package that has no __init__.py.
        found = PathFinder.find_spec(name, list(path or self.path))
        if found and found.loader is None:
            return None, next(iter(found.submodule_search_locations or ())), ("", "", _BARE_PACKAGE)
        return super().find_module(name, path, parent)

    def load_module(self, fqname: str, fp: Any, pathname: str, file_info: Any) -> Any:
        if file_info[2] == _BARE_PACKAGE:
            package = self.add_module(fqname)
            package.__path__ = [pathname]  # type: ignore[attr-defined]
            return package
        try:
            return super().load_module(fqname, fp, pathname, file_info)
        # modulefinder would skip such a file, which would then seem to be missing.
        except SyntaxError as error:
            where = pathname + f", line {error.lineno}" * bool(error.lineno)
            raise InputError(f"{where}: is not valid Python: {error.msg}. Correct it.") from error

    def _safe_import_hook(self, name: str, caller: Any, fromlist: Any, level: int = -1) -> None:
        # A name that fails as a relative import may still be there as a plain one.
        self.badmodules.clear()
        with suppress(RuntimeError):
            super()._safe_import_hook(name, caller, fromlist, level)  # type: ignore[misc]


def _with_local_imports(file: Path, module: str, root: Path) -> dict[str, Path]:
    """Return a module's file, and those under `root` that it imports, however indirectly."""
    finder = _Finder([str(root)])
    try:
        if file.parent == root:
            finder.run_script(str(file))
        else:
            finder.import_hook(module)
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"{file}: has a relative import, as part of a package. Name it as package.module:Class."
        ) from error
    paths = (getattr(each, "__file__", None) for each in finder.modules.values())
    others = sorted(Path(each) for each in paths if each and each.endswith(".py"))
    code = {path.relative_to(root).as_posix(): path for path in others}
    return code | {f"{module}.py": file} if file.parent == root else code
