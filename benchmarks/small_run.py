"""What a small run spends beside its work: config/finetune.yaml on a few minutes of audio.

The corpus has the folders train, dev, test, noise, music and rirs, with speaker/session/file in
the first three. The work is the time inside the jobs' library calls, less the imports there.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import soundfile
import yaml
from measure import cost_of_logs, print_beside_target, require_new, snakemake_command

from xvecflow.config.yaml_files import merge, read_yaml

ROOT = Path(__file__).resolve().parents[1]
SPEAKERS = {"train": 8, "dev": 4, "test": 4}
SESSIONS, FILES, SECONDS = 2, 2, 4

# Every Python of the run loads this. A library call lies between a job's log and its timing.
NOTE_IMPORTS = """
import os, sys, time
from importlib import _bootstrap

load, busy = _bootstrap._find_and_load, False

def timed(*arguments):
    global busy
    log = getattr(sys.modules.get("xvecflow.logs"), "current_log_file", str)()
    if busy or not log or log.with_suffix(".timing.json").exists():
        return load(*arguments)
    busy, started = True, time.monotonic()
    try:
        return load(*arguments)
    finally:
        busy = False
        with open(os.environ["IMPORT_SECONDS"], "a") as file:
            print(time.monotonic() - started, arguments[0], log, file=file)

_bootstrap._find_and_load = timed
"""


def cut_corpus(corpus: Path, folder: Path) -> float:
    """Copy the starts of a few files of the first speakers, and return their minutes."""
    seconds = 0.0
    for name, count in SPEAKERS.items():
        speakers = [sorted(each.glob("*/")) for each in sorted((corpus / name).glob("*/"))]
        for sessions in [each for each in speakers if len(each) >= SESSIONS][:count]:
            for file in (f for each in sessions[:SESSIONS] for f in sorted(each.iterdir())[:FILES]):
                samples, rate = soundfile.read(file)
                copy = folder / file.relative_to(corpus).with_suffix(".wav")
                copy.parent.mkdir(parents=True, exist_ok=True)
                soundfile.write(copy, samples[: SECONDS * rate], rate)
                seconds += min(len(samples) / rate, SECONDS)
    return seconds / 60


def measure(folder: Path, corpus: Path, model: Path, cores: int) -> None:
    minutes = cut_corpus(corpus, folder)
    config = {
        "datasets": {name: name for name in SPEAKERS},
        "augment": {name: str(corpus / name) for name in ("noise", "music", "rirs")},
        "train": {"device": "cpu"},
        "models": {"peer": {"import": str(model)}},
    }
    config = merge(read_yaml(ROOT / "config/finetune.yaml"), config)
    (folder / "benchmark.yaml").write_text(yaml.safe_dump(config))
    (folder / "sitecustomize.py").write_text(NOTE_IMPORTS)
    (imports := folder / "imports.txt").touch()
    path = os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path, "IMPORT_SECONDS": str(imports)}

    started, used = time.monotonic(), sum(os.times()[2:4])
    subprocess.run(snakemake_command(cores), cwd=folder, env=variables, check=True)
    wall, cpu = time.monotonic() - started, sum(os.times()[2:4]) - used

    logs = list(folder.glob("results/logs/**/*.log"))
    importing = sum(float(line.split()[0]) for line in imports.read_text().splitlines())
    work = cost_of_logs(logs)[0] - importing
    print(f"{minutes:.1f} minutes of audio, {len(logs)} jobs, --cores {cores}")
    print(f"wall time {wall:.1f} s, CPU time {cpu:.1f} s, work {work:.1f} s")
    print_beside_target("wall time, as a multiple of the work", wall / work, 2.5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--model", type=Path, required=True, help="a checkpoint, or its folder")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a new working directory, to keep the results")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (asked.keep or Path(temporary)).absolute()
        require_new(folder)
        measure(folder, asked.corpus.absolute(), asked.model.absolute(), asked.cores)
