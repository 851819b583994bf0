"""The list on which each trial list's calibration and fusions are fitted."""

from collections.abc import Mapping, Sequence

from xvecflow.config.schema import Config
from xvecflow.errors import InputError, did_you_mean
from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.paths import SystemPaths
from xvecflow.workflow.plan.trial_lists import Trials

DEV_LIST = "dev"


class Tuning:
    def __init__(self, config: Config, lists: Mapping[str, Trials]) -> None:
        self._settings = config.calibration
        chosen = {name: _tune_on(name, config, lists) for name in lists}
        self.tune_on = {name: other for name, other in chosen.items() if other}
        """Leaves out the lists that stay uncalibrated."""
        self.uncalibrated = [name for name in lists if name not in self.tune_on]

    def inputs(self, trials: str, systems: Sequence[SystemPaths]) -> list[str]:
        """Return what a fit for this list reads, besides the list's own scores."""
        return [path for each in self._files(trials, systems).values() for path in each]

    def flags(self, trials: str, systems: Sequence[SystemPaths]) -> list[str]:
        if trials not in self.tune_on:
            return []
        files = self._files(trials, systems)
        return flags(tune_on=self.tune_on[trials], calibration=self._settings, **files)

    def _files(self, trials: str, systems: Sequence[SystemPaths]) -> dict[str, list[str]]:
        if trials not in self.tune_on:
            return {}
        other = self.tune_on[trials]
        files = {
            "tuning_trials": [paths.RESOLVED_TRIALS.format(trials=other)],
            "tuning_scores": [each.path(paths.SCORES, other) for each in systems],
        }
        if self._settings.duration:
            files["durations"] = [each.path(paths.DURATIONS, trials) for each in systems]
            files["tuning_durations"] = [each.path(paths.DURATIONS, other) for each in systems]
        return files


def _tune_on(name: str, config: Config, lists: Mapping[str, Trials]) -> str | None:
    asked = config.trials[name].tune_on if name in config.trials else None
    if asked is None:
        return DEV_LIST if DEV_LIST in lists and lists[DEV_LIST].has_both_kinds else None
    if asked is False:
        return None
    if asked not in lists:
        hint = did_you_mean(asked, lists) or f" Name one of: {', '.join(lists)}."
        raise InputError(f"trials.{name}.tune_on: there is no trial list '{asked}'.{hint}")
    if not lists[asked].has_both_kinds:
        raise InputError(
            f"trials.{name}.tune_on: the list '{asked}' does not label both same-speaker and "
            "different-speaker trials. Name one that does, or false for no calibration."
        )
    return asked
