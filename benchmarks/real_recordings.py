"""`xvecflow diarize` on meetings, on conversations with sound in their pauses, and on long audio.

The corpus has meetings/ and test-conversations/, each with its reference.rttm, and noise/ and
music/. Arguments after `--` go to `xvecflow diarize`, as in: -- --segmentation SOURCE
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from measure import print_beside_target, require_new, run_workflow

from xvecflow.formats.rttm import Span, Turn, read_rttm, read_uem
from xvecflow.metrics.der import compare, jaccard_errors, total_errors, total_jaccard

RATE = 16000
PAUSE_SECONDS, TURNS_BETWEEN_PAUSES, PAUSE_DB = 4, 2, -10
Turns = dict[str, list[Turn]]


class Command:
    def __init__(self, system: str, folder: Path, options: list[str]) -> None:
        self._system, self._options, self.folder = system, options, folder
        self.cpu_seconds = self.peak_gb = self.seconds = 0.0

    def diarize(self, files: Iterable[Path]) -> Turns:
        """A recording that is refused for having no speech has no turns."""
        rttm, program = self.folder / "turns.rttm", Path(sys.executable).with_name("xvecflow")
        rttm.unlink(missing_ok=True)
        started = time.monotonic()
        command = [program, "diarize", self._system, *files, "--rttm", rttm, *self._options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, _, usage = os.wait4(process.pid, 0)
        self.seconds, self.cpu_seconds = time.monotonic() - started, usage.ru_utime + usage.ru_stime
        self.peak_gb = usage.ru_maxrss * 1024 / 1e9
        return read_rttm(rttm)


def der(label: str, reference: Turns, found: Turns, scored: dict[str, list[Span]]) -> float:
    errors = total_errors(
        compare(turns, found.get(name, []), scored.get(name)).errors
        for name, turns in reference.items()
    )
    parts = (errors.wrong, errors.missed, errors.false_alarm, errors.confusion)
    rates = [100 * part / errors.speech for part in parts]
    print(
        "{}: DER {:.1f}% (missed {:.1f}, false alarm {:.1f}, confusion {:.1f})".format(
            label, *rates
        )
    )
    return rates[0]


def meetings(command: Command, corpus: Path, target: float) -> None:
    folder = corpus / "meetings"
    reference, scored = read_rttm(folder / "reference.rttm"), read_uem(folder / "reference.uem")
    found = command.diarize(sorted(folder.glob("*.opus")))
    for label, prefixes in (("tuning", ("trn", "dev")), ("tst", ("tst",))):
        part = {name: turns for name, turns in reference.items() if name.startswith(prefixes)}
        der(f"meetings, {label}", part, found, scored)
    counts = [
        [len({turn.speaker for turn in each.get(name, [])}) for each in (found, reference)]
        for name in reference
    ]
    fewer, more = sum(a < b for a, b in counts), sum(a > b for a, b in counts)
    jer = total_jaccard(
        jaccard_errors(turns, found.get(name, []), scored[name])
        for name, turns in reference.items()
    )
    print(f"meetings: JER {100 * jer.rate:.1f}%; too few speakers in {fewer}, too many in {more}")
    print_beside_target("meetings, DER %", der("meetings, all", reference, found, scored), target)


def with_pauses(
    samples: np.ndarray, turns: list[Turn], sounds: Iterable[np.ndarray]
) -> tuple[np.ndarray, list[Turn]]:
    """Put a stretch of sound before every few turns."""
    pieces, moved, taken, added = [], [], 0, 0
    for number, (turn, sound) in enumerate(zip(turns, sounds, strict=False)):
        if number and number % TURNS_BETWEEN_PAUSES == 0:
            cut = round(turn.start * RATE)
            gain = 10 ** (PAUSE_DB / 20) * samples.std() / (sound.std() or 1)
            pieces += [samples[taken:cut], gain * sound]
            taken, added = cut, added + PAUSE_SECONDS
        moved.append(turn._replace(start=turn.start + added, end=turn.end + added))
    return np.concatenate([*pieces, samples[taken:]]), moved


def stretches_of(folder: Path) -> list[np.ndarray]:
    size = PAUSE_SECONDS * RATE
    clips = (soundfile.read(path, dtype="float32")[0] for path in sorted(folder.rglob("*.opus")))
    found = [clip[at : at + size] for clip in clips for at in range(0, len(clip) - size + 1, size)]
    return [found[n] for n in np.random.default_rng(0).permutation(len(found))]


def conversations(command: Command, corpus: Path, part: str, most: int | None) -> None:
    folder = corpus / f"{part}-conversations"
    reference = dict(sorted(read_rttm(folder / "reference.rttm").items())[:most])
    files = {name: folder / f"{name}.opus" for name in reference}
    clean = der("conversations", reference, command.diarize(files.values()), {})
    print_beside_target("conversations, DER %", clean, 9.2)
    for kind in ("noise", "music"):
        sounds, moved = cycle(stretches_of(corpus / kind)), {}
        for name, file in files.items():
            samples, _ = soundfile.read(file, dtype="float32")
            samples, moved[name] = with_pauses(samples, reference[name], sounds)
            soundfile.write(command.folder / f"{name}.flac", samples.clip(-1, 1), RATE)
        found = command.diarize(command.folder / f"{name}.flac" for name in files)
        loss = der(f"with {kind} in pauses", moved, found, {}) - clean
        print_beside_target(f"points lost to {kind}", loss, 2)


def write_long_recording(path: Path, corpus: Path, hours: float) -> list[Turn]:
    """Eight speakers take turns, each reading their own utterances over and over."""
    speakers = sorted((corpus / "dev").iterdir())[:8]
    read = {
        s.name: [soundfile.read(f, dtype="int16")[0] for f in sorted(s.rglob("*.opus"))]
        for s in speakers
    }
    turns, random = [], np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as file:
        while (start := file.frames / RATE) < 3600 * hours:
            name = str(random.choice(list(read)))
            # Cut at random, so that no two turns give the very same windows.
            file.write(read[name][random.integers(len(read[name]))][random.integers(RATE) :])
            turns.append(Turn(start, file.frames / RATE, name))
    return turns


def long_audio_in_workflow(system: Path, folder: Path, corpus: Path, hours: float) -> None:
    require_new(folder)
    (folder / "long").mkdir(parents=True)
    turns = write_long_recording(folder / "long/long.wav", corpus, hours)
    config: dict[str, object] = {
        "preset": "small",
        "datasets": {"long": {"path": "long", "diarize": True}},
        "models": {"system": {"import": str(system.absolute())}},
        "train": {"device": "cpu"},
    }
    cost = run_workflow(folder, config, 1)
    found = read_rttm(folder / "results/diarization/system/long/long.rttm")
    der(f"{hours:g} hours in the workflow, {cost.minutes:.1f} minutes", {"long": turns}, found, {})
    print_beside_target("  peak memory of the largest job, GB", cost.largest_process_gb, 2)


def long_audio(command: Command, corpus: Path, hours: list[float]) -> None:
    for length in hours:
        turns = write_long_recording(path := command.folder / "long.wav", corpus, length)
        found = command.diarize([path])
        path.unlink()
        der(f"{length:g} hours", {"long": turns}, found, {})
        count = len({turn.speaker for turn in found["long"]})
        print(f"  {count} speakers; {command.seconds:.0f} s, {command.cpu_seconds:.0f} s of CPU")
        print_beside_target("  peak memory, GB", command.peak_gb, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", help="a system, or a published model")
    parser.add_argument("folder", type=Path, help="for the audio that is made")
    parser.add_argument("options", nargs="*", help="for xvecflow diarize")
    parser.add_argument("--corpus", type=Path, required=True)
    tables = ("meetings", "conversations", "long", "workflow")
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--part", choices=("dev", "test"), default="test", help="conversations")
    parser.add_argument("--most", type=int, help="conversations to take")
    parser.add_argument("--hours", nargs="+", type=float, default=[0.1, 1, 10])
    asked = parser.parse_intermixed_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    diarizing = Command(asked.system, asked.folder, asked.options)
    if "meetings" in asked.tables:
        meetings(diarizing, asked.corpus, 23 if "--segmentation" in asked.options else 36)
    if "conversations" in asked.tables:
        conversations(diarizing, asked.corpus, asked.part, asked.most)
    if "long" in asked.tables:
        long_audio(diarizing, asked.corpus, asked.hours)
    if "workflow" in asked.tables:
        work = asked.folder / "workflow"
        long_audio_in_workflow(Path(asked.system), work, asked.corpus, max(asked.hours))
