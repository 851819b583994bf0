"""Whether the CPU has the instructions that make a lower precision faster than float32."""

from functools import cache
from pathlib import Path

# Their name, and the flags by which Linux lists them, on x86 and then on Arm.
_INSTRUCTIONS = {
    "int8": ("VNNI", {"avx512_vnni", "avx_vnni", "asimddp"}),
    "bfloat16": ("bfloat16", {"avx512_bf16", "amx_bf16", "bf16"}),
}


def why_slow(precision: str) -> str | None:
    """Return a warning if this precision is likely to be slower than float32 on this CPU."""
    name, flags = _INSTRUCTIONS.get(precision, ("", set()))
    if not (flags and cpu_flags()) or flags & cpu_flags():
        return None
    return (
        f"This machine's CPU has no {name} instructions, so {precision} is likely to be slower "
        "here than float32. Use float32."
    )


@cache
def cpu_flags() -> frozenset[str]:
    """Return the words of /proc/cpuinfo, or none if there is no such file."""
    try:
        return frozenset(Path("/proc/cpuinfo").read_text().split())
    except OSError:
        return frozenset()
