"""`xvecflow evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.cli.terminal import print_json, print_table, say
from xvecflow.errors import InputError
from xvecflow.formats.quantities import counted, percentage, rounded_up
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.analysis.score_file import FileMetrics


def evaluate(
    scores: Annotated[
        Path,
        typer.Argument(
            metavar="SCORES",
            help="A score file of Kaldi, WeSpeaker, SpeechBrain, 3D-Speaker, VoxSRC or xvecflow.",
        ),
    ],
    key: Annotated[
        Path | None,
        typer.Argument(metavar="[KEY]", help="The labelled trial list, unless SCORES has labels."),
    ] = None,
    llr: Annotated[
        bool, typer.Option("--llr", help="The scores are LLRs: give actDCF and Cllr too.")
    ] = False,
    p_target: Annotated[
        list[float] | None,
        typer.Option(metavar="P", help="Give minDCF at this target prior too. It can be repeated."),
    ] = None,
    utt2spk: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Each id's speaker, for the intervals."),
    ] = None,
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Count a trial with no score as rejected.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Give the EER, minDCF and thresholds of any toolkit's score file."""
    from xvecflow.analysis.score_file import measure_scores, read_labelled_scores

    for prior in p_target or ():
        if not 0 < prior < 1:
            raise InputError(f"--p-target should lie between 0 and 1, like 0.05, not {prior:g}.")
    with showing_progress("Evaluating"):
        given = read_labelled_scores(scores, key, allow_missing)
        found = measure_scores(given, llr, p_target or (), utt2spk)
    if as_json:
        print_json(_fields(found))
    else:
        _print_metrics(found)
        _print_thresholds(found)


def _fields(found: "FileMetrics") -> dict[str, object]:
    """The names and units are those of metrics.tsv."""
    from xvecflow.backend.evaluation import Costs

    eer = [100 * each for each in found.intervals.eer] if found.intervals else [None, None]
    cost = found.intervals.min_dcf if found.intervals else (None, None)
    return {
        "eer": 100 * found.eer,
        "min_dcf": found.min_dcf,
        **dict(zip(("eer_low", "eer_high"), eer, strict=True)),
        **dict(zip(("min_dcf_low", "min_dcf_high"), cost, strict=True)),
        **{name: getattr(found, name) for name in ("count", "targets", "unscored", "speakers")},
        **(found.costs.model_dump() if found.costs else dict.fromkeys(Costs.model_fields)),
        "min_dcf_at": {f"{prior:g}": each for prior, each in found.other_min_dcfs.items()},
        "thresholds": [
            {
                "false_accept": 100 * rate,
                "threshold": point.threshold,
                "miss": 100 * errors.miss_rate,
                "rough": point.is_rough,
            }
            for rate, point, errors in found.points
        ],
    }


def _print_metrics(found: "FileMetrics") -> None:
    from xvecflow.metrics.bootstrap import FEWEST_SPEAKERS
    from xvecflow.metrics.detection import P_TARGET

    parts = [counted(found.count, "trial"), counted(found.targets, "target")]
    parts += [counted(found.speakers, "enrolled speaker")] if found.speakers else []
    parts += [f"{found.unscored:,} unscored and so rejected"] if found.unscored else []
    say(", ".join(parts) + ":")
    rows = [["EER %", f"{100 * found.eer:.3f}"], [f"minDCF at {P_TARGET}", f"{found.min_dcf:.4f}"]]
    if found.intervals:
        rows[0].append("{:.3f} to {:.3f}".format(*(100 * each for each in found.intervals.eer)))
        rows[1].append("{:.4f} to {:.4f}".format(*found.intervals.min_dcf))
    others = {f"minDCF at {prior:g}": each for prior, each in found.other_min_dcfs.items()}
    if costs := found.costs:
        others[f"actDCF at {P_TARGET}"] = costs.act_dcf
        others |= {"Cllr": costs.cllr, "minimum Cllr": costs.min_cllr}
    header = ["metric", "value", "95% interval"][: len(rows[0])]
    rows += [[name, f"{each:.4f}", ""][: len(header)] for name, each in others.items()]
    print_table(header, rows, "<><"[: len(header)])
    if not found.speakers:
        say("For intervals, give the speakers with --utt2spk.")
    elif not found.intervals:
        say(f"Intervals need at least {FEWEST_SPEAKERS} speakers.")


def _print_thresholds(found: "FileMetrics") -> None:
    rows = [
        [
            percentage(rate),
            rounded_up(point.threshold),
            f"{errors.miss_rate:.2%}",
            "rough: few errors or speakers" * point.is_rough,
        ]
        for rate, point, errors in found.points
    ]
    if rows:
        say("")
        print_table(["false accepts", "threshold", "misses", ""], rows, ">>><")
