"""What `xvecflow init` finds in a folder, without opening any audio, and the config for it."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from xvecflow.config.datasets import Part
from xvecflow.corpus.datasets.folder import count_audio
from xvecflow.corpus.datasets.listing import list_dataset
from xvecflow.corpus.datasets.paths import absolute
from xvecflow.corpus.datasets.split import split_speakers
from xvecflow.corpus.trials.ids import IdResolver
from xvecflow.corpus.trials.lists import read_trials
from xvecflow.corpus.utterances import Utterance
from xvecflow.errors import InputError

_PARTS = {
    "train": ("train", "training"),
    "dev": ("dev", "development", "val", "valid", "validation"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SOUNDS = {"noise": ("noise", "noises"), "music": ("music",), "rirs": ("rirs", "rir")}
_LIST_NAMES = ("trials/{}", "{}_trials", "{}-trials", "trials_{}", "trials-{}", "{}/trials", "{}")
_LIST_SUFFIXES = ("", ".txt", ".lst", ".tsv", ".csv")

_START = """\
# Check this with:  xvecflow run -n --configfile FILE
# Run it with:      xvecflow run --cores all --configfile FILE
# Results go to results/ in the working directory. A changed setting reruns only what depends on it.

# The defaults to start from: small (for CPUs), full (for GPUs), kaldi, or demo (a quick try).
# auto is full with a GPU, and small without.
preset: auto
"""
_SPLIT = "# One dataset is split by speaker into train, dev and test, and trial lists are made.\n"
_TRIALS = """
# Pairs to score. dev also chooses the layer and back end, and calibrates the system.
# Where there is no 'list', one is made.
"""
_SOUNDS_HEADING = "\n# Recordings that are mixed into copies of the training audio.\n"
_NO_SOUNDS = "# augment: {noise: musan/noise, music: musan/music, rirs: RIRS_NOISES}\n"
_END = """
# To change the preset's choices, remove a '#'. `xvecflow network NAME` shows a network.
# network: etdnn
# train: {epochs: 10}
# features: {sample_rate: 8000}    # for telephone speech

# Several models, compared in one table.
# models: {first: {network: small}, second: {network: resnet6}}
"""


@dataclass(frozen=True)
class FoundDataset:
    path: Path
    utterances: Sequence[Utterance]
    part: Part | None = None

    @property
    def speakers(self) -> set[str]:
        return {each.speaker for each in self.utterances if each.speaker}

    @property
    def summary(self) -> str:
        return f"{len(self.utterances):,} utterances of {len(self.speakers):,} labelled speakers"


@dataclass
class FolderContents:
    datasets: dict[str, FoundDataset]
    trials: dict[str, Path | None] = field(default_factory=dict)
    """None for a list that is to be made."""
    sounds: dict[str, Path] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def has_commands(self) -> bool:
        return any(u.audio.is_command for each in self.datasets.values() for u in each.utterances)


def find_layout(folder: Path, allow_commands: bool) -> FolderContents:
    root = Path(absolute(str(folder)))
    parts = {} if os.path.lexists(root / "wav.scp") else _subfolders(root, _PARTS)
    layout = _of_parts(root, parts) if "train" in parts else _of_one(root)
    if layout.has_commands and not allow_commands:
        raise InputError(
            f"{folder}: lists shell commands, which a run would execute with your permissions. "
            "If you trust them, add --allow-commands."
        )
    return layout


def _subfolders(root: Path, wanted: dict[str, tuple[str, ...]]) -> dict[str, Path]:
    present = {path.name.lower(): path for path in sorted(root.glob("*/"))}
    found = {key: [present[n] for n in names if n in present] for key, names in wanted.items()}
    return {key: paths[0] for key, paths in found.items() if paths}


def _dataset(path: Path) -> FoundDataset:
    """Listing runs no command."""
    return FoundDataset(path, list_dataset(path, allow_commands=True).utterances)


def _labelled(path: Path) -> FoundDataset:
    """Go down through folders like wav/, which would otherwise be the only speaker."""
    dataset = _dataset(path)
    if len(dataset.speakers) == 1 and not os.path.lexists(path / "wav.scp"):
        below = path / dataset.utterances[0].id.partition("/")[0]
        if below.is_dir() and all(each.session for each in dataset.utterances):
            return _labelled(below)
    return dataset


def _of_one(root: Path) -> FolderContents:
    whole = _labelled(root)
    try:
        split_speakers(whole.utterances)
    except InputError as error:
        raise InputError(f"{root}: {error}") from error
    layout = FolderContents({"all": whole})
    # Such as LibriSpeech's seven parts, which would pass for seven speakers.
    words = {word for names in (*_PARTS.values(), *_SOUNDS.values()) for word in names}
    if odd := sorted(s for s in whole.speakers if re.split("[-_ ]", s.lower())[0] in words):
        layout.remarks.append(
            f"These are taken for speakers: {_first_few(odd)}. If they are not, name a folder "
            "that holds only speakers, or one that holds train, dev and test."
        )
    return layout


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + ", ..." * (len(names) > 5)


def _of_parts(root: Path, parts: dict[str, Path]) -> FolderContents:
    if len(parts) == 1:
        layout = _of_one(parts["train"])
    else:
        layout = FolderContents({name: _labelled(path) for name, path in parts.items()})
        if len(layout.datasets["train"].speakers) < 2:
            raise InputError(
                f"{parts['train']}: training needs two speakers or more. "
                "Put each speaker's files in a folder of their own."
            )
        for name in ("dev", "test"):
            if name in parts:
                _add_trials(layout, root, name, parts[name].name)
        if "dev" not in parts:
            _hold_out_dev(layout)
        if "dev" not in layout.trials:
            layout.remarks.append("With no dev trials, the system will be uncalibrated.")
    sounds = _subfolders(root, _SOUNDS)
    layout.sounds = {name: path for name, path in sounds.items() if count_audio(path, 0)}
    used = {*parts.values(), *sounds.values()}
    if rest := [p.name for p in sorted(root.glob("[!.]*/")) if p not in used and count_audio(p, 0)]:
        layout.remarks.append(f"The audio in these folders is not used: {_first_few(rest)}.")
    return layout


def _add_trials(layout: FolderContents, root: Path, name: str, written: str) -> None:
    dataset = layout.datasets[name]
    ids = IdResolver([each.id for each in dataset.utterances], name)
    for path in _possible_lists(root, written, name):
        try:
            listed = read_trials(path)
            for enroll, test, line in zip(listed.enroll, listed.test, listed.lines, strict=True):
                ids.resolve(enroll, path, line)
                ids.resolve(test, path, line)
        except InputError as error:
            layout.remarks.append(f"This is not used as the {name} trials. {error}")
        else:
            layout.trials[name] = path
            return
    labelled = sum(bool(each.speaker) for each in dataset.utterances)
    if 1 < len(dataset.speakers) < labelled:
        layout.trials[name] = None
    else:
        layout.remarks.append(
            f"{dataset.path}: has no trial list, and too few labelled files to make one. "
            "It will only get x-vectors."
        )


def _possible_lists(root: Path, written: str, name: str) -> Iterator[Path]:
    stems = [form.format(each) for form in _LIST_NAMES for each in (written, name)]
    stems += ["trials", "veri_test2", "veri_test"] * (name == "test")
    paths = (root / f"{stem}{suffix}" for stem in dict.fromkeys(stems) for suffix in _LIST_SUFFIXES)
    return filter(Path.is_file, paths)


def _hold_out_dev(layout: FolderContents) -> None:
    """Calibration needs speakers that are in neither the training nor the test."""
    whole = layout.datasets["train"]
    try:
        parts = split_speakers(whole.utterances)
    except InputError:
        return
    held: tuple[Part, ...] = ("train", "dev")
    layout.datasets |= {part: FoundDataset(whole.path, parts[part], part) for part in held}
    layout.trials = {"dev": None} | layout.trials
    unused = len({each.speaker for each in parts["test"]})
    layout.remarks.append(
        f"There is no dev folder, so {whole.path} is split by speaker to have one for calibration. "
        f"That leaves {unused} of its speakers unused."
    )


def config_text(layout: FolderContents) -> str:
    text = f"{_START}\n{_SPLIT * (len(layout.datasets) == 1)}datasets:\n"
    for name, dataset in layout.datasets.items():
        path = _quoted(dataset.path)
        value = f"{{path: {path}, part: {dataset.part}}}" if dataset.part else path
        text += f"  {name}: {value}    # {dataset.summary}\n"
    if layout.has_commands:
        text += "allow_commands: true    # the commands in wav.scp are run\n"
    if layout.trials:
        text += f"{_TRIALS}trials:\n"
    for name, listed in layout.trials.items():
        source = f"list: {_quoted(listed)}, " if listed else ""
        text += f"  {name}: {{{source}enroll: {name}, test: {name}}}\n"
    sounds = "".join(f"  {name}: {_quoted(path)}\n" for name, path in layout.sounds.items())
    return text + _SOUNDS_HEADING + (f"augment:\n{sounds}" if sounds else _NO_SOUNDS) + _END


def _quoted(path: Path) -> str:
    return yaml.safe_dump(str(path), default_style='"', allow_unicode=True, width=math.inf).strip()
