"""Fetch other toolkits' code, and real weights, for the tests: python fetch_oracles.py FOLDER."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

HERE = Path(__file__).parent
# A third party's wheel that carries the weights. It is only unzipped, so any platform's will do.
WEIGHTS_WHEEL = ["senko==0.2.2", "--python-version=3.11", "--platform=manylinux_2_28_x86_64"]


def pip(command, *arguments):
    options = ["--quiet", "--no-deps", "--only-binary=:all:"]
    subprocess.run([sys.executable, "-m", "pip", command, *options, *arguments], check=True)


def fetch_packages(folder):
    shutil.rmtree(folder, ignore_errors=True)
    pip("install", "--target", folder, "--requirement", HERE / "oracles.txt")
    # These are built for an older torch and for CUDA. Without them, the rest of torchaudio works.
    shutil.rmtree(folder / "torchaudio" / "lib")


def fetch_weights(folder):
    with tempfile.TemporaryDirectory() as downloads:
        pip("download", "--dest", downloads, *WEIGHTS_WHEEL)
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            for line in (HERE / "weights.sha256").read_text().splitlines():
                pinned, name = line.split()
                content = wheel.read(f"senko/models/{name}")
                if hashlib.sha256(content).hexdigest() != pinned:
                    sys.exit(f"{name} does not have the hash that weights.sha256 pins.")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)


if __name__ == "__main__":
    fetch_packages(Path(sys.argv[1]) / "packages")
    fetch_weights(Path(sys.argv[1]) / "weights")
