"""What `audit` and `cluster` share: listing datasets, and embedding them or reading x-vectors."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from xvecflow.cli import batch
from xvecflow.errors import InputError
from xvecflow.formats.quantities import counted
from xvecflow.progress import showing_progress

if TYPE_CHECKING:
    from xvecflow.arrays import Float32s
    from xvecflow.corpus.utterances import Listing, Utterance

logger = logging.getLogger(__name__)

Xvectors = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE",
        help="Read the system's x-vectors from an .scp, .ark or .npy file instead of embedding "
        "the audio. For audit, give it once for each dataset, in their order.",
    ),
]
AllowCommands = Annotated[
    bool, typer.Option("--allow-commands", help="Run the commands in a wav.scp or a table.")
]
SpeakerFrom = Annotated[
    str | None,
    typer.Option(metavar="PLACE", help="The speaker's place in each path, as in a config."),
]


class Given(NamedTuple):
    name: str
    listing: "Listing"
    xvectors: Path | None = None


class Embedder(NamedTuple):
    """The arguments of `open_system`. The network is loaded only if there is audio to embed."""

    source: str
    device: str
    min_speech: float
    trust_code: bool
    vad: str | None


def list_given(
    path: str,
    channel: str | None,
    allow_commands: bool,
    speaker_from: str | None = None,
    whole: "Listing | None" = None,
) -> "Listing":
    """List a dataset as a config with these settings does, so that the ids are the same."""
    from xvecflow.config.datasets import check_speaker_place
    from xvecflow.corpus.datasets.listing import SourceSettings, list_source

    if not path:
        raise InputError("A dataset's path is empty. Name a folder or a table.")
    try:
        place = check_speaker_place(speaker_from)
    except ValueError as error:
        raise InputError(f"--speaker-from {error}.") from None
    settings = {"channel": batch.parse_channel(channel), "speaker_from": place}
    source = SourceSettings.model_validate(
        settings | {"path": path, "allow_commands": allow_commands}
    )
    return list_source(source, whole)


def with_xvectors(datasets: Sequence[Given], files: Sequence[Path] | None) -> list[Given]:
    if not files:
        return list(datasets)
    if len(files) != len(datasets):
        raise InputError(
            f"--xvectors is needed once for each of {', '.join(each.name for each in datasets)}, "
            f"in that order, and there are {len(files)}."
        )
    return [each._replace(xvectors=file) for each, file in zip(datasets, files, strict=True)]


def check_table_name(output: Path | None, inputs: Sequence[str]) -> None:
    """Refuse before the work, which may take hours, what cannot or must not be written after."""
    if output is None:
        return
    if output.suffix.lower() != ".tsv" or output.is_dir():
        raise InputError(f"{output}: --output takes a file that ends in .tsv.")
    if os.path.realpath(output) in map(os.path.realpath, inputs):
        raise InputError(f"{output}: is also read. Name another --output.")
    folder = next(each for each in output.absolute().parents if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{output}: cannot be written in {folder}. Name another --output.")


def units_of_datasets(
    embedder: Embedder, datasets: Sequence[Given]
) -> tuple[list[list["Utterance"]], "Float32s"]:
    """Return each dataset's usable utterances, and one array with a unit for each."""
    import numpy as np

    from xvecflow.analysis.voices.units import drop_empty_rows

    units = _all_units(embedder, datasets)
    units, rows = drop_empty_rows(units)
    usable, start = [], 0
    for name, listing, xvectors in datasets:
        stop = start + len(listing.utterances)
        own = rows[slice(*rows.searchsorted([start, stop]))] - start
        if not len(own):
            raise InputError(f"{name}: all its x-vectors are zero. Check the system.")
        usable.append([listing.utterances[row] for row in own.tolist()])
        if xvectors and (missing := stop - start - len(own) + len(listing.left_out)):
            absent = np.setdiff1d(np.arange(stop - start), own)
            first = listing.utterances[absent[0]].id if len(absent) else listing.left_out[0][0]
            logger.warning(
                "%s: has no x-vector for %s of %s, such as '%s'. They are left out.",
                *(xvectors, counted(missing, "recording"), name, first),
            )
        start = stop
    return usable, units


def _all_units(embedder: Embedder, datasets: Sequence[Given]) -> "Float32s":
    """Return a row for each listed utterance, which is zero if it has no x-vector."""
    from xvecflow.analysis.voices.units import empty_units, read_units, units_of
    from xvecflow.models.pretrained.registry import locate
    from xvecflow.recognition.stored import read_system

    source, device, min_speech, trust_code, vad = embedder
    with ExitStack() as stack:
        if all(each.xvectors for each in datasets):
            backend = read_system(locate(source)[0], trust_code).backend
        else:
            opening = batch.open_system(source, device, min_speech, trust_code, vad=vad)
            system = stack.enter_context(opening)
            backend = system._stored.backend
        units = rest = empty_units(backend, sum(len(each.listing.utterances) for each in datasets))
        for name, listing, xvectors in datasets:
            ids = [each.id for each in listing.utterances]
            own, rest = rest[: len(ids)], rest[len(ids) :]
            if xvectors:
                with showing_progress(f"Reading {xvectors}"):
                    read_units(backend, xvectors, ids, own)
            else:
                from xvecflow.recognition.datasets import embed_dataset

                embedded = embed_dataset(system, listing, name)
                kept = {each.id for each in embedded.utterances}
                own[[each in kept for each in ids]] = units_of(backend, embedded.xvectors)
    return units
