"""`xvecflow audit`."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.cli import datasets, options
from xvecflow.cli.terminal import note, print_json, print_table, say
from xvecflow.errors import InputError
from xvecflow.formats.quantities import counted
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.analysis.voices.audit import Finding, Item

# For each kind of finding: its title, and the headings of its columns.
_SECTIONS = {
    "mislabelled": ("Probably mislabelled", ["recording", "label", "sounds like", "own", "other"]),
    "same_person": ("One person under two names", ["speaker", "sounds like", "score"]),
    "duplicate": ("Duplicate audio", ["recording", "is a copy of", "correlation"]),
    "shared": ("Voices shared between datasets", ["speaker", "sounds like", "score"]),
}


def audit(
    folder: options.SystemFolder,
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="DATASETS",
            help="Folders of speakers, Kaldi data directories or tables; training data first.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            *("--output", "-o"),
            metavar="FILE",
            help="Write all findings to NAME.tsv, which a dataset's 'exclude' takes.",
        ),
    ] = None,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="Findings of each kind to print.")
    ] = 10,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON: an object for each finding.")
    ] = False,
    xvectors: datasets.Xvectors = None,
    speaker_from: datasets.SpeakerFrom = None,
    allow_commands: datasets.AllowCommands = False,
    channel: options.Channel = None,
    vad: options.Vad = None,
    min_speech: options.MinSpeech = 0.5,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """List wrong labels, duplicate audio, and voices that datasets share."""
    from xvecflow.analysis.voices import audit as auditing
    from xvecflow.corpus.datasets.paths import absolute

    datasets.check_table_name(output, paths)
    real = [os.path.realpath(path) for path in paths]
    if repeated := [path for n, path in enumerate(paths) if real[n] in real[:n]]:
        raise InputError(f"{repeated[0]}: is named twice. Name each dataset once.")
    given = [
        datasets.Given(path, datasets.list_given(path, channel, allow_commands, speaker_from))
        for path in paths
    ]
    embedder = datasets.Embedder(folder, device, min_speech, trust_code, vad)
    usable, units = datasets.units_of_datasets(embedder, datasets.with_xvectors(given, xvectors))
    names = {absolute(path): path for path in paths}
    with showing_progress("Comparing voices"):
        findings = auditing.audit(dict(zip(names, usable, strict=True)), units)
    if output:
        auditing.write_findings(output, findings)
    if as_json:
        print_json([dict(zip(auditing.COLUMNS, each.cells(), strict=True)) for each in findings])
    else:
        for path, utterances in zip(paths, usable, strict=True):
            speakers = len({each.speaker for each in utterances} - {""})
            say(
                f"{path}: {counted(len(utterances), 'recording')} of {counted(speakers, 'speaker')}"
            )
        _print(findings, names, top)
    if output:
        note(
            f"Wrote {counted(len(findings), 'finding')} to {output}."
            + f" Listen, delete the rows that are wrong, and give a dataset "
            f"'exclude: {shlex.quote(str(output))}'." * bool(findings)
        )


def _print(findings: Sequence["Finding"], names: dict[str, str], top: int) -> None:
    def named(item: "Item") -> str:
        place = f" in {names.get(item.dataset)}" * (len(names) > 1)
        return f"{item.utterance or item.speaker}{place}" if item.dataset else "(nobody here)"

    def cells(each: "Finding") -> list[str]:
        *_, score, own, other = (f"{x:.2f}" if isinstance(x, float) else "" for x in each.cells())
        if each.kind == "mislabelled":
            return [named(each.item), each.item.speaker, named(each.other), own, other]
        return [named(each.item), named(each.other), score]

    for kind, (title, header) in _SECTIONS.items():
        if kind == "shared" and len(names) == 1:
            continue
        found = [each for each in findings if each.kind == kind]
        shown = ", of which these come first" * (0 < top < len(found))
        say("")
        say(f"{title}: {f'{len(found):,}' if found else 'none found'}{shown}")
        if rows := list(map(cells, found[:top])):
            print_table(header, rows, "<<<>>" if kind == "mislabelled" else "<<>")
