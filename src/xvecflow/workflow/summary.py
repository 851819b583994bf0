"""The summary of results that is printed at the end of a run."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from xvecflow.corpus.datasets.summary import read_summary
from xvecflow.formats.tsv import read_tsv

_NAMES = ("trials", "model", "layer", "backend")
_FIGURES = ("EER %", "95% interval", "minDCF", "actDCF", "Cllr")
_NUMERIC = range(len(_NAMES), len(_NAMES) + len(_FIGURES))


def closing_lines(
    metrics: Path,
    summaries: Iterable[Path],
    report: Path,
    diarized: Iterable[str],
    fitted_on: Mapping[str, list[str]],
) -> list[str]:
    """`fitted_on` names each tuning list, with those of its copies that join the fit."""
    rows = sorted(read_tsv(metrics), key=lambda row: row["trials"])
    lines = ["There are no trial lists."]
    if rows:
        lines = _align([(*_NAMES, *_FIGURES, ""), *map(_cells, rows)])
        lines.append("* the model's system, in results/systems/")
    fitted = {r["trials"] for r in rows if r["trials"] in fitted_on.get(r["calibrated_on"], ())}
    if names := ", ".join(sorted(fitted)):
        lines.append(f"Calibration was fitted on {names}, so actDCF and Cllr are optimistic there.")
    lines += diarized
    if synthetic := sorted({row["trials"] for row in rows if row["synthetic"] == "yes"}):
        lines.append(f"Synthetic voices ({', '.join(synthetic)}): no guide to real speech.")
    for trials, count in {row["trials"]: int(row["unscored"]) for row in rows}.items():
        if count:
            lines.append(f"{trials}: {count} trials have skipped audio, and count as rejected.")
    for path in summaries:
        data = read_summary(path)
        if data.skipped:
            listing = path.with_name("skipped.tsv")
            lines.append(f"{data.name}: {data.skipped_in_words()}, listed in {listing}")
    return [*lines, f"Report: {report.absolute()}"]


def der_lines(table: Path) -> list[str]:
    lines = []
    for row in read_tsv(table):
        figure = "no reference speech, so no DER"
        if row["der"]:
            tuned_here = " here: optimistic" if row["tuned_on"] == row["dataset"] else ""
            # A table of release 0.1 has neither a definition nor a JER.
            definition = row.get("definition", "pyannote")
            jer = f", JER {row['jer']}%" if row.get("jer") else ""
            figure = (
                f"DER {row['der']}% (collar {row['collar']} s each side, overlap "
                f"{row['overlap']}, {row['stop']}{tuned_here}; {definition}'s definition){jer}"
            )
        lines.append(f"Diarized {row['dataset']} with {row['model']}: {figure}")
    return [*lines, f"RTTM files: {table.with_suffix('')}/"]


def _cells(row: dict[str, str]) -> tuple[str, ...]:
    def number(column: str, decimals: int) -> str:
        return f"{float(row[column]):.{decimals}f}" if row[column] else "-"

    return (
        *(row[column] for column in _NAMES),
        number("eer", 2),
        f"{number('eer_low', 1)} to {number('eer_high', 1)}" if row["eer_low"] else "-",
        *(number(column, 3) for column in ("min_dcf", "act_dcf", "cllr")),
        "*" if row["chosen"] == "yes" else "",
    )


def _align(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if column in _NUMERIC else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
