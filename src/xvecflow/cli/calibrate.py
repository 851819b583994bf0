"""`xvecflow calibrate`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.cli import batch, options
from xvecflow.cli.terminal import note, print_json, print_table, say
from xvecflow.errors import InputError

if TYPE_CHECKING:
    from xvecflow.analysis.cross_validation import Figures
    from xvecflow.recognition.calibrating import Calibrated

_CLEARLY_WORSE = 1.1
# For each figure: its name in JSON, its heading and its number of decimals.
_COLUMNS = (
    ("eer", "EER %", 2),
    ("min_dcf", "minDCF", 3),
    ("act_dcf", "actDCF", 3),
    ("cllr", "Cllr", 3),
    ("min_cllr", "min Cllr", 3),
    ("false_accept", "false accepts %", 2),
    ("miss", "misses %", 2),
)


def calibrate(
    folder: options.SystemFolder,
    dataset: Annotated[
        Path,
        typer.Argument(
            metavar="DATASET",
            help="Labelled audio: a folder for each speaker, a Kaldi data directory or a table.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="NEW", help="A new folder for the system.")
    ],
    keep_centring: Annotated[
        bool, typer.Option("--keep-centring", help="Leave the back end and its scores as they are.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    channel: Annotated[
        str | None,
        typer.Option(metavar="N|mix", help="The channel of files for which DATASET names none."),
    ] = None,
    allow_commands: Annotated[
        bool, typer.Option("--allow-commands", help="Run the commands in the dataset's wav.scp.")
    ] = False,
    min_speech: Annotated[
        float, typer.Option(metavar="SECONDS", help="Audio with less speech is left out.")
    ] = 0.5,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Refit a system's centring, calibration and thresholds on your own labelled audio."""
    from xvecflow.formats.atomic import require_empty
    from xvecflow.recognition.calibrating import calibrate_system, list_for_calibration

    if (chosen := batch.parse_channel(channel)) == "each":
        raise InputError("--channel takes one channel here. Give its number, or 'mix'.")
    require_empty(output)
    listing, name = list_for_calibration(dataset, allow_commands), dataset.resolve().name
    with batch.open_system(folder, device, min_speech, trust_code) as system:
        found = calibrate_system(system, listing, name, output, not keep_centring, chosen)
    checked = found.validation
    if found.is_recentred and checked.after.eer > _CLEARLY_WORSE * checked.before.eer:
        note("WARNING: The new centring raised the EER. Compare with --keep-centring.")
    if as_json:
        print_json(
            {"system": str(output), "recentred": found.is_recentred}
            | {"speakers": found.speakers, "utterances": found.utterances}
            | {"folds": checked.folds, "trials": checked.trials}
            | {"before": _fields(checked.before), "after": _fields(checked.after)}
        )
    else:
        _print(found, output)


def _fields(figures: "Figures") -> dict[str, float | None]:
    fields: dict[str, float | None] = {name: None for name, *_ in _COLUMNS}
    fields |= {"eer": 100 * figures.eer, "min_dcf": figures.min_dcf}
    if figures.costs:
        fields |= figures.costs.model_dump()
    if errors := figures.errors:
        fields |= {"false_accept": 100 * errors.false_accept_rate, "miss": 100 * errors.miss_rate}
    return fields


def _print(found: "Calibrated", output: Path) -> None:
    from xvecflow.analysis.cross_validation import CHECKED_RATE
    from xvecflow.formats.quantities import percentage

    checked = found.validation
    say(f"On {checked.trials:,} trials of speakers left out of the fit, in {checked.folds} folds:")
    rows = []
    for name, figures in (("before", checked.before), ("after", checked.after)):
        fields = _fields(figures)
        cells = (
            f"{fields[key]:.{n}f}" if fields[key] is not None else "-" for key, _, n in _COLUMNS
        )
        rows.append([name, *cells])
    print_table(["", *(heading for _, heading, _ in _COLUMNS)], rows, "<" + ">" * len(_COLUMNS))
    say(f"The last two are at the threshold for {percentage(CHECKED_RATE)} false accepts.")
    centring = "a new" if found.is_recentred else "the old"
    say(
        f"Wrote {output}, with {centring} centring, fitted on all {found.speakers:,} speakers "
        f"({found.utterances:,} recordings). To try it:"
    )
    rate = f" --false-accept {percentage(CHECKED_RATE)}" * (found.lowest_rate <= CHECKED_RATE)
    say(f"  xvecflow verify {shlex.quote(str(output))} a.wav b.wav{rate}")
