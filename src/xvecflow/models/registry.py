"""Resolving the config's `network` (a built-in name, an xconfig or a class) to a `NetworkSpec`.

A built-in network is either a file in `config/networks/`, or listed in `modules.built_in`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xvecflow.errors import InputError, did_you_mean
from xvecflow.formats.text import read_text
from xvecflow.models.modules.built_in import BUILT_IN
from xvecflow.models.modules.definitions import describe_module, is_module
from xvecflow.models.modules.spec import ModuleSpec
from xvecflow.models.spec import NetworkSpec
from xvecflow.models.xconfig.spec import XconfigSpec

# The text is passed as one argument of a command, which Linux limits to 128 KiB.
_MAX_XCONFIG_BYTES = 100_000


def built_in_names(shipped: Path) -> list[str]:
    modules = (name for name, each in BUILT_IN.items() if each.from_scratch)
    return sorted([*(path.stem for path in shipped.glob("*.xconfig")), *modules])


def describe_network(
    network: str,
    args: Mapping[str, Any],
    feature_dim: int,
    waveform: bool,
    shipped: Path,
    cache: Path,
) -> NetworkSpec:
    """`shipped` is the folder of built-in xconfigs, and `cache` that of probed torch modules."""
    xconfigs = {path.stem: path for path in shipped.glob("*.xconfig")}
    path = xconfigs.get(network) or Path(network).expanduser().absolute()
    if path.suffix == ".py":
        raise InputError(f"'{network}' names no class. Add it, as in {network}:MyNet.")
    if not path.is_file():
        if is_module(network):
            return describe_module(network, args, feature_dim, waveform, cache)
        names = built_in_names(shipped)
        raise InputError(
            f"'{network}' is neither a file nor one of {', '.join(names)}."
            + did_you_mean(network, names)
        )
    if args:
        raise InputError(f"'{network}' is an xconfig, which takes no network_args. Remove them.")
    if waveform:
        raise InputError(f"'{network}' is an xconfig, which takes no waveform. Use other features.")
    text = read_text(path, max_bytes=100 * _MAX_XCONFIG_BYTES)
    if len(text.encode()) > _MAX_XCONFIG_BYTES:
        raise InputError(f"{path}: is over {_MAX_XCONFIG_BYTES:,} bytes. Is it an xconfig?")
    return XconfigSpec.parse(text, network, feature_dim)


def spec_from_flags(
    xconfig: str, module: Path | None, origin: str, feature_dim: int, classes: int
) -> NetworkSpec:
    """Rebuild a spec in a training job, from the values of its `training_flags`."""
    if module:
        return ModuleSpec.read(module, origin).with_classes(classes)
    return XconfigSpec.parse(xconfig, origin, feature_dim, classes)
