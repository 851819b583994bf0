"""The time and memory of `xvecflow audit` and `xvecflow cluster` on made-up x-vectors.

Speakers are spread evenly in all directions, which is the worst case for a search in cells. The
system gives only the size of the x-vectors and its back end, so use a plain cosine one.
"""

import argparse
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile
from measure import print_beside_target
from sklearn.metrics import adjusted_rand_score

from xvecflow.formats.tsv import read_tsv, write_tsv
from xvecflow.recognition.stored import read_system

# The shares of an x-vector's variance, which give the mean cosines of CAM++ on read speech.
COMMON, SPEAKER, SESSION, NOISE = 0.12, 0.6, 0.1, 0.18
SESSIONS, WRONG_SHARE, PLANTED, COPY_COSINE, BLOCK = 5, 0.01, 100, 0.97, 20_000
MOST_GB = 4


def write_corpus(
    folder: Path, count: int, speakers: int, dim: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the true speaker of each row, and its label. The last rows are copies of the first."""
    random = np.random.default_rng(0)
    weights = random.lognormal(0, 0.8, speakers)
    truth = random.choice(speakers, count, p=weights / weights.sum())
    sessions = random.integers(SESSIONS, size=count)
    truth[-PLANTED:], sessions[-PLANTED:] = truth[:PLANTED], sessions[:PLANTED]
    labels = np.where((truth < PLANTED) & (sessions < 2), speakers + truth, truth)
    wrong = PLANTED + random.choice(count - 2 * PLANTED, round(WRONG_SHARE * count), replace=False)
    labels[wrong] = (truth[wrong] + random.integers(1, speakers, len(wrong))) % speakers

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal((*shape, dim), np.float32)

    voices = COMMON**0.5 * normal() + SPEAKER**0.5 * normal(speakers, 1)
    voices = voices + SESSION**0.5 * normal(speakers, SESSIONS)
    vectors = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (count, dim))
    for start in range(0, count, BLOCK):
        centres = voices[truth[start : start + BLOCK], sessions[start : start + BLOCK]]
        vectors[start : start + BLOCK] = centres + NOISE**0.5 * normal(len(centres))
    vectors[-PLANTED:] = vectors[:PLANTED] + (COPY_COSINE**-2 - 1) ** 0.5 * normal(PLANTED)
    vectors.flush()
    (folder / "x.ids").write_text("".join(f"utt{row:08}\n" for row in range(count)))
    # Only the copies have audio, which is all the same.
    (audio := folder.absolute() / "audio").mkdir(exist_ok=True)
    soundfile.write(audio / "copy.wav", random.uniform(-0.5, 0.5, 8000), 8000)
    names = (f"{row:08}" if PLANTED <= row < count - PLANTED else "copy" for row in range(count))
    rows = (
        (f"utt{row:08}", labels[row], f"video{sessions[row]}", f"{audio}/{name}.wav")
        for row, name in enumerate(names)
    )
    write_tsv(folder / "x.tsv", ("utterance", "speaker", "session", "path"), rows)
    return truth, labels


def run(command: str, system: Path, folder: Path) -> list[dict[str, str]]:
    files = [folder / "x.tsv", "--xvectors", folder / "x.npy", "-o", folder / f"{command}.tsv"]
    # A child's peak starts at its parent's size, so a small process stands in between.
    report = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e9)"
    )
    xvecflow = Path(sys.executable).with_name("xvecflow")
    said = subprocess.check_output(
        [sys.executable, "-c", report, xvecflow, command, system, *files],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    seconds, size = map(float, said.split())
    print(f"{command}: {seconds:.0f} s of one core")
    print_beside_target("  peak memory, in GB", size, MOST_GB)
    return list(read_tsv(folder / f"{command}.tsv"))


def main(folder: Path, system: Path, count: int, speakers: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    truth, labels = write_corpus(folder, count, speakers, read_system(system).backend.dim)
    is_wrong, right = truth != labels % speakers, Counter()
    found = run("audit", system, folder)
    for each in found:
        kind, row = each["finding"], int(each["utterance"][3:] or 0)
        if kind == "same_person":
            right[kind] += abs(int(each["speaker"]) - int(each["other_speaker"])) == speakers
        else:
            right[kind] += row >= count - PLANTED if kind == "duplicate" else int(is_wrong[row])
    listed = Counter(each["finding"] for each in found)
    names = set(labels[~is_wrong].tolist())
    split = sum({name, name + speakers} <= names for name in range(PLANTED))
    planted = {"mislabelled": is_wrong.sum(), "same_person": split, "duplicate": PLANTED}
    for kind, number in planted.items():
        print(f"  {kind}: {right[kind]} of {number} found, and {listed[kind] - right[kind]} others")
    rows = sorted((each["utterance"], each["speaker"]) for each in run("cluster", system, folder))
    clusters = np.unique([speaker for _, speaker in rows], return_inverse=True)[1]
    index = adjusted_rand_score(truth, clusters)
    print(f"  ARI {index:.4f}; {clusters.max() + 1} clusters for {len(set(truth))} speakers")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the working directory; needs 1.2 GB")
    parser.add_argument("--system", type=Path, required=True)
    parser.add_argument("--recordings", type=int, default=1_000_000)
    parser.add_argument("--speakers", type=int, default=10_000)
    asked = parser.parse_args()
    main(asked.folder, asked.system, asked.recordings, asked.speakers)
