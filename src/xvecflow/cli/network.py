"""`xvecflow network`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from xvecflow.cli.terminal import note, print_json, print_table, say
from xvecflow.cli.workflow import workflow_root

if TYPE_CHECKING:
    from xvecflow.models.spec import LayerRow, NetworkSpec


def network(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME_OR_FILE",
            help="A built-in network, an xconfig file, my_net.py:MyNet, or a trained model.",
        ),
    ],
    feat_dim: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="Features in a frame.")
    ] = 30,
    speakers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Training speakers, for the output.")
    ] = None,
    network_args: Annotated[
        str | None, typer.Option(metavar="YAML", help="For a torch module, as in '{width: 64}'.")
    ] = None,
    waveform: Annotated[
        bool, typer.Option("--waveform", help="Give a torch module samples, not features.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Print a network's layers, marking those that give x-vectors."""
    from xvecflow.config.features import FeatureSettings
    from xvecflow.config.schema import Recipe
    from xvecflow.config.validation import validate
    from xvecflow.config.yaml_files import read_inline
    from xvecflow.models.registry import describe_network

    shipped = workflow_root() / "config/networks"
    if trained := _trained_model(name, shipped):
        spec, own = trained
    else:
        given = {"network_args": read_inline("--network-args", network_args)}
        args = validate(Recipe, given, "--network-args").network_args
        dim = FeatureSettings(kind="waveform").dim if waveform else feat_dim
        with TemporaryDirectory() as cache:
            spec, own = describe_network(name, args, dim, waveform, shipped, Path(cache)), None
        spec = spec.with_classes(speakers) if speakers else spec
    for warning in spec.warnings:
        note(f"WARNING: {warning}")
    rows = spec.rows(own or spec.default_layer)
    if as_json:
        totals = {"parameters": spec.parameters, "min_frames": spec.min_frames}
        print_json(totals | {"layers": [row._asdict() for row in rows]})
        return
    header = ["layer", "size", "context", "parameters", "extract"]
    print_table(header, [_cells(row, "this model's" if own else "auto") for row in rows], "<><><")
    without = "" if spec.classes or own else ", without the output layer (see --speakers)"
    say("")
    say(f"{spec.parameters:,} parameters for {spec.feature_dim} features{without}.")
    frames = f"{spec.min_frames} frame{'s' * (spec.min_frames > 1)}"
    say(f"{spec.multiply_adds:,} multiply-adds a frame. An x-vector needs {frames} or more.")


def _trained_model(name: str, shipped: Path) -> "tuple[NetworkSpec, str] | None":
    """Return its network and its layer."""
    from xvecflow.config.pretrained import NNET3
    from xvecflow.models.pretrained.registry import describe_import, find_source, locate
    from xvecflow.models.registry import built_in_names

    if name in built_in_names(shipped):
        return None
    path, _ = locate(name)
    # Kaldi's nnet3-info takes the file itself.
    if path.name == NNET3 and path.is_file():
        path = path.parent
    if not (path.is_dir() or (path.is_file() and find_source(path))):
        return None
    described = describe_import(path)
    return described.spec, described.layer


def _cells(row: "LayerRow", chosen: str) -> list[str]:
    context = "pooled" if row.pooled else "frames"
    if row.context:
        context = "{:+d}..{:+d}".format(*row.context) if any(row.context) else "0"
        context += " and all" * row.sees_all + f", 1 in {row.stride}" * (row.stride > 1)
    return [
        row.name,
        "speakers" if row.size is None else f"{row.size:,}" if row.size else "",
        context if row.size != 0 else "",
        f"{row.parameters:,}" if row.parameters else "",
        f"yes ({chosen})" if row.chosen else "yes" * row.extractable,
    ]
