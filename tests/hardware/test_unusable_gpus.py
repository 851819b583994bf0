"""GPUs that torch cannot use, and `xvecflow doctor`. The driver and the cards are mocks."""

import ctypes
import os
import pkgutil
import sys
from pathlib import Path

import pytest
import torch
from projects import ROOT

from xvecflow.cli import doctor, main
from xvecflow.config import gpu
from xvecflow.errors import InputError
from xvecflow.hardware.device import open_device
from xvecflow.recognition.torch_network import _choose_device
from xvecflow.training import trial_steps
from xvecflow.training.optimiser import Optimiser
from xvecflow.workflow import run
from xvecflow.workflow.plan import Invocation

K80, V100, T4 = ("Tesla K80", (3, 7)), ("Tesla V100", (7, 0)), ("Tesla T4", (7, 5))
A100, L40, B200 = ("A100", (8, 0)), ("L40", (8, 9)), ("B200", (10, 0))
ARCHITECTURES = {
    "12.6": "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90",
    "13.0": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120",
    None: "",
}


class FakeDriver:
    """The functions of libcuda that are called. Each returns a status, as in cuda.h."""

    def __init__(self, version, cards, error):
        def answering(function):
            def call(pointer, *arguments):
                pointer._obj.value = function(*arguments)
                return 0

            return call

        self.cuInit = lambda _: error
        self.cuDriverGetVersion = answering(lambda: version)
        self.cuDeviceGetCount = answering(lambda: len(cards))
        self.cuDeviceGet = answering(lambda ordinal: ordinal)
        self.cuDeviceGetAttribute = answering(lambda key, n: cards[n][1][{75: 0, 76: 1}[key]])
        self.cuDeviceGetName = lambda name, _, n: setattr(name, "value", cards[n][0].encode())


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv(gpu.SLURM_GPUS, raising=False)
    load = ctypes.CDLL

    def install(build, driver, *cards, error=0):
        def library(name, *arguments, **options):
            if name != "libcuda.so.1":
                return load(name, *arguments, **options)
            if driver is None:
                raise OSError(name)
            return FakeDriver(driver, cards, error)

        starts = bool(cards and build and not error and driver // 1000 >= int(build[:2]))
        monkeypatch.setattr(ctypes, "CDLL", library)
        monkeypatch.setattr(gpu, "torch_is_cpu_only", lambda: build is None)
        monkeypatch.setattr(torch.version, "cuda", build)
        for name, function in {
            "is_available": lambda: starts,
            "device_count": lambda: len(cards),
            "current_device": lambda: 0,
            "set_device": lambda _: None,
            "get_arch_list": ARCHITECTURES[build].split,
            "get_device_name": lambda n: cards[n][0],
            "get_device_capability": lambda n: cards[n][1],
        }.items():
            monkeypatch.setattr(torch.cuda, name, function)
        gpu.gpu_count.cache_clear()

    yield install
    gpu.gpu_count.cache_clear()


def opened(wanted):
    with open_device(wanted) as device:
        return device.type


@pytest.mark.parametrize("wanted", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("build", "driver", "card", "message"),
    [
        ("13.0", 12040, A100, r"A100: .* CUDA 13\.0, and .* only 12\.4\. Install the cu126"),
        ("13.0", 13000, V100, r"V100: .* compute capability 7\.0\. Install the cu126"),
        ("13.0", 11080, T4, "Update the driver to 525 or later, and install the cu126"),
        ("13.0", 12080, B200, "Update the driver to 580 or later, and install the cu130"),
        ("12.6", 13010, B200, r"compute capability 10\.0\. Install the cu130"),
        ("12.6", 12020, K80, "No supported build"),
    ],
)
def test_a_job_stops_and_names_the_build(machine, wanted, build, driver, card, message):
    machine(build, driver, card)
    with pytest.raises(InputError, match=message):
        opened(wanted)
    assert opened("cpu") == "cpu"


@pytest.mark.parametrize(
    ("build", "driver", "card"),
    [("12.6", 12000, V100), ("13.0", 13000, L40), ("13.0", 13000, ("A later card", (13, 0)))],
)
def test_a_card_with_kernels_is_used(machine, build, driver, card):
    machine(build, driver, card)
    assert opened("auto") == "cuda"


def test_a_build_without_cuda_uses_the_cpu_unless_slurm_holds_a_card_for_it(machine, monkeypatch):
    machine(None, 13000, A100)
    assert opened("auto") == "cpu"
    monkeypatch.setenv(gpu.SLURM_GPUS, "1")
    with pytest.raises(InputError, match=r"built without CUDA\. Install the cu130"):
        opened("auto")
    machine("13.0", 13000, A100, error=803)
    with pytest.raises(InputError, match=r"driver does not start \(CUDA error 803\)"):
        opened("auto")


def test_recognition_takes_the_cpu_unless_the_card_was_asked_for(machine, caplog):
    machine("13.0", 13000, V100)
    assert _choose_device("auto").type == "cpu"
    assert "cu126" in caplog.text
    for driver in (13000, 12040):
        machine("13.0", driver, V100)
        with pytest.raises(InputError, match="cu126"):
            _choose_device("cuda")


@pytest.fixture
def start(monkeypatch):
    """Start a local run in which every training is due, asking the mocked torch of this process."""

    def call_here(function, _, **arguments):
        pkgutil.resolve_name(function)(**arguments)

    def started(device="auto", in_conda=False):
        Path("a.wav").touch()
        rows = "".join(f"u{n},a.wav,s{n % 4},0,9\n" for n in range(40))
        Path("train.csv").write_text(f"id,path,speaker,start,end\n{rows}")
        config = {"datasets": {"train": "train.csv"}, "trials": {}, "check_disk": False}
        this = run.Run(config | {"train": {"device": device}}, [], ROOT, Invocation())
        this.prepare_jobs(in_conda)
        this.start(locally=True, due=[each.finished for each in this.plan.trainings.values()])
        return Path("results/pinned.yaml").read_text()

    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(run, "call_in_subprocess", call_here)
    monkeypatch.setattr(run.RunWarnings, "listen", lambda _: None)
    return started


@pytest.mark.parametrize(("driver", "card"), [(12040, A100), (13000, V100)])
def test_a_run_stops_before_it_pins_the_preset_for_a_gpu(machine, start, driver, card):
    machine("13.0", driver, card)
    with pytest.raises(SystemExit, match=r"cu126.*set train\.device to 'cpu'"):
        start()
    assert not Path("results/pinned.yaml").exists()
    assert "preset: small" in start("cpu")
    with pytest.raises(SystemExit, match="cu126"):
        start()


def test_an_old_card_that_training_does_not_take_stops_nothing(machine, start):
    machine("13.0", 13000, A100, V100)
    assert "preset: full" in start()


def test_conda_is_told_of_a_driver_and_its_own_torch_decides(machine, start):
    machine("13.0", 12040, A100)
    os.environ.pop("CONDA_OVERRIDE_CUDA", None)
    assert "preset: full" in start(in_conda=True)
    told = os.environ["CONDA_OVERRIDE_CUDA"]
    assert f"CONDA_OVERRIDE_CUDA={told}." in (ROOT / "envs/gpu.yaml").read_text()


def test_the_users_own_cuda_version_for_conda_is_kept(machine, start):
    machine("13.0", None)
    os.environ["CONDA_OVERRIDE_CUDA"] = "13.0"
    start(in_conda=True)
    assert os.environ["CONDA_OVERRIDE_CUDA"] == "13.0"


@pytest.fixture
def examine(monkeypatch, capsys):
    def examined():
        monkeypatch.setattr(sys, "argv", ["xvecflow", "doctor"])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        with pytest.raises(SystemExit) as ended:
            main()
        *lines, verdict = capsys.readouterr().out.splitlines()
        return ended.value.code, verdict, {line.split()[1]: line for line in lines}

    return examined


def test_the_doctor_trains_on_a_machine_without_a_gpu(machine, examine):
    machine("13.0", None)
    status, verdict, lines = examine()
    assert (status, verdict) == (0, "All is well.")
    assert torch.__version__ in lines["torch"]
    assert "trained 20 steps in float32" in lines["cpu"]


def test_the_doctor_notices_that_nothing_is_learned(machine, examine, monkeypatch):
    machine(None, None)
    monkeypatch.setattr(Optimiser, "step", lambda *_: None)
    status, verdict, lines = examine()
    assert (status, verdict) == (1, "Problems with: cpu.")
    assert "did not learn" in lines["cpu"]


def test_the_doctor_reports_each_card_and_package(machine, examine, monkeypatch):
    def steps(device):
        if device.index == 2:
            raise RuntimeError("CUDA error: out of memory\nMore advice")
        return "trained"

    monkeypatch.setattr(trial_steps, "take_trial_steps", steps)
    monkeypatch.setitem(doctor._PACKAGES, "absent", "no_such_module")
    machine("13.0", 13000, A100, V100, T4)
    status, verdict, lines = examine()
    assert (status, verdict) == (1, "Problems with: absent, cuda:1, cuda:2.")
    assert lines["cuda:0"].endswith("A100: trained")
    assert "cu126" in lines["cuda:1"]
    assert lines["cuda:2"].endswith("out of memory")
    machine("13.0", 12040, A100)
    _, verdict, lines = examine()
    assert verdict == "Problems with: absent, cuda."
    assert "up to 12.4" in lines["driver"]
