"""`xvecflow doctor`: whether this installation can train on this machine."""

import os
import platform
from collections.abc import Iterator
from importlib import import_module, metadata
from typing import NamedTuple

import typer

from xvecflow.cli import terminal

# Each package, and the module of it that loads its compiled parts.
_PACKAGES = {
    "xvecflow": "xvecflow",
    "torch": "torch",
    "snakemake": "snakemake",
    "numpy": "numpy",
    "scipy": "scipy.linalg",
    "scikit-learn": "sklearn",
    "pandas": "pandas",
    "pydantic": "pydantic",
    "safetensors": "safetensors",
    "soundfile": "soundfile",
    "av": "av",
    "soxr": "soxr",
    "onnxruntime": "onnxruntime",
}


class Check(NamedTuple):
    subject: str
    finding: str
    passed: bool = True


def doctor() -> None:
    """Show versions and devices, and train a few steps on each. Exit with 1 on any problem."""
    failed = []
    for check in _checks():
        terminal.say(f"{'ok' if check.passed else 'FAILED':<8}{check.subject:<14}{check.finding}")
        if not check.passed:
            failed.append(check.subject)
    terminal.say(f"Problems with: {', '.join(failed)}." if failed else "All is well.")
    raise typer.Exit(1 if failed else 0)


def _checks() -> Iterator[Check]:
    yield Check("python", f"{platform.python_version()} on {platform.platform()}")
    packages = [_check_package(name, module) for name, module in _PACKAGES.items()]
    yield from packages
    try:
        yield from _check_devices()
    # A broken installation can raise anything, and saying so is this command's job.
    except Exception as error:  # noqa: BLE001
        yield Check("devices", f"could not be tried: {_first_line(error)}", passed=False)


def _check_package(name: str, module: str) -> Check:
    try:
        imported = import_module(module)
        return Check(name, getattr(imported, "__version__", None) or metadata.version(name))
    except Exception as error:  # noqa: BLE001
        return Check(name, f"{_first_line(error)}. Install it again.", passed=False)


def _check_devices() -> Iterator[Check]:
    import torch

    from xvecflow.config import gpu
    from xvecflow.hardware.device import why_no_gpu, why_no_kernels

    yield _check_training("cpu", f"{len(os.sched_getaffinity(0))} cores")
    driver = gpu.read_driver()
    if driver and driver.cuda:
        yield Check("driver", f"runs CUDA up to {gpu.dotted(driver.cuda)}")
    if not torch.cuda.is_available():
        if problem := why_no_gpu():
            yield Check("cuda", problem, passed=False)
        elif gpu.SLURM_GPUS in os.environ:
            finding = "Slurm gave this job a GPU, but no driver shows one."
            yield Check("cuda", finding, passed=False)
        else:
            yield Check("cuda", "no GPU is visible, so training here uses the CPU")
        return
    for number in range(torch.cuda.device_count()):
        if problem := why_no_kernels(number):
            yield Check(f"cuda:{number}", problem, passed=False)
        else:
            yield _check_training(f"cuda:{number}", torch.cuda.get_device_name(number))


def _check_training(device: str, hardware: str) -> Check:
    import torch

    from xvecflow.training.trial_steps import take_trial_steps

    try:
        return Check(device, f"{hardware}: {take_trial_steps(torch.device(device))}")
    except Exception as error:  # noqa: BLE001
        return Check(device, f"{hardware}: {_first_line(error)}", passed=False)


def _first_line(error: Exception) -> str:
    line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {line}"
