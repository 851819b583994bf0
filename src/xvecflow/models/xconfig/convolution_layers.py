"""Zero-padded convolutions, and the blocks that ECAPA-TDNN and ResNet make of them."""

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.context_operations import Conv1d, Conv2d, Res2, SqueezeExcite
from xvecflow.models.xconfig.descriptors import Term
from xvecflow.models.xconfig.nodes import MAX_CONTEXT
from xvecflow.models.xconfig.options import Options
from xvecflow.models.xconfig.steps import Layer, Step

MAX_KERNEL = 99
MAX_STRIDE = 16
MAX_BLOCKS = 100
MAX_GROUPS = 64

_RELU = op.Activation("relu")
_LEARNT = op.BatchNorm(learnt=True)


def conv1d(layer: Layer) -> list[Step]:
    convolution = Conv1d(layer.dim(), *_kernel_and_dilation(layer.options))
    return [Step(".conv", convolution), Step(".relu", _RELU), Step(".batchnorm", _LEARNT)]


def squeeze_excite(layer: Layer) -> list[Step]:
    layer.same_dim("it only rescales them")
    return [Step("", SqueezeExcite(layer.options.size("bottleneck-dim") or 128))]


def se_res2(layer: Layer) -> list[Step]:
    """The block of Desplanques and others, "ECAPA-TDNN" (2020)."""
    dim = layer.same_dim("the block adds the two", "Leave dim out, or put a conv1d-layer above.")
    groups = layer.divisor("groups", 8)
    if not 2 <= groups <= MAX_GROUPS:
        raise layer.options.line.error(f"groups={groups} must be from 2 to {MAX_GROUPS}.")

    def dense(number: int) -> list[Step]:
        stages = {"affine": op.Affine(dim), "relu": _RELU, "batchnorm": _LEARNT}
        return [Step(f".{name}{number}", operation) for name, operation in stages.items()]

    res2 = Step(".res2", Res2(groups, *_kernel_and_dilation(layer.options)))
    excite = Step(".se", SqueezeExcite(layer.options.size("bottleneck-dim") or 128))
    return layer.bypassed([*dense(1), res2, *dense(2), excite])


def conv2d(layer: Layer) -> list[Step]:
    options = layer.options
    channels = options.required_size("channels", 32)
    convolution = Conv2d(layer.input_channels, channels, _kernel(options), *_strides(options))
    return [*_normalised(".conv", ".batchnorm", convolution), Step(".relu", _RELU)]


def resnet(layer: Layer) -> list[Step]:
    """A stage of basic residual blocks, of which the first changes the size."""
    options = layer.options
    channels = options.required_size("channels", 32)
    kernel, strides = _kernel(options), _strides(options)
    steps, inputs, given = [], layer.inputs, layer.input_channels
    for number in range(1, (options.size("blocks", limit=MAX_BLOCKS) or 1) + 1):
        block = f".{number}."
        first = Conv2d(given, channels, kernel, *strides)
        steps += _normalised(f"{block}conv1", f"{block}batchnorm1", first)
        steps.append(Step(f"{block}relu1", _RELU))
        second = Conv2d(channels, channels, kernel)
        steps += _normalised(f"{block}conv2", f"{block}batchnorm2", second)
        if given != channels or strides != (1, 1) or len(inputs) > 1:
            resize = Conv2d(given, channels, 1, *strides)
            shortcut, norm = _normalised(f"{block}shortcut", f"{block}batchnorm3", resize)
            steps += [shortcut._replace(inputs=inputs), norm]
            inputs = layer.node(norm.suffix)
        total = (*inputs[0], Term(f"{layer.name}{block}batchnorm2"))
        steps.append(Step(f"{block}relu2", _RELU, (total,)))
        inputs, given, strides = layer.node(f"{block}relu2"), channels, (1, 1)
    return steps


def _normalised(suffix: str, norm_suffix: str, convolution: Conv2d) -> list[Step]:
    norm = op.BatchNorm(learnt=True, block_dim=convolution.channels)
    return [Step(suffix, convolution), Step(norm_suffix, norm)]


def _kernel(options: Options) -> int:
    kernel = options.size("kernel-size", limit=MAX_KERNEL) or 3
    if kernel % 2 == 0:
        raise options.line.error(f"kernel-size={kernel} must be odd, to centre on a frame.")
    return kernel


def _kernel_and_dilation(options: Options) -> tuple[int, int]:
    kernel = _kernel(options)
    return kernel, options.size("dilation", limit=MAX_CONTEXT // kernel) or 1


def _strides(options: Options) -> tuple[int, int]:
    both = options.size("stride", limit=MAX_STRIDE) or 1
    return both, options.size("frequency-stride", limit=MAX_STRIDE) or both
