"""Whether a network can be extracted in int8. The plan asks this too, so it imports no torch."""

from collections.abc import Sequence
from importlib.util import find_spec

from xvecflow.config.cpu import why_slow
from xvecflow.errors import InputError, lacking
from xvecflow.models.runtime.network import require_graph
from xvecflow.models.spec import NetworkSpec


def check_int8(where: str, spec: NetworkSpec, layers: Sequence[str]) -> list[str]:
    """Refuse int8 where it cannot work, and return warnings where it can gain little."""
    warnings, share = [], spec.int8_share
    if share is None:
        try:
            require_graph(spec, layers)
        except NotImplementedError as reason:
            raise no_int8(where, reason) from reason
    elif not find_spec("torch"):
        raise lacking("torch", f"{where}: an xconfig network in int8")
    elif not find_spec("onnx"):
        raise InputError(f"{where}: int8 needs xvecflow's extra 'onnx': pip install onnx")
    elif share < 0.5:
        warnings.append(
            f"int8 covers only {share:.0%} of this network's work, and may be slower. Use float32."
        )
    return [f"{where}: {each}" for each in (*warnings, why_slow("int8")) if each]


def no_int8(where: str, reason: Exception) -> InputError:
    return InputError(f"{where}: this network has no int8 form, since {reason}. Use float32.")
