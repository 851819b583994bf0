"""The job that fuses several systems' scores on one list, and measures the result."""

from collections.abc import Sequence
from pathlib import Path

from xvecflow.backend.calibration import average_standardised
from xvecflow.backend.choice import read_choice
from xvecflow.backend.evaluation import write_evaluation
from xvecflow.backend.evaluation_stage import measure
from xvecflow.backend.tuning import first_durations, score_columns, tune
from xvecflow.config.calibration import CalibrationSettings
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.scores import write_scores


def fuse_scores(
    scores: list[Path],
    trials: Path,
    systems: list[Path],
    output: Path,
    evaluation: Path,
    members: list[str],
    candidates: list[str],
    model: str,
    layer: str,
    backend: str,
    name: str,
    tune_on: str | None = None,
    calibration: CalibrationSettings | None = None,
    tuning_trials: Path | None = None,
    tuning_scores: Sequence[Path] = (),
    durations: Sequence[Path] = (),
    tuning_durations: Sequence[Path] = (),
) -> None:
    """Fuse `members`: each is model/layer/backend, or a model whose folder is among `systems`.

    Scores and durations have a file for each of `candidates`.
    """
    chosen = {c.model: f"{c.model}/{c.layer}/{c.backend}" for c in map(read_choice, systems)}
    fused = [chosen.get(member, member) for member in members]

    def own(files: Sequence[Path]) -> list[Path]:
        return [files[candidates.index(each)] for each in fused] if files else []

    resolved, fitted = ResolvedTrials.load(trials), None
    columns = score_columns(own(scores), resolved)
    if tune_on and tuning_trials:
        fitted = tune(
            tune_on, tuning_trials, own(tuning_scores), own(tuning_durations), calibration
        )
    if fitted:
        values = fitted.llrs(columns, first_durations(own(durations)))
    else:
        values = average_standardised(columns)
    write_scores(output, resolved.enroll.name_per_trial(), resolved.test.name_per_trial(), values)
    measured = measure((model, layer, backend), name, resolved, values, values if fitted else None)
    details = {"calibration": fitted, "members": fused}
    write_evaluation(evaluation, measured.model_copy(update=details))
