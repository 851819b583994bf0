"""`xvecflow export`."""

from pathlib import Path
from typing import Annotated

import typer

from xvecflow.cli import options
from xvecflow.cli.terminal import note, say
from xvecflow.errors import InputError
from xvecflow.progress import showing_progress


def export(
    system: Annotated[
        str,
        typer.Argument(
            metavar="SYSTEM",
            help="A folder of results/systems or results/models, or a published model.",
        ),
    ],
    kaldi: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write Kaldi's files to this new folder.")
    ] = None,
    onnx: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the network to NAME.onnx.")
    ] = None,
    layer: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For ONNX: a layer other than the system's own."),
    ] = None,
    trust_code: options.TrustCode = False,
) -> None:
    """Export a system to Kaldi or to ONNX."""
    if not (kaldi or onnx):
        raise InputError("Say what to write: --kaldi DIR or --onnx FILE.")
    if layer and kaldi:
        raise InputError("--layer is only for --onnx: Kaldi's files have the back end's own layer.")
    if kaldi and onnx:
        from xvecflow.export.onnx import check_onnx_output

        # Once Kaldi's folder is filled, the corrected command would be refused.
        check_onnx_output(onnx)
    from xvecflow.models.pretrained.registry import locate

    path, _ = locate(system)
    if kaldi:
        with showing_progress("Exporting to Kaldi"):
            from xvecflow.export.kaldi import export_kaldi

            warnings = export_kaldi(path, kaldi)
        for warning in warnings:
            note(f"WARNING: {warning}")
        say(f"Wrote {kaldi}. The commands that run it are in {kaldi / 'README.md'}.")
    if onnx:
        with showing_progress("Exporting to ONNX"):
            from xvecflow.export.onnx import export_onnx

            errors = export_onnx(path, onnx, layer, trust_code)
        say(f"Wrote {onnx}, and its front-end settings to {onnx}.json.")
        say(
            f"From {min(errors)} to {max(errors):,} frames, onnxruntime's x-vectors are ours to "
            f"{max(errors.values()):.0e} of their length."
        )
