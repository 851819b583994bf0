"""The reference job's bookkeeping at a tenth of its size and at full size, on one core.

The job has 7,361 speakers, and 1.4 million utterances with four copies each, of 750 frames of 23
features. Here every utterance names one file, the feature shards are real indexes over sparse
files of zeros, and the x-vectors are random. It needs 10 GB of disk.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
from measure import print_beside_target, require_new

from xvecflow.features.store import Entry, encode_index
from xvecflow.formats.xvectors import write_xvector_shard

ROOT = Path(__file__).resolve().parents[1]
SPEAKERS, FRAMES, DIM, SHARDS = 7361, 750, 23, 64
CORRUPTIONS = ("reverb", "noise", "music", "babble")
SOURCE = {"source": "reference"}


def cost(*command: object) -> tuple[float, float]:
    """Return a command's CPU seconds and peak gigabytes. It may open at most 1,024 files."""
    process = subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024)),
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command[:3]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def job(script: str, *files: object, **flags: object) -> tuple[float, float]:
    texts = {
        name: json.dumps(each) if isinstance(each, dict) else each for name, each in flags.items()
    }
    words = [f"--{name.replace('_', '-')}={text}" for name, text in texts.items()]
    return cost(sys.executable, ROOT / "scripts" / f"{script}.py", *files, *words, "--log=job.log")


def entry(number: int, corruption: str = "") -> Entry:
    speaker = f"id{number % SPEAKERS:05d}"
    return Entry(f"{speaker}/{number // 8:011d}/{number:07d}.m4a", speaker, 7.5, 1.0, corruption)


def write_config(utterances: int, archives: int) -> None:
    soundfile.write("one.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 120_000), 16_000)
    with Path("train.csv").open("w") as table:
        table.write("id,path,speaker,start,end\n")
        rows = map(entry, range(utterances))
        table.writelines(f"{row.utterance},one.wav,{row.speaker},0,7.5\n" for row in rows)
    config = {
        "preset": "kaldi",
        "network": "etdnn",
        "datasets": {"train": "train.csv"},
        "trials": {},
        "features": {"num_mel_bins": DIM},
        "augment": {"copies": len(CORRUPTIONS)},
        "egs": {"archives": archives, "examples_per_archive": 200_000},
    }
    Path("config.json").write_text(json.dumps(config))


def write_folder(share: float) -> str:
    """Empty files. Past 50,000 a dry run stops looking, so more would cost it no more."""
    for row in map(entry, range(round(70_000 * share))):
        path = Path("folder", row.utterance)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return "folder"


def write_shards(name: str, utterances: int, corruptions: tuple[str, ...]) -> list[str]:
    description = SOURCE | {"dim": DIM, "encoding": "byte", "skipped": {}, "warnings": {}}
    paths = [f"{name}-{shard}.feats" for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        entries = [entry(n, kind) for n in range(shard, utterances, SHARDS) for kind in corruptions]
        with Path(path).open("wb") as file:
            file.seek(len(entries) * (FRAMES + 8) * DIM)
            file.write(encode_index(entries, [FRAMES] * len(entries), description))
    return paths


def write_xvectors(count: int) -> list[str]:
    random = np.random.default_rng(0)
    voices = random.standard_normal((SPEAKERS, 512), dtype=np.float32)
    paths = [f"xvectors-{shard}" for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        numbers = np.arange(shard, count, SHARDS)
        entries = [entry(number) for number in numbers.tolist()]
        vectors = voices[numbers % SPEAKERS] + random.standard_normal(
            (len(numbers), 512), np.float32
        )
        names = [each.utterance for each in entries], [each.speaker for each in entries]
        write_xvector_shard(Path(path), "reference", *names, np.ones(len(numbers)), {"x": vectors})
    return paths


def dry_run(*options: str) -> tuple[float, float]:
    snakemake = (sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile")
    return cost(*snakemake, "-n", *options, "--configfile", "config.json")


def first_steps(egs: str, shards: list[str]) -> tuple[float, float]:
    return job(
        "train_network",
        *("--shards", *shards),
        egs=egs,
        finished=f"trained-{egs}/finished",
        key="key",
        name="tiny",
        xconfig=(ROOT / "config/networks/tiny.xconfig").read_text(),
        features={"num_mel_bins": DIM},
        train={"epochs": 1e-9, "device": "cpu"},
    )


def measure(share: float) -> dict[str, tuple[float, float]]:
    utterances, archives = round(1_400_000 * share), round(800 * share)
    write_config(utterances, archives)
    costs = {"first snakemake -n": dry_run()}
    costs["the same, of a folder"] = dry_run(f"--config=datasets={{train: {write_folder(share)}}}")
    xvecflow = Path(sys.executable).with_name("xvecflow")
    started = ("sh", "-c", '"$0" plan --configfile config.json > plan.txt', xvecflow)
    costs["xvecflow plan, or the start of a run"] = cost(*started)
    costs["later snakemake -n"] = dry_run()
    source = {"path": "train.csv"}
    costs["utterance table"] = job("list_audio", source=source, table="table", left_out="left-out")
    clean = write_shards("clean", utterances, ("",))
    costs["data summary"] = job(
        "summarise_data",
        *("--tables", "table", "--left-out", "left-out", "--shards", *clean),
        **{name: f"data/{name}" for name in ("utterances", "skipped", "summary")},
        name="train",
        dataset=SOURCE,
    )
    copies = write_shards("copies", utterances, CORRUPTIONS)
    for name, count in (("all", archives), ("few", 5)):
        files = ("--clean", *clean, "--augmented", *copies)
        costs[f"egs, {name} archives"] = job(
            "make_egs", *files, output=name, data=SOURCE, egs={"archives": count}
        )
        costs[f"trainer's first step, {name} archives"] = first_steps(name, clean + copies)
    shards = ("--shards", *write_xvectors(round(1_000_000 * share)))
    costs["PLDA training"] = job(
        "train_backend", *shards, output="plda", layer="x", backend={"kind": "plda"}, data=SOURCE
    )
    Path("x.config").write_text("output-node name=output input=x\n")
    tables = {"ark": "x/xvector.ark", "scp": "x/xvector.scp", "extract_config": "x.config"}
    costs["ark and scp"] = job("write_xvectors", *shards, **tables, layer="x", dataset=SOURCE)
    return costs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new working directory")
    root = parser.parse_args().folder.absolute()
    require_new(root)
    measured = []
    for name, share in (("tenth", 0.1), ("full", 1)):
        (root / name).mkdir(parents=True)
        os.chdir(root / name)
        measured.append(measure(share))
    tenth, full = measured
    print(Path("plan.txt").read_text())
    for stage in full:
        print(
            f"{stage:<40}", *(f"{s:7.1f} s {gb:5.2f} GB" for s, gb in (tenth[stage], full[stage]))
        )
    print_beside_target("first snakemake -n, s", full["first snakemake -n"][0], 15)
    print_beside_target("egs, minutes", full["egs, all archives"][0] / 60, 10)
    print_beside_target("egs, GB", full["egs, all archives"][1], 4)
    print_beside_target("PLDA on a million x-vectors, GB", full["PLDA training"][1], 4)
