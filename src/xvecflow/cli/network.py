"""`xvecflow network`."""

from pathlib import Path
from typing import Annotated

import typer

from xvecflow.cli.terminal import note, print_json, print_table, say
from xvecflow.cli.workflow import workflow_root
from xvecflow.errors import InputError, did_you_mean

_MOST_BYTES = 100_000


def network(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME_OR_FILE",
            help="A shipped network, an xconfig file, or the folder of a trained model.",
        ),
    ],
    feat_dim: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Features in a frame.")
    ] = 30,
    speakers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Training speakers, for the output.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print a network's layers, marking those that give x-vectors."""
    from xvecflow.cli.network_rows import layer_rows
    from xvecflow.formats.text import read_text
    from xvecflow.models.xconfig.graph import build_graph

    shipped = {path.stem: path for path in (workflow_root() / "config/networks").glob("*.xconfig")}
    path, own = shipped.get(name, Path(name)), None
    # Kaldi's nnet3-info takes the file itself.
    if path.name == "final.raw" and path.is_file():
        path = path.parent
    if path.is_dir():
        from xvecflow.exchange.description import describe_import

        described = describe_import(path)
        graph, own = described.graph, described.layer
    elif path.is_file():
        text = read_text(path, max_bytes=_MOST_BYTES)
        graph = build_graph(text, name, feat_dim=feat_dim, num_targets=speakers)
    else:
        raise InputError(
            f"'{name}' is neither a file nor one of {', '.join(sorted(shipped))}."
            + did_you_mean(name, shipped)
        )
    for warning in graph.warnings:
        note(f"WARNING: {warning}")
    rows = layer_rows(graph, own)
    if as_json:
        layers = [row._asdict() for row in rows]
        totals = {"parameters": graph.parameters, "min_frames": graph.receptive_field}
        print_json(totals | {"layers": layers})
        return
    header = ["layer", "size", "context", "parameters", "extract"]
    print_table(header, [row.cells("this model's" if own else "auto") for row in rows], "<><><")
    without = "" if graph.output.dim else ", without the output layer (see --speakers)"
    say("")
    say(f"{graph.parameters:,} parameters for {graph.input.dim} features{without}.")
    frames = f"{graph.receptive_field} frame{'s' * (graph.receptive_field > 1)}"
    say(f"{graph.multiply_adds:,} multiply-adds a frame. An x-vector needs {frames} or more.")
