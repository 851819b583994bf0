"""`xvecflow embed`."""

from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from xvecflow.cli import batch, options
from xvecflow.cli.terminal import note, say
from xvecflow.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray


def embed(
    folder: options.SystemFolder,
    files: options.Files,
    output: Annotated[
        Path | None,
        typer.Option(
            *("--output", "-o"),
            metavar="FILE",
            help="Write NAME.ark with NAME.scp, or NAME.npy with its rows' ids in NAME.ids.",
        ),
    ] = None,
    as_json: options.Json = False,
    channel: options.Channel = None,
    vad: options.Vad = None,
    speech: options.Speech = None,
    min_speech: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Audio with less speech is an error. By default, under 0.5 gives a warning.",
        ),
    ] = None,
    device: options.Device = "auto",
    trust_code: options.TrustCode = False,
    precision: Annotated[
        str,
        typer.Option(
            metavar="float32|int8|bfloat16",
            help="Less exact and faster: int8 on a CPU with VNNI, bfloat16 on a GPU.",
        ),
    ] = "float32",
) -> None:
    """Print x-vectors, as Kaldi's text, or write them to a file."""
    batch.leave_cores_to_the_network()
    from xvecflow.formats.keys import encode_key
    from xvecflow.recognition.records import xvector_fields

    chosen, marks = batch.parse_channel(channel), batch.read_marks(speech)
    listed = batch.list_files(files, chosen)
    if output:
        if output.suffix not in (".ark", ".npy") or output.is_dir():
            raise InputError(f"{output}: --output takes a file that ends in .ark or .npy.")
        batch.require_distinct(listed, attrgetter("id"), output)
    at_once, threads = batch.share_cores(len(listed))
    choices = {"vad": vad, "threads": threads, "precision": precision}
    with batch.open_system(folder, device, min_speech, trust_code, **choices) as system:
        mapping = None
        if at_once > 1 and system.runtime == "onnxruntime":
            mapping = partial(system._warnings.map_in_threads, threads=at_once)
        found = batch.answer_each("Embedding", listed, system.embed, chosen, marks, mapping)
    if output and found.answers:
        _write(output, {_key(file): xvector for file, xvector in found.answers})
    if as_json:
        found.print_json(xvector_fields)
    elif not output:
        for file, xvector in found.answers:
            say(f"{encode_key(_key(file))}  [ {' '.join(map(str, xvector))} ]")
    found.finish()


def _key(file: batch.File) -> str:
    from xvecflow.corpus.channels import side_id

    return file.id if file.side is None or file.is_mono else side_id(file.id, file.side - 1)


def _write(output: Path, xvectors: dict[str, "NDArray[Any]"]) -> None:
    import numpy as np

    from xvecflow.formats.atomic import atomic_path, write_text
    from xvecflow.formats.kaldi_io import write_vectors
    from xvecflow.formats.keys import encode_key

    index = output.with_suffix(".scp" if output.suffix == ".ark" else ".ids")
    if output.suffix == ".ark":
        write_vectors(output, index, xvectors.items())
    else:
        with atomic_path(output) as scratch, scratch.open("wb") as file:
            np.save(file, np.array(list(xvectors.values())))
            # Earlier ids would name the wrong rows.
            index.unlink(missing_ok=True)
        write_text(index, "".join(f"{encode_key(name)}\n" for name in xvectors))
    note(f"Wrote {len(xvectors)} x-vector{'s' * (len(xvectors) > 1)} to {output}, with {index}.")
