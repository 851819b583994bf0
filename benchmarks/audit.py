"""Faults planted in real speech, and how many `xvecflow audit` finds; and `xvecflow cluster`.

The corpus has the folders dev and test, and perhaps accent. X-vectors are kept in the working
directory, so give each system its own.
"""

import argparse
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import soxr
from sklearn.metrics import adjusted_rand_score

from xvecflow.analysis.voices import audit as auditing
from xvecflow.analysis.voices.clustering import cluster_voices, tune_threshold
from xvecflow.analysis.voices.units import empty_units, read_units
from xvecflow.arrays import Float32s
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.utterances import Utterance
from xvecflow.recognition.stored import read_system

SWAPPED_SHARE, DRAWS, COPIES_OF_EACH_KIND = 0.03, 20, 10

Embedded = tuple[list[Utterance], Float32s]


def embed(folder: Path, system: Path, audio: Path) -> Embedded:
    if not (ark := folder / f"{audio.name}.ark").exists():
        xvecflow = Path(sys.executable).with_name("xvecflow")
        subprocess.run([xvecflow, "embed", system, audio, "-o", ark], check=True)
    utterances, backend = list_dataset(audio).utterances, read_system(system).backend
    units = empty_units(backend, len(utterances))
    read_units(backend, ark, [each.id for each in utterances], units)
    return utterances, units


def findings(kind: str, units: Float32s, **datasets: list[Utterance]) -> list[auditing.Finding]:
    return [each for each in auditing.audit(datasets, units, copies=False) if each.kind == kind]


def swap_labels(utterances: list[Utterance], units: Float32s) -> None:
    random, names = np.random.default_rng(0), {each.speaker for each in utterances}
    count, shares, listed, named = round(SWAPPED_SHARE * len(utterances)), [], [], []
    for _ in range(DRAWS):
        changed, truth = list(utterances), {}
        for row in random.choice(len(utterances), count, replace=False):
            truth[changed[row].id] = right = changed[row].speaker
            changed[row] = replace(changed[row], speaker=random.choice(sorted(names - {right})))
        found = findings("mislabelled", units, test=changed)
        shares.append(np.mean([each.item.utterance in truth for each in found[:count]]))
        hits = [each for each in found if each.item.utterance in truth]
        listed.append(len(hits) / count)
        named += [each.other.speaker == truth[each.item.utterance] for each in hits]
    print(f"  {count} labels swapped, {DRAWS} draws:")
    print(f"    among the first {count}: {np.mean(shares):.1%}, and at worst {min(shares):.1%}")
    print(f"    listed at all: {np.mean(listed):.1%}; with the right name: {np.mean(named):.1%}")


def second_half(utterances: list[Utterance], speaker: str) -> np.ndarray:
    """Mark half of a speaker's sessions or, if there is only one, half of their recordings."""
    own = np.array([each.speaker == speaker for each in utterances])
    sessions = sorted({each.session for each in utterances if each.speaker == speaker})
    if len(sessions) == 1:
        return own & (own.cumsum() > own.sum() // 2)
    return own & [each.session in sessions[len(sessions) // 2 :] for each in utterances]


def split_and_plant(test: Embedded, other: Embedded) -> None:
    (utterances, units), counts = test, Counter()
    speakers = sorted({each.speaker for each in utterances})
    for speaker in speakers:
        moved = second_half(utterances, speaker)
        kept = [each for each, gone in zip(utterances, moved, strict=True) if not gone]
        alias = [replace(utterances[row], speaker="alias") for row in np.flatnonzero(moved)]
        ordered = np.concatenate([units[moved], units[~moved]])
        both = np.concatenate([other[1], ordered])
        for kind, found in {
            "split in two": findings("same_person", ordered, test=alias + kept),
            "planted in both": findings("shared", both, other=other[0] + alias, test=kept),
        }.items():
            pairs = [{each.item.speaker, each.other.speaker} for each in found]
            counts[kind, "first"] += pairs[:1] == [{speaker, "alias"}]
            counts[kind, "listed"] += {speaker, "alias"} in pairs
    for kind in ("split in two", "planted in both"):
        first, listed = counts[kind, "first"], counts[kind, "listed"]
        print(f"  each of {len(speakers)} speakers {kind}: {first} first, {listed} listed")


def write_copies(folder: Path, utterances: list[Utterance]) -> None:
    rows = np.random.default_rng(0).choice(len(utterances), 3 * COPIES_OF_EACH_KIND, replace=False)
    for number, row in enumerate(rows):
        samples, rate = soundfile.read(utterances[row].audio.location)
        name, audio, subtype = [
            ("mp3.mp3", (0.5 * samples, rate), None),
            ("trimmed.wav", (samples[rate // 4 : -rate // 4], rate), None),
            ("gsm.wav", (soxr.resample(samples, rate, 8000), 8000), "GSM610"),
        ][number % 3]
        path = folder / utterances[row].speaker / f"{row}-{name}"
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, *audio, subtype)


def plant_copies(test: Embedded, copies: Embedded) -> None:
    found = auditing.audit({"copies": copies[0], "test": test[0]}, np.r_[copies[1], test[1]])
    kinds = Counter(
        Path(each.item.utterance).stem.partition("-")[2]
        if each.item.dataset == "copies"
        else "none"
        for each in found
        if each.kind == "duplicate"
    )
    print(f"  of {COPIES_OF_EACH_KIND} copies of each kind, found: {dict(kinds)}")


def cluster(embedded: dict[str, Embedded]) -> None:
    speakers = {
        name: np.unique([each.speaker for each in utterances], return_inverse=True)[1]
        for name, (utterances, _) in embedded.items()
    }
    tuned = tune_threshold(embedded["dev"][1], speakers["dev"]).threshold
    for name, (_, units) in embedded.items():
        count = int(speakers[name].max()) + 1
        print(f"clustering {name}, which has {count} speakers:")
        for how, setting in {
            "estimated": {},
            "tuned on dev": {"threshold": tuned},
            "number given": {"speakers": count},
        }.items():
            labels, threshold, _ = cluster_voices(units, **setting)
            index = adjusted_rand_score(speakers[name], labels)
            print(f"  {how}: ARI {index:.3f}, {labels.max() + 1} clusters, threshold {threshold}")


def main(folder: Path, corpus: Path, system: Path, sets: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    embedded = {name: embed(folder, system, corpus / name) for name in ("dev", *sets)}
    for name in sets:
        utterances, units = embedded[name]
        as_it_is = auditing.audit(
            {"dev": embedded["dev"][0], name: utterances}, np.r_[embedded["dev"][1], units]
        )
        counts = Counter(f.kind for f in as_it_is if f.item.dataset == name or f.kind == "shared")
        print(f"{name}, {len(utterances)} recordings:\n  with no fault planted: {dict(counts)}")
        swap_labels(utterances, units)
        split_and_plant(embedded[name], embedded["dev"])
        write_copies(folder / f"{name}-copies", utterances)
        plant_copies(embedded[name], embed(folder, system, folder / f"{name}-copies"))
    cluster(embedded)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the working directory")
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--system", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=["test"], help="by default: test")
    asked = parser.parse_args()
    main(asked.folder, asked.corpus, asked.system, asked.sets)
