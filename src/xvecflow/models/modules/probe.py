"""Finding a torch module's layers, sizes and faults by running it on sample batches."""

import warnings
from bisect import bisect_left
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from xvecflow.config.model_card import CODE
from xvecflow.errors import InputError
from xvecflow.models.extract_config import LAYER_NAME
from xvecflow.models.modules.built_in import BUILT_IN
from xvecflow.models.modules.embedder import (
    build_module,
    call_module,
    reporting_errors,
    takes_lengths,
)
from xvecflow.models.modules.spec import Definition, ModuleSpec, Probe, ProbedLayer

# The batch size and the frames of two runs. Segment-level outputs have one size in both.
_SHORT, _LONG = (2, 200), (1, 263)
_LONGER = (400, 500, 1000, 2000, 5000, 10_000)
_TOLERANCE = 1e-3
_WHOLE, _EMBEDDING = "", "embedding"

_Shapes = dict[str, list[torch.Size | None]]


def probe_into(folder: str, definition: dict[str, Any], origin: str) -> None:
    """Build a network that is to be trained, test it, and save its description in `folder`."""
    defined, code = Definition(**definition), Path(folder, CODE)
    prober = _Prober(build_module(defined, code, origin), defined, code, origin)
    probe = prober.probe()
    prober.check_batches()
    if defined.network not in BUILT_IN:
        probe = probe.model_copy(update={"max_frames": prober.find_max_frames()})
    prober.check_training(probe.layers[-1].size)
    ModuleSpec.of(defined, probe, origin, None).save(Path(folder))


def probe_module(module: nn.Module, definition: Definition, origin: str) -> ModuleSpec:
    """Describe a built-in network that has been loaded, without changing its weights."""
    return ModuleSpec.of(
        definition, _Prober(module, definition, None, origin).probe(), origin, None
    )


class _Prober:
    def __init__(
        self, module: nn.Module, definition: Definition, code: Path | None, origin: str
    ) -> None:
        self._module, self._definition, self._code, self._origin = module, definition, code, origin
        self._masks, self._random = takes_lengths(module), torch.Generator().manual_seed(0)
        self._multiply_adds = self._values = 0

    @torch.no_grad()
    def probe(self) -> Probe:
        self._module.eval()
        short, long = self._trace(*_SHORT), self._trace(*_LONG)
        frames = _SHORT[0] * _SHORT[1] + _LONG[0] * _LONG[1]
        modules = dict(self._module.named_modules())
        names = [name for name in {**short, **modules} if LAYER_NAME.fullmatch(name)]
        layers = [_layer(name, modules[name], short[name], long[name]) for name in names]
        whole = _layer(_EMBEDDING, self._module, short[_WHOLE], long[_WHOLE])
        if whole.level != "segment":
            shapes = " and ".join(str(list(each[_WHOLE][0] or ())) for each in (short, long))
            raise InputError(
                f"{self._origin}: should return [batch, size], but returns {shapes} for "
                f"{_SHORT[0]} utterances of {_SHORT[1]} frames and {_LONG[0]} of {_LONG[1]}. "
                "Pool over the frames, and keep the batch axis."
            )
        whole = whole.model_copy(update={"name": self._name_of_output(modules.get(_EMBEDDING))})
        stored = sum(each.numel() * each.element_size() for each in self._module.buffers()) // 4
        return Probe(
            layers=(*layers, whole),
            # A module that is opaque to torch is guessed to use each weight once a frame.
            multiply_adds=self._multiply_adds // frames or whole.parameters or stored,
            values_per_frame=self._values // frames,
            # The last row of a waveform may hold a single sample.
            min_frames=self._find_min_frames() + self._definition.waveform,
        )

    @torch.no_grad()
    def check_batches(self) -> None:
        """An utterance's embedding must not depend on chance, on its neighbours, or on padding."""
        pair = self._sample(2, _SHORT[1])
        pair[0] = 3 * pair[0] + pair.std()
        alone = self._call(pair[1:])
        self._require_same(
            self._call(pair[1:]),
            alone,
            "is random in evaluation mode: a second call",
            "Give functional dropout training=self.training.",
        )
        self._require_same(
            self._call(pair)[1:],
            alone,
            "mixes utterances: another in the batch",
            "Set batch_first=True in LSTM and attention layers, and take no mean over the batch.",
        )
        if self._masks:
            padded, length = self._sample(2, _LONG[1]), pair.shape[1]
            padded[1, :length], padded[1, length:] = pair[1], 0
            self._require_same(
                self._call(padded, torch.tensor([padded.shape[1], length]))[1:],
                alone,
                "takes 'lengths', but padding",
                "Mask the padding in every layer that looks across frames, or remove the argument: "
                "the module is then never given padding.",
            )

    @torch.no_grad()
    def find_max_frames(self) -> int | None:
        """Return the longest input that works, if there is a limit, as with learnt positions."""
        declared = getattr(self._module, "max_frames", None)
        if isinstance(declared, int) and declared >= 1:
            return declared
        # The longest of all is tried last, as it costs most.
        longest = _LONG[1]
        for frames in _LONGER:
            if not self._works(frames):
                return longest
            longest = frames
        return None

    def _require_same(self, found: Tensor, expected: Tensor, cause: str, fix: str) -> None:
        if (error := (found - expected).norm() / expected.norm()) > _TOLERANCE:
            raise InputError(f"{self._origin}: {cause} changes an embedding by {error:.1%}. {fix}")

    def check_training(self, size: int) -> None:
        inputs = self._sample(*_SHORT)
        self._module.train()
        embeddings = self._call(inputs, doing=" in training mode")
        if embeddings.shape[0] != len(inputs) or embeddings[0].numel() != size:
            raise InputError(
                f"{self._origin}: returns {list(embeddings.shape)} in training mode, and {size} "
                "values for each utterance otherwise. Return the embedding in both; xvecflow adds "
                "the classifier."
            )
        if not embeddings.requires_grad:
            raise InputError(
                f"{self._origin}: its embedding depends on no parameter, so it cannot learn. "
                "Create the layers in __init__, and keep any list of them in an nn.ModuleList."
            )
        with reporting_errors(self._origin, self._code, "fails in the backward pass"):
            torch.autograd.backward(embeddings, torch.randn_like(embeddings))
        for name, parameter in self._module.named_parameters():
            if parameter.grad is not None and not parameter.grad.isfinite().all():
                raise InputError(
                    f"{self._origin}: the gradient of {name} is not finite on a sample batch. "
                    "Look for a square root or a division that can meet zero."
                )
        with reporting_errors(
            self._origin, self._code, "has a state that cannot be stored as arrays"
        ):
            for tensor in self._module.state_dict().values():
                tensor.numpy()

    def _name_of_output(self, namesake: nn.Module | None) -> str:
        """Name the module's output `embedding`, unless a submodule of that name gives another."""
        if namesake is None:
            return _EMBEDDING
        outputs: list[object] = []
        with namesake.register_forward_hook(lambda *call: outputs.append(call[-1])):
            returned = self._call(self._sample(1, _SHORT[1]))
        return _EMBEDDING if len(outputs) == 1 and outputs[0] is returned else "forward"

    def _sample(self, batch: int, frames: int) -> Tensor:
        values = torch.randn(batch, frames, self._definition.feature_dim, generator=self._random)
        return values.flatten(1) / 10 if self._definition.waveform else values

    def _call(self, inputs: Tensor, lengths: Tensor | None = None, doing: str = "") -> Tensor:
        axes = "[batch, samples]" if self._definition.waveform else "[batch, frames, features]"
        fault = f"fails{doing} on a sample batch of {axes} = {list(inputs.shape)}"
        with reporting_errors(self._origin, self._code, fault):
            output = call_module(self._module, inputs, lengths, self._masks)
        if not (isinstance(output, Tensor) and output.is_floating_point()):
            kind = output.dtype if isinstance(output, Tensor) else type(output).__name__
            raise InputError(
                f"{self._origin}: returns a {kind}{doing}. Return the embeddings alone, as a "
                "[batch, size] tensor of floats; xvecflow adds the classifier and the loss."
            )
        if not output.isfinite().all():
            raise InputError(f"{self._origin}: {fault}: its embedding is not finite.")
        return output

    def _trace(self, batch: int, frames: int) -> _Shapes:
        """Return the shape of each submodule's output, for each time that it ran."""
        shapes: _Shapes = defaultdict(list)

        def record(name: str, module: nn.Module, _: object, output: object) -> None:
            shapes[name].append(output.shape if isinstance(output, Tensor) else None)
            if isinstance(module, nn.RNNBase):
                self._multiply_adds += batch * frames * sum(p.numel() for p in module.parameters())
            elif isinstance(output, Tensor) and not any(module.children()):
                self._values += output.numel()
                if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d):
                    self._multiply_adds += output.numel() * module.weight[0].numel()

        with ExitStack() as hooks:
            for name, module in self._module.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_hook(partial(record, name)))
            self._call(self._sample(batch, frames))
        return shapes

    def _find_min_frames(self) -> int:
        # Short inputs first, since they cost least.
        enough = next((n for n in (1, 4, 16, 64) if self._works(n)), _SHORT[1])
        return bisect_left(range(enough), True, lo=1, key=self._works)

    def _works(self, frames: int) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                self._call(self._sample(1, frames))
        except InputError:
            return False
        return True


def _layer(
    name: str, module: nn.Module, short: list[torch.Size | None], long: list[torch.Size | None]
) -> ProbedLayer:
    parameters = sum(each.numel() for each in module.parameters() if not nn.parameter.is_lazy(each))
    first, second = (short[0], long[0]) if len(short) == len(long) == 1 else (None, None)
    if first and second and len(first) == len(second) > 1:
        if (first[0], second[0]) == (_SHORT[0], _LONG[0]) and first[1:] == second[1:]:
            size = first[1:].numel()
            return ProbedLayer(name=name, level="segment", size=size, parameters=parameters)
        size = torch.Size(a for a, b in zip(first, second, strict=True) if a == b).numel()
        return ProbedLayer(name=name, level="frame", size=size, parameters=parameters)
    level = "frame" if isinstance(module, nn.RNNBase) else "unfit"
    return ProbedLayer.model_validate({"name": name, "level": level, "parameters": parameters})
