"""Steps of training on the same chunks: ours, nnet3-train's and a plain torch loop's.

The start-up run takes one step, since the first pays for compiling and for fresh memory.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from xvecflow.config.model_card import HISTORY
from xvecflow.egs.folder import archive_name
from xvecflow.formats.tsv import read_tsv
from xvecflow.models.xconfig import operations as op

from .agreement import require_equal
from .commands import LOG, module, run
from .egs import FRAMES, KALDI_ARCHIVE, Draw, draw, kaldi_egs
from .inputs import Inputs
from .kaldi_tables import write_lines
from .network import Model, training_job, training_multiply_adds, untrained
from .timing import Side, StageBenchmark

_BATCH_SIZE = 64
_STEPS = 4
_CHUNKS = "chunks.npz"


def prepare(inputs: Inputs) -> StageBenchmark:
    batch_size = min(inputs.scaled(_BATCH_SIZE, 2), _BATCH_SIZE)
    steps = inputs.scaled(_STEPS, 1)
    idle, full = (draw(inputs.training, batch_size * count) for count in (1, 1 + steps))
    for drawn in (idle, full):
        run(kaldi_egs(drawn, drawn.folder), drawn.folder)
        _write_chunks(drawn)
    model = untrained(inputs)
    initial = _as_in_recipe(model)

    def ours(drawn: Draw, out: Path) -> str:
        return training_job(drawn, batch_size, drawn.examples // batch_size, out)

    def kaldi(drawn: Draw, out: Path) -> str:
        egs = f"nnet3-merge-egs --minibatch-size={batch_size} ark:{drawn.folder / KALDI_ARCHIVE}"
        return (
            "nnet3-train --use-gpu=no --momentum=0.5 --max-param-change=2"
            f" {initial} 'ark:{egs} ark:- |' {out}/final.raw"
        )

    def plain(drawn: Draw, _: Path) -> str:
        return module("plain_loop", drawn.folder / _CHUNKS, batch_size, model.graph.output.dim)

    return StageBenchmark(
        f"{steps} x {batch_size} chunks of {FRAMES} frames, after a first step",
        [Side("ours", ours, _validating), Side("kaldi", kaldi), Side("plain", plain)],
        idle,
        full,
        _check,
        training_multiply_adds(model.graph, FRAMES, steps * batch_size),
    )


def _as_in_recipe(model: Model) -> Path:
    """An export is made for extraction. Put in the components that Kaldi's recipe trains."""
    lines = []
    for name, node in model.graph.nodes.items():
        affine = f"NaturalGradientAffineComponent input-dim={node.input_dim} output-dim={node.dim}"
        kind = {
            op.Affine: f"{affine} max-change=0.75",
            op.Classifier: f"{affine} max-change=1.5 param-stddev=0 bias-stddev=0",
            op.Activation: f"RectifiedLinearComponent dim={node.dim} self-repair-scale=1e-5",
            op.BatchNorm: f"BatchNormComponent dim={node.dim}",
        }.get(type(node.operation))
        if kind:
            lines.append(f"component name={name} type={kind}")
    out = Path("initial")
    config, initial = write_lines(out / "recipe.config", lines), out / "0.raw"
    described = run(f"nnet3-init {model.kaldi} {config} {initial}\nnnet3-info {initial}", out)
    kinds = set(re.findall(r"type=(\w*Affine)Component", described))
    require_equal("Kaldi's affine components", kinds, {"NaturalGradientAffine"})
    sizes = re.findall(r"num-parameters: (\d+)", described)
    require_equal("their parameters", [str(model.graph.parameters)], sizes)
    return initial


def _write_chunks(drawn: Draw) -> None:
    examples, (_, entries) = drawn.egs.examples(archive_name(0)), drawn.egs.locations()
    chunks = [
        drawn.data.shard.values(entries[utterance])[start : start + length]
        for utterance, start, length, _ in examples
    ]
    np.savez(drawn.folder / _CHUNKS, chunks=chunks, speakers=examples[:, 3].astype(np.int64))


def _validating(out: Path) -> float:
    return sum(float(row["validation_seconds"]) for row in read_tsv(out / HISTORY))


def _check(outs: Mapping[str, Path]) -> str:
    chunks = sum(int(row["frames"]) for row in read_tsv(outs["ours"] / HISTORY)) // FRAMES
    # Kaldi calls an example a frame here.
    counts = {"kaldi": r"Overall average objective .* over (\d+) frames", "plain": r"(\d+) chunks"}
    for side, pattern in counts.items():
        found = re.findall(pattern, (outs[side] / LOG).read_text())
        require_equal("the chunks trained on", [str(chunks)], found)
    return f"all trained on {chunks} chunks"
