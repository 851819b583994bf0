"""Building a torch module, built in or the user's own, and running it as an `Embedder`."""

import importlib
import inspect
import math
import re
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import torch
from torch import Tensor, nn

from xvecflow.config.model_card import CODE
from xvecflow.errors import InputError, did_you_mean
from xvecflow.features.waveform import MU
from xvecflow.models.embedder import Embedder
from xvecflow.models.modules.built_in import BUILT_IN, build_built_in
from xvecflow.models.modules.cpu_convolutions import faster_convolutions
from xvecflow.models.modules.padding import TakesMask
from xvecflow.models.modules.spec import Definition, ModuleSpec, python_files

_MAX_CAUSE_LENGTH = 300
_IMPORTING = threading.RLock()


def takes_lengths(module: nn.Module) -> bool:
    return "lengths" in inspect.signature(module.forward).parameters


def call_module(module: nn.Module, inputs: Tensor, lengths: Tensor | None, masks: bool) -> Any:
    """Call the module. One that `masks` padding is always given lengths, even without padding."""
    if isinstance(module, TakesMask) and lengths is not None:
        times = torch.arange(inputs.shape[1], device=inputs.device)
        return module(inputs, times < lengths[:, None, None])
    if not masks:
        return module(inputs)
    if lengths is None:
        lengths = torch.full(inputs.shape[:1], inputs.shape[1], device=inputs.device)
    return module(inputs, lengths=lengths)


def expand_rows(companded: Tensor) -> Tensor:
    """Undo the mu-law of `WaveformRows`."""
    return companded.sign() * torch.expm1(companded.abs() * math.log1p(MU)) / MU


class ModuleEmbedder(Embedder):
    spec: ModuleSpec

    def __init__(self, spec: ModuleSpec, module: nn.Module | None = None) -> None:
        """Without `module`, one is built with random weights."""
        super().__init__(spec)
        self.code = spec.folder / CODE if spec.folder else None
        if module is None:
            module = build_module(spec.definition, self.code, spec.origin)
        self.module, self._masks = module, takes_lengths(module)
        built_in = BUILT_IN.get(spec.definition.network)
        # A graph would silently freeze any choice that the user's code makes in Python.
        self.replayable = built_in.replayable if built_in else getattr(module, "replayable", False)
        self._add_classifier()
        if any(map(nn.parameter.is_lazy, module.parameters())):
            with torch.no_grad():
                self.eval()(torch.ones(2, spec.min_frames, spec.feature_dim))
            self.train()

    def forward(
        self, features: Tensor, lengths: Tensor | None = None, layers: Sequence[str] | None = None
    ) -> list[Tensor]:
        layers = layers or [self.spec.default_layer]
        if self.training and isinstance(self.module, TakesMask):
            with faster_convolutions(features, self.module.narrow):
                return self._unpadded(features, lengths, layers)
        if self.training or self.spec.definition.network in BUILT_IN:
            return self._unpadded(features, lengths, layers)
        with reporting_errors(self.spec.origin, self.code, f"fails on {features.shape[1]} frames"):
            return self._unpadded(features, lengths, layers)

    def _unpadded(
        self, features: Tensor, lengths: Tensor | None, layers: Sequence[str]
    ) -> list[Tensor]:
        inputs = features
        if self.spec.definition.waveform:
            inputs, lengths = self._samples(features, lengths)
        if lengths is None:
            return self.run(inputs, None, layers)
        if self._masks:
            return self.run(inputs[:, : int(lengths.max())], lengths.to(inputs.device), layers)
        # Only a GPU needs a batch to fill it. A CPU's x-vectors stay those of single utterances.
        if isinstance(self.module, TakesMask) and not inputs.is_cpu:
            return self.run(inputs, lengths.to(inputs.device, non_blocking=True), layers)
        # Padding would reach the embeddings, so utterances of each length run separately.
        counts = lengths.cpu()
        groups = {n: torch.where(counts == n)[0] for n in set(counts.tolist())}
        found = [self.run(inputs[rows, :n], None, layers) for n, rows in groups.items()]
        order = torch.cat(list(groups.values())).argsort()
        return [torch.cat(layer)[order] for layer in zip(*found, strict=True)]

    def run(self, inputs: Tensor, lengths: Tensor | None, layers: Sequence[str]) -> list[Tensor]:
        """Call the module once on its own kind of input, and return the layers' outputs."""
        whole = self.spec.default_layer
        if list(layers) == [whole]:
            return [call_module(self.module, inputs, lengths, self._masks).flatten(1)]
        with self._recording([name for name in layers if name != whole]) as outputs:
            outputs[whole] = call_module(self.module, inputs, lengths, self._masks)
        return [outputs[name].flatten(1) for name in layers]

    def modules_of(self, part: str) -> list[nn.Module]:
        return [self.module.get_submodule(part)]

    def embed_for_export(self, inputs: Tensor, layer: str) -> Tensor:
        """A waveform model's input is [batch, samples]."""
        return self.run(inputs, None, [layer])[0]

    def _samples(self, rows: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Turn `WaveformRows` back into samples. In training, their padding counts as silence."""
        samples = expand_rows(rows)
        if self.training or torch.is_grad_enabled():
            return samples.flatten(1), None if lengths is None else lengths * rows.shape[2]
        if lengths is None:
            lengths = torch.full(rows.shape[:1], rows.shape[1])
        last = rows[torch.arange(len(rows)), lengths - 1]
        padding = ((last == 0) & last.signbit()).flip(1).cumprod(1).sum(1)
        return samples.flatten(1), lengths.cpu() * rows.shape[2] - padding.cpu()

    @contextmanager
    def _recording(self, names: Sequence[str]) -> Iterator[dict[str, Tensor]]:
        """Record the outputs of the named submodules."""
        outputs: dict[str, Tensor] = {}
        thread = threading.get_ident()
        with ExitStack() as hooks:
            for name in names:

                def record(_: object, __: object, output: Tensor, name: str = name) -> None:
                    # Other threads may be using the module. Copy it before any in-place ReLU.
                    if threading.get_ident() == thread:
                        outputs[name] = output.clone()

                hooks.enter_context(self.module.get_submodule(name).register_forward_hook(record))
            yield outputs


def build_module(definition: Definition, code: Path | None, origin: str) -> nn.Module:
    """`code` is the folder of the user's files. The caller has made sure that they are trusted."""
    network, size = definition.network, definition.feature_dim
    if network in BUILT_IN:
        with reporting_errors(origin, code, "cannot be built", "Check network_args."):
            return cast(nn.Module, build_built_in(network, size, definition.args))
    module_name, _, class_name = network.partition(":")
    with _importable(code):
        with reporting_errors(origin, code, "cannot be imported"):
            file = importlib.import_module(module_name)
        classes = [name for name, each in vars(file).items() if _is_network_class(each)]
        if class_name not in classes:
            hint = did_you_mean(class_name, classes) or f" It has: {', '.join(classes) or 'none'}."
            raise InputError(f"{origin}: there is no torch.nn.Module called {class_name}.{hint}")
        fix = "It is given the feature size and then network_args, by name."
        with reporting_errors(origin, code, f"cannot be built for {size} features", fix):
            return cast(nn.Module, getattr(file, class_name)(size, **definition.args))


@contextmanager
def reporting_errors(origin: str, code: Path | None, fault: str, fix: str = "") -> Iterator[None]:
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
        message = re.sub(r"\x1b\[[0-9;]*m", "", f"{type(chain[-1]).__name__}: {chain[-1]}")
        cause = message.partition("\n")[0][:_MAX_CAUSE_LENGTH]
        if "relative import" in cause:
            fix = "Name a file of a package as package.module:Class."
        raise InputError(f"{origin}: {fault}.{where}\n  {cause}\n{fix}".rstrip()) from error


def _is_network_class(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, nn.Module) and value is not nn.Module


@contextmanager
def _importable(code: Path | None) -> Iterator[None]:
    """Make the user's files importable, and then forget them: two systems may share a file name."""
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
