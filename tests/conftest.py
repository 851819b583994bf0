"""Fixtures for what a machine may lack. In CI, only a GPU may be missing."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parents[1]
ORACLES = ROOT / ".oracles"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Start the long tests first, so that no worker is left alone with one at the end."""
    slow = ("cluster", "recipes", "workflow", "cli", "training")
    items.sort(key=lambda item: item.path.parent.name not in slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """xdist cannot send a captured file name that is not UTF-8, and its worker would die."""
    report = yield
    report.sections = [
        (title, text.encode("utf-8", "backslashreplace").decode())
        for title, text in report.sections
    ]
    return report


def unavailable(reason):
    if os.environ.get("XVECFLOW_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def kaldi():
    """Run one of Kaldi's programs and return what it printed: kaldi("copy-feats", a, b)."""
    search = os.pathsep.join([str(ROOT / ".kaldi" / "bin"), os.environ["PATH"]])
    found = shutil.which("nnet3-xvector-compute", path=search)
    if found is None:
        unavailable("needs Kaldi's programs, on PATH or in .kaldi/bin")

    def run(program, *arguments, cwd=None):
        command = [str(Path(found).with_name(program)), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="module")
def slurm():
    """Start a two-node Slurm on loopback, and return the environment that reaches it."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))):
        unavailable("needs root, and Slurm's and munge's programs")
    script = ROOT / "tests" / "cluster" / "slurm-up.sh"
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        # munge wants its socket within everyone's reach.
        Path(folder).chmod(0o755)
        try:
            subprocess.run(["bash", script, "start", folder], check=True, stdout=subprocess.DEVNULL)
            yield {
                "SLURM_CONF": f"{folder}/slurm.conf",
                "PATH": f"{folder}/bin:{os.environ['PATH']}",
            }
        finally:
            subprocess.run(["bash", script, "stop", folder], check=True)


@pytest.fixture(scope="session")
def chromium():
    """The path of the browser."""
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    return found or unavailable("needs Chromium on PATH")


@pytest.fixture(scope="session")
def speech():
    """The folder of real speech that docs/results.md describes."""
    folder = Path(os.environ.get("XVECFLOW_SPEECH", ROOT.parent / "shared" / "speech"))
    if not (folder / "trials" / "dev.txt").exists():
        unavailable("needs the real speech corpus; set XVECFLOW_SPEECH to its folder")
    return folder


@pytest.fixture(scope="session")
def oracles():
    """Make speakerlab, speechbrain, wespeaker and torchaudio importable."""
    if not (ORACLES / "fetched").exists():
        unavailable("needs other toolkits' code; run: make oracles")
    sys.path.append(str(ORACLES / "packages"))
    # Importing wespeaker imports these, for front ends and clustering that no test runs.
    unused = (
        "hdbscan",
        "peft",
        "s3prl",
        "s3prl.nn",
        "silero_vad",
        "transformers",
        "umap",
        "whisper",
    )
    stand_ins = {name: MagicMock() for name in unused if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        import_module("wespeaker")
    finally:
        for name in stand_ins:
            del sys.modules[name]
    return ORACLES / "packages"


@pytest.fixture(scope="session")
def segmentation_folder():
    """pyannote's published segmentation-3.0."""
    if not (ORACLES / "fetched").exists():
        unavailable("needs the published segmentation model; run: make oracles")
    return ORACLES / "weights" / "pyannote_segmentation_3.0"


@pytest.fixture(scope="session")
def campplus_checkpoint():
    """3D-Speaker's published CAM++ for Chinese and English."""
    if not (ORACLES / "fetched").exists():
        unavailable("needs the published CAM++; run: make oracles")
    folder = ORACLES / "weights" / "speech_campplus_sv_zh_en_16k-common_advanced"
    return folder / "campplus_cn_en_common.pt"
