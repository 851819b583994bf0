"""The jobs that write the tables of results: metrics.tsv and diarization.tsv."""

from pathlib import Path

from xvecflow.backend.evaluation import Evaluation, read_choice, read_evaluation
from xvecflow.formats.tsv import write_tsv

METRICS_COLUMNS = (
    *("model", "layer", "backend", "trials", "eer", "min_dcf"),
    *("eer_low", "eer_high", "min_dcf_low", "min_dcf_high"),
    *("count", "targets", "unscored", "speakers", "chosen", "synthetic"),
    *("act_dcf", "cllr", "min_cllr", "calibrated_on"),
)

_SHARES = ("der", "missed", "false_alarm", "confusion")
DER_COLUMNS = (
    *("model", "dataset", *_SHARES, "collar", "overlap", "stop", "tuned_on"),
    *("recordings", "empty", "scored", "right_count", "jer", "definition"),
)


def write_metrics(
    evaluations: list[Path], systems: list[Path], output: Path, synthetic: list[str]
) -> None:
    """Write a row per evaluation. `synthetic` names the lists of synthetic voices."""
    chosen = {(each.model, each.layer, each.backend) for each in map(read_choice, systems)}
    rows = []
    for each in map(read_evaluation, evaluations):
        system = (each.model, each.layer, each.backend)
        counts = (each.count, each.targets, each.unscored, each.speakers)
        flags = ("yes" if flag else "no" for flag in (system in chosen, each.trials in synthetic))
        rows.append((*system, each.trials, *_rate_cells(each), *counts, *flags, *_cost_cells(each)))
    write_tsv(output, METRICS_COLUMNS, rows)


def _cost_cells(evaluation: Evaluation) -> list[str]:
    costs, calibration = evaluation.costs, evaluation.calibration
    figures = (costs.act_dcf, costs.cllr, costs.min_cllr) if costs else ()
    cells = [f"{figure:.4f}" for figure in figures] or [""] * 3
    return [*cells, calibration.fitted_on if calibration else ""]


def _rate_cells(evaluation: Evaluation) -> list[str]:
    rates = evaluation.rates
    if rates is None:
        return [""] * 6
    return [
        f"{100 * rates.eer:.3f}",
        f"{rates.min_dcf:.4f}",
        *([f"{100 * bound:.3f}" for bound in rates.eer_interval or ()] or ["", ""]),
        *([f"{bound:.4f}" for bound in rates.min_dcf_interval or ()] or ["", ""]),
    ]


def write_der_table(outcomes: list[Path], output: Path) -> None:
    """Write a row per model and dataset. The DER's parts are in percent of reference speech."""
    # Imported here, since write_metrics needs no scipy.
    from xvecflow.diarization.scoring import read_outcome

    rows = []
    for each in map(read_outcome, outcomes):
        errors, shares = each.errors, [""] * (len(_SHARES) + 2)
        if errors and errors.speech:
            shares = [f"{100 * part / errors.speech:.2f}" for part in (errors.wrong, *errors[1:])]
            shares += [f"{each.collar:g}", "scored" if each.score_overlap else "left out"]
        counts = (each.recordings, each.empty, each.scored, each.right_count)
        jer = each.jaccard.rate if each.jaccard else None
        last = ("" if jer is None else f"{100 * jer:.2f}", each.definition if shares[0] else "")
        rows.append((each.model, each.dataset, *shares, each.stop, each.tuned_on, *counts, *last))
    write_tsv(output, DER_COLUMNS, rows)
