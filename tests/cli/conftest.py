"""One run of the whole recipe, by the installed wheel, and the command run in this process."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml
from projects import QUICK, ROOT, all_pairs, voices, voxceleb_list

from xvecflow.cli import main

# Unlike the defaults in every stage of the front end. The audio is at 16 kHz, and is resampled.
FEATURES = {
    "kind": "mfcc",
    "sample_rate": 12000,
    "num_mel_bins": 26,
    "num_ceps": 20,
    "frame_shift": 8,
    "snip_edges": True,
    "window_type": "hamming",
    "cmn_window": 100,
    "vad": {"energy_threshold": 8, "frames_context": 3},
}


@dataclass
class Installed:
    folder: Path
    """The user's."""
    site: Path
    output: str


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout + done.stderr


def install_wheel(folder):
    """Into a venv that borrows our dependencies, but not the .pth that leads to the checkout."""
    pip, offline = (sys.executable, "-m", "pip"), ("--no-deps", "--no-index", "--no-cache-dir")
    succeed(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    succeed(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    (wheel,), (site,) = folder.glob("*.whl"), folder.glob("venv/lib/*/site-packages")
    succeed(*pip, "--python", folder / "venv/bin/python", "install", *offline, wheel)
    (site / "dependencies.pth").write_text(
        "\n".join(p for p in sys.path if p.endswith("-packages"))
    )
    return folder / "venv/bin/xvecflow", site


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    command, site = install_wheel(tmp_path_factory.mktemp("wheel"))
    folder = tmp_path_factory.mktemp("user")
    voices(folder / "speech/train", 12)  # enough for a cohort
    ids = voices(folder / "speech/dev", 4, first=100)
    (folder / "speech/dev.txt").write_text(voxceleb_list(all_pairs(ids)))
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    succeed(command, "init", "speech", cwd=folder, env=environment)
    more = {
        "features": FEATURES,
        "augment": {"copies": 0},
        "backends": {"plda": {"lda_dim": 6, "cohort": True}},
        "calibration": {"duration": True},
    }
    (folder / "quick.yaml").write_text(yaml.safe_dump(QUICK | more))
    run = (command, "run", "--cores", "1", "--configfile", "my.yaml", "quick.yaml")
    return Installed(folder, site, succeed(*run, cwd=folder, env=environment))


@dataclass
class Said:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def xvecflow(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["xvecflow", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        said = Said(ended.value.code, *capsys.readouterr())
        assert said.status == status, said.err
        return said

    return run
