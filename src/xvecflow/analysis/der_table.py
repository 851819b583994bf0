"""The job that gathers every diarized dataset into diarization.tsv, and its closing lines."""

from pathlib import Path

from xvecflow.formats.tsv import read_tsv, write_tsv

_SHARES = ("der", "missed", "false_alarm", "confusion")
COLUMNS = (
    *("model", "dataset", *_SHARES, "collar", "overlap", "stop", "tuned_on"),
    *("recordings", "empty", "scored", "right_count", "jer", "definition"),
)


def write_der_table(outcomes: list[Path], output: Path) -> None:
    """Write a row per model and dataset. The DER's parts are in percent of reference speech."""
    # Imported here, since the closing lines need no scipy.
    from xvecflow.diarization.outcome import read_outcome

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
    write_tsv(output, COLUMNS, rows)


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
