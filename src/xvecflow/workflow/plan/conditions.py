"""The copies of trial lists whose test side is degraded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from xvecflow.augment.sources import clip_files
from xvecflow.config.augment import Corruption
from xvecflow.config.conditions import SHORT_VAD, Condition, Degradation, degraded_name
from xvecflow.config.schema import Config
from xvecflow.corpus.selection import Selection
from xvecflow.errors import InputError
from xvecflow.formats.atomic import write_text
from xvecflow.formats.digests import digest, file_digest
from xvecflow.workflow import paths
from xvecflow.workflow.plan.datasets import AudioInventory
from xvecflow.workflow.plan.sources import Dataset, Source, absolute
from xvecflow.workflow.plan.stores import Detection
from xvecflow.workflow.plan.trials import Trials, lists_to_degrade

# The conditions that take their sounds from a folder: the kind of clip, and the folder's setting.
_SOUNDS: dict[Condition, tuple[Corruption, str]] = {
    "noise": ("noise", "noise"),
    "rooms": ("reverb", "rirs"),
}
_DETECTION_RATE = 16000


class Conditions:
    """Making one checks that no sound of a condition is also trained on."""

    def __init__(
        self,
        config: Config,
        lists: Mapping[str, Trials],
        audio: AudioInventory,
        revisions: Mapping[str, str],
    ) -> None:
        self._config, self._revisions = config, revisions
        self.detections: dict[str, Detection] = {}
        asked = [(name, each) for name, own in config.trials.items() for each in own.conditions]
        asked += product(lists_to_degrade(config, lists), config.calibration.conditions)
        asked = list(dict.fromkeys(asked))
        self._clips: dict[Condition, str] = {}
        self.warnings: list[str] = []
        if config.conditions.changed() and not asked:
            self.warnings.append(
                "conditions: has no effect, as no trial list names one. Add, for example, "
                "'conditions: [noise, rooms]' to a list under 'trials'."
            )
        for condition in sorted({each for _, each in asked} & _SOUNDS.keys()):
            kind, setting = _SOUNDS[condition]
            if folder := getattr(config.conditions, setting):
                self._clips[condition] = audio.clips(kind, absolute(folder), "conditions")
                _require_unheard(config, audio, condition, absolute(folder))
            else:
                self.warnings.append(
                    f"The condition '{condition}' uses simulated sounds, which are a poor guide to "
                    f"real ones. Set conditions.{setting} to a folder that is not trained on."
                )
        self.lists = {each.name: each for each in self._lists(asked, lists)}

    def clip_tables(self, trials: str) -> list[str]:
        condition = self.lists[trials].condition
        key = condition and self._clips.get(condition)
        return [paths.CLIPS.format(clips=key)] if key else []

    def _lists(
        self, asked: list[tuple[str, Condition]], lists: Mapping[str, Trials]
    ) -> Iterator[Trials]:
        for original, condition in asked:
            if (name := degraded_name(original, condition)) in lists:
                own = self._config.trials.get(original)
                is_own = own and condition in own.conditions
                raise InputError(
                    f"{f'trials.{original}' if is_own else 'calibration'}.conditions: the results "
                    f"for '{condition}' are called '{name}', and so is another list. Rename that "
                    "list."
                )
            test = self._degraded(lists[original].test, condition)
            yield replace(
                lists[original], name=name, test=test, original=original, condition=condition
            )

    def _degraded(self, dataset: Dataset, condition: Condition) -> Dataset:
        """Return all of the dataset's sources, degraded. The list says which utterances count."""
        settings = self._config.conditions.only_for(condition)
        # The sounds count by their content, so that moving them reruns nothing.
        content = (
            settings.changed("noise", "rirs"),
            self._clips.get(condition),
            self._revisions["repeat_trials"],
        )
        folders = {
            key: str(absolute(folder)) for key, folder in settings if isinstance(folder, str)
        }
        degradation = Degradation(condition=condition, settings=settings.model_copy(update=folders))
        sources = [self._degraded_source(each, degradation, content) for each in dataset.sources]
        selection = Selection.union(Selection(source=each.key) for each in sources)
        return replace(dataset, selection=selection, sources=sources)

    def _degraded_source(self, clean: Source, degradation: Degradation, content: object) -> Source:
        key, cut_by = digest(clean.key, degradation.condition, content), None
        if degradation.condition == "short":
            found = Detection(clean, SHORT_VAD, _DETECTION_RATE, self._revisions["detect_speech"])
            self.detections[found.name] = found
            key, cut_by = digest(key, found.name), found.name
        return replace(
            clean, key=key, degraded_from=clean.key, degradation=degradation, cut_by=cut_by
        )


def _require_unheard(
    config: Config, audio: AudioInventory, condition: Condition, folder: Path
) -> None:
    """Refuse a sound that a model is also trained on, under any name."""
    kind, setting = _SOUNDS[condition]
    heard = {
        (used, absolute(sounds))
        for model in config.models.values()
        for used in model.augment.kinds
        if model.augment.copies and not model.imported and (used == "reverb") == (kind == "reverb")
        if (sounds := model.augment.folder(used))
    }
    for used, other in sorted(heard):
        # The verdict is kept, since RIRS_NOISES has tens of thousands of files of one size.
        contents = [audio.clips(kind, folder), audio.clips(used, other)]
        if (verdict := paths.SCAN_CACHE / f"apart-{digest(contents)}").exists():
            continue
        if same := _in_both(clip_files(kind, folder), clip_files(used, other)):
            key = setting if used == kind else used
            raise InputError(
                f"conditions.{setting}: {same} is also in augment.{key} ({other}), and a sound "
                "that was trained on makes the error rate too low. Give each its own files."
            )
        write_text(verdict, "")


def _in_both(ours: Sequence[Path], theirs: Sequence[Path]) -> Path | None:
    """Return one of `ours` with the content of one of `theirs`. Only equal sizes are compared."""
    sizes = [{file: file.stat().st_size for file in each} for each in (ours, theirs)]
    shared = set(sizes[0].values()) & set(sizes[1].values())
    own, other = (
        {file_digest(f): f for f, size in each.items() if size in shared} for each in sizes
    )
    return next((file for content, file in own.items() if content in other), None)
