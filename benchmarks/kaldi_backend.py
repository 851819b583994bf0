"""Kaldi's own LDA and PLDA, trained and run on the x-vectors that the workflow wrote."""

import os
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from xvecflow.formats.scores import read_scores


def find_kaldi() -> Path | None:
    local = Path(__file__).resolve().parents[1] / ".kaldi" / "bin"
    found = shutil.which("ivector-mean", path=f"{os.environ['PATH']}{os.pathsep}{local}")
    return Path(found).parent if found else None


def plda_scores(programs: Path, xvectors: Path, trials: Path, lda_dim: int) -> NDArray[np.float64]:
    """Train on `xvectors`/train, and score the first two columns of `trials` in `xvectors`/test."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def run(command: str) -> None:
            program, *arguments = command.split()
            subprocess.run(
                [programs / program, *arguments], cwd=folder, check=True, capture_output=True
            )

        for name in ("train", "test"):
            shutil.copy(xvectors / name / "xvector.scp", folder / f"{name}.scp")
        _write_lists(folder, trials)
        run("ivector-mean scp:train.scp mean")
        for name in ("train", "test"):
            run(f"ivector-subtract-global-mean mean scp:{name}.scp ark:centred")
            if name == "train":
                run(f"ivector-compute-lda --dim={lda_dim} ark:centred ark:utt2spk lda")
            run("transform-vec lda ark:centred ark:projected")
            run(f"ivector-normalize-length ark:projected ark:{name}.ark")
        run("ivector-compute-plda ark:spk2utt ark:train.ark plda")
        run("ivector-plda-scoring plda ark:test.ark ark:test.ark trials scores")
        return read_scores(folder / "scores")


def _write_lists(folder: Path, trials: Path) -> None:
    spoken = defaultdict(list)
    for line in (folder / "train.scp").read_text().splitlines():
        spoken[line.partition("/")[0]].append(line.split()[0])
    lists = {
        "spk2utt": [[speaker, *keys] for speaker, keys in spoken.items()],
        "utt2spk": [[key, speaker] for speaker, keys in spoken.items() for key in keys],
        "trials": [line.split()[:2] for line in trials.read_text().splitlines()],
    }
    for name, rows in lists.items():
        (folder / name).write_text("".join(" ".join(row) + "\n" for row in rows))
