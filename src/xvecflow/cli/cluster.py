"""`xvecflow cluster`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.cli import batch, datasets, options
from xvecflow.cli.datasets import Given
from xvecflow.cli.terminal import note, print_json, print_table
from xvecflow.errors import InputError
from xvecflow.formats.quantities import counted
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.arrays import Float32s
    from xvecflow.corpus.utterances import Listing, Utterance

_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".gz", ".scp")


def cluster(
    folder: options.SystemFolder,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILES",
            help="Audio with one speaker each: files, folders, Kaldi data directories or tables.",
        ),
    ],
    output: Annotated[
        Path | None,
        typer.Option(*("--output", "-o"), metavar="FILE", help="Write NAME.tsv, as a dataset."),
    ] = None,
    speakers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The number of speakers, if known.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="COSINE", help="Stop merging clusters below this mean cosine."),
    ] = None,
    tune_on: Annotated[
        str | None,
        typer.Option(metavar="DATASET", help="Choose the threshold on these labelled recordings."),
    ] = None,
    as_json: options.Json = False,
    xvectors: datasets.Xvectors = None,
    allow_commands: datasets.AllowCommands = False,
    channel: options.Channel = None,
    vad: options.Vad = None,
    min_speech: options.MinSpeech = 0.5,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
) -> None:
    """Group unlabelled recordings by speaker."""
    from xvecflow.analysis.voices.clustering import cluster_voices
    from xvecflow.analysis.voices.naming import label_utterances, write_labelled

    if sum(each is not None for each in (speakers, threshold, tune_on)) > 1:
        raise InputError("Give only one of --speakers, --threshold and --tune-on.")
    if threshold is not None and not -1 <= threshold <= 1:
        raise InputError(f"--threshold is a cosine, from -1 to 1, not {threshold:g}.")
    datasets.check_table_name(output, [*files, *filter(None, [tune_on])])
    given = datasets.with_xvectors(
        [Given(_name(files), _list(files, channel, allow_commands))], xvectors
    )
    _check_count(speakers, len(given[0].listing.utterances), "recording")
    if tune_on is not None:
        given.append(Given(tune_on, _list_labelled(tune_on, channel, allow_commands)))
    embedder = datasets.Embedder(folder, device, min_speech, trust_code, vad)
    (utterances, *others), all_units = datasets.units_of_datasets(embedder, given)
    units = all_units[: len(utterances)]
    _check_count(speakers, len(units), "usable recording")
    if tune_on is not None:
        threshold = _tune(tune_on, others[0], all_units[len(utterances) :])
    with showing_progress("Clustering"):
        clusters = cluster_voices(units, threshold=threshold, speakers=speakers)
        labelled = label_utterances(utterances, units, clusters.labels)
    if output:
        write_labelled(output, labelled)
    if as_json:
        print_json(
            [
                {
                    "file": each.audio.location,
                    "utterance": each.id,
                    "speaker": name,
                    "similarity": fit,
                }
                for each, name, fit in labelled
            ]
        )
    elif not output:
        rows = [
            [name, each.id, "" if fit is None else f"{fit:.2f}"] for each, name, fit in labelled
        ]
        print_table(["speaker", "recording", "similarity"], rows, "<<>")
    is_estimate = threshold is None and speakers is None
    how = f"{'an estimated' if is_estimate else 'a'} threshold of {clusters.threshold or 0:g}"
    note(
        f"{counted(len(units), 'recording')} of {counted(clusters.labels.max() + 1, 'speaker')}"
        f"{f', at {how}' * (speakers is None)}.{f' Wrote {output}.' * bool(output)}"
    )
    if clusters.is_doubtful:
        note(
            "WARNING: the recordings form no clear groups, so that threshold is a rough guess. "
            "Give --tune-on, --speakers or --threshold if you can."
        )


def _check_count(speakers: int | None, count: int, noun: str) -> None:
    if speakers and speakers > count:
        raise InputError(f"--speakers is {speakers}, more than the {counted(count, noun)}.")


def _name(files: Sequence[str]) -> str:
    return files[0] + f" and {len(files) - 1} more" * (len(files) > 1)


def _list(paths: Sequence[str], channel: str | None, allow_commands: bool) -> "Listing":
    """List all as one dataset. If two inputs use one id, each id starts with its input's path."""
    from xvecflow.audio.source import AudioSource
    from xvecflow.corpus.datasets.paths import absolute
    from xvecflow.corpus.recipes.subsets import without_subset
    from xvecflow.corpus.utterances import Listing, Utterance

    chosen = batch.parse_channel(channel)
    listings: dict[str, Listing] = {}
    loose: list[Utterance] = []
    for path in {os.path.realpath(each): each for each in paths}.values():
        is_folder = os.path.isdir(without_subset(Path(path)))  # noqa: PTH112 (never raises)
        if is_folder or path.lower().endswith(_LIST_SUFFIXES):
            listings[path] = datasets.list_given(path, channel, allow_commands)
        elif not os.path.exists(path):  # noqa: PTH110 (never raises)
            raise InputError(f"{path}: no such file or folder. Check the path.")
        else:
            audio = AudioSource(
                absolute(path), channel=chosen - 1 if isinstance(chosen, int) else None
            )
            loose.append(Utterance(path, "", "", audio))
    if loose:
        listings[""] = datasets.list_given(loose[0].id, channel, False, whole=Listing(loose, []))
    utterances = [each for listing in listings.values() for each in listing.utterances]
    if len(listings) > 1 and len({each.id for each in utterances}) < len(utterances):
        utterances = [
            replace(each, id=os.path.join(path, each.id.lstrip("/")) if path else each.id)  # noqa: PTH118
            for path, listing in listings.items()
            for each in listing.utterances
        ]
    if len(listings) > 1:
        # A file may have been named both on its own and by its folder.
        utterances = list({each.audio: each for each in utterances}.values())
    return Listing(utterances, [row for each in listings.values() for row in each.left_out])


def _list_labelled(path: str, channel: str | None, allow_commands: bool) -> "Listing":
    listing = datasets.list_given(path, channel, allow_commands)
    labelled = [each for each in listing.utterances if each.speaker]
    if not 1 < len({each.speaker for each in labelled}) < len(labelled):
        raise InputError(
            f"{path}: --tune-on needs two or more speakers, and several recordings of some. Give "
            "a folder with a subfolder for each speaker, or a table with a column 'speaker'."
        )
    return replace(listing, utterances=labelled)


def _tune(name: str, utterances: Sequence["Utterance"], units: "Float32s") -> float:
    from xvecflow.analysis.voices.clustering import tune_threshold
    from xvecflow.formats.table import Column

    threshold, quality = tune_threshold(units, Column.of([u.speaker for u in utterances]).codes)
    note(f"On {name}, {threshold:g} is the best threshold (adjusted Rand index {quality:.3f}).")
    return threshold
