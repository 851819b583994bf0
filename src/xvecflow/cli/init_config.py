"""What `xvecflow init` finds in a folder, without decoding any audio, and the config for it."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from xvecflow.config.datasets import Parts, check_speaker_place
from xvecflow.corpus.datasets.folder import count_audio
from xvecflow.corpus.datasets.listing import is_folder_of_audio, list_dataset
from xvecflow.corpus.datasets.paths import absolute
from xvecflow.corpus.datasets.speaker_paths import guess_speaker_place, with_speakers_from
from xvecflow.corpus.datasets.split import keep_parts, split_speakers
from xvecflow.corpus.trials.ids import DatasetIds
from xvecflow.corpus.trials.lists import read_trials
from xvecflow.corpus.trials.resolved import resolve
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

_TABLE_SUFFIXES = (".tsv", ".csv", ".json", ".jsonl")

_SpeakerPlace = int | str | None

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
    part: Parts | None = None
    speaker_from: _SpeakerPlace = None
    doubt: str = ""
    """A proposal of `--speaker-from`, if the first folders seem not to be the speakers."""

    @property
    def speakers(self) -> set[str]:
        return {each.speaker for each in self.utterances if each.speaker}

    @property
    def first_speakers(self) -> str:
        return _first_few(sorted(self.speakers))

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


def find_layout(
    folder: Path, allow_commands: bool, speaker_from: str | None = None
) -> FolderContents:
    try:
        place = check_speaker_place(speaker_from)
    except ValueError as error:
        raise InputError(f"--speaker-from: {error}.") from None
    assert isinstance(place, _SpeakerPlace)
    root = Path(absolute(str(folder)))
    parts = {} if os.path.lexists(root / "wav.scp") else _subfolders(root, _PARTS)
    if "train" not in parts and not place and "train" in (tables := _tables_of_parts(root)):
        parts = tables
    layout = _of_parts(root, parts, place) if "train" in parts else _of_one(root, place)
    doubts = [f"{each.path}:{each.doubt}" for each in layout.datasets.values() if each.doubt]
    layout.remarks[:0] = doubts[:1]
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


def _tables_of_parts(root: Path) -> dict[str, Path]:
    """Find tables like Common Voice's train.tsv, unless the subfolders can be the speakers."""
    found = {
        part: path
        for part, names in _PARTS.items()
        for path in (root / f"{name}{suffix}" for name in names for suffix in _TABLE_SUFFIXES)
        if os.path.isfile(path)  # noqa: PTH113 (never raises)
    }
    if "train" in found:
        with suppress(InputError):
            _of_one(root, None)
            return {}
    return found


def _dataset(path: Path) -> FoundDataset:
    """It is safe to allow commands here, since listing never runs them."""
    return FoundDataset(path, list_dataset(path, allow_commands=True).utterances)


def _labelled(path: Path, place: _SpeakerPlace, depth: int = 0) -> FoundDataset:
    """Go down through folders like wav/, which would otherwise be the only speaker."""
    dataset, in_folder = _dataset(path), is_folder_of_audio(path)
    if place:
        utterances = with_speakers_from(place, dataset.utterances, path, in_folder)
        return FoundDataset(path, utterances, speaker_from=place)
    if not in_folder:
        return dataset
    if len(dataset.speakers) == 1:
        below = path / dataset.utterances[0].id.partition("/")[0]
        if below.is_dir() and all(each.session for each in dataset.utterances):
            return _labelled(below, None, depth + 1)
    return replace(dataset, doubt=_doubt(dataset, depth))


def _doubt(dataset: FoundDataset, depth: int) -> str:
    """`depth` counts the folders between the one that the user named and the dataset."""
    place = guess_speaker_place([each.id for each in dataset.utterances])
    if place is None:
        return ""
    others = {u.speaker for u in with_speakers_from(place, dataset.utterances, dataset.path, True)}
    option = shlex.quote(str(place + depth if isinstance(place, int) else place))
    return f" If the speakers are {_first_few(sorted(others))}, add --speaker-from {option}."


def _of_one(root: Path, place: _SpeakerPlace) -> FolderContents:
    whole = _labelled(root, place)
    try:
        split_speakers(whole.utterances)
    except InputError as error:
        raise InputError(f"{root}: {error}{whole.doubt}") from error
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


def _of_parts(root: Path, parts: dict[str, Path], place: _SpeakerPlace) -> FolderContents:
    if len(parts) == 1:
        layout = _of_one(parts["train"], place)
    else:
        layout = FolderContents({name: _labelled(path, place) for name, path in parts.items()})
        if len(layout.datasets["train"].speakers) < 2:
            raise InputError(
                f"{parts['train']}: training needs two speakers or more. "
                "Put each speaker's files in a folder of their own."
                + layout.datasets["train"].doubt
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
    # The audio of tables may be in any of the folders.
    others = sorted(root.glob("[!.]*/")) if parts["train"].is_dir() else []
    if rest := [p.name for p in others if p not in used and count_audio(p, 0)]:
        layout.remarks.append(f"The audio in these folders is not used: {_first_few(rest)}.")
    return layout


def _add_trials(layout: FolderContents, root: Path, name: str, written: str) -> None:
    dataset = layout.datasets[name]
    ids = DatasetIds(name, {each.id: each.speaker for each in dataset.utterances})
    for path in _possible_lists(root, written, name):
        if path == dataset.path:
            continue
        try:
            resolve(read_trials(path), ids, ids)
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
        dev = keep_parts(whole.utterances, ["dev"])
    except InputError:
        return
    # There are test speakers already, so those of the split are trained on.
    rest = keep_parts(whole.utterances, ["train", "test"])
    layout.datasets["train"] = replace(whole, utterances=rest, part=("train", "test"))
    layout.datasets["dev"] = replace(whole, utterances=dev, part="dev")
    layout.trials = {"dev": None} | layout.trials
    layout.remarks.append(
        f"There is no dev folder, so {len(layout.datasets['dev'].speakers)} speakers of "
        f"{whole.path} are held out for calibration. All its other speakers are trained on."
    )


def config_text(layout: FolderContents) -> str:
    text = f"{_START}\n{_SPLIT * (len(layout.datasets) == 1)}datasets:\n"
    for name, dataset in layout.datasets.items():
        text += f"  {name}: {_dataset_text(dataset)}    # {dataset.summary}\n"
    if layout.has_commands:
        text += "allow_commands: true    # the commands in wav.scp are run\n"
    if layout.trials:
        text += f"{_TRIALS}trials:\n"
    for name, listed in layout.trials.items():
        source = f"list: {_quoted(listed)}, " if listed else ""
        text += f"  {name}: {{{source}enroll: {name}, test: {name}}}\n"
    sounds = "".join(f"  {name}: {_quoted(path)}\n" for name, path in layout.sounds.items())
    return text + _SOUNDS_HEADING + (f"augment:\n{sounds}" if sounds else _NO_SOUNDS) + _END


def _dataset_text(dataset: FoundDataset) -> str:
    path, more = _quoted(dataset.path), ""
    if place := dataset.speaker_from:
        more += f", speaker_from: {place if isinstance(place, int) else _quoted(place)}"
    if part := dataset.part:
        more += f", part: {part}" if isinstance(part, str) else f", part: [{', '.join(part)}]"
    return f"{{path: {path}{more}}}" if more else path


def _quoted(text: Path | str) -> str:
    return yaml.safe_dump(str(text), default_style='"', allow_unicode=True, width=math.inf).strip()
