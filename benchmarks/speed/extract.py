"""X-vectors from the same weights and the same unquantised features."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from xvecflow.config.model_card import WEIGHTS
from xvecflow.formats.xvectors import XvectorShard
from xvecflow.models.extract_config import format_extract_config
from xvecflow.models.xconfig.spec import XconfigSpec

from .agreement import relative_error, require_close, require_equal
from .commands import job, run
from .inputs import Dataset, Inputs
from .kaldi_tables import read_vectors
from .network import EMBEDDING, extraction_multiply_adds, untrained
from .timing import Side, StageBenchmark, with_two_cores

_SECONDS = 1500
_OURS, _THEIRS = "xvectors.shard", "xvector.ark"


def prepare(inputs: Inputs) -> StageBenchmark:
    model, folder = untrained(inputs), Path("extract")
    idle = Dataset(folder / "idle", inputs.snippets.wavs, "float32")
    full = Dataset(folder, inputs.speech.first(inputs.scaled(_SECONDS, 1)), "float32")
    lengths = full.shard.frames.tolist()
    config, cut = folder / "extract.config", folder / "extract.raw"
    config.write_text(format_extract_config(XconfigSpec.of(model.graph), EMBEDDING))
    run(f"nnet3-copy --nnet-config={config} {model.kaldi} {cut}", folder)

    def ours(data: Dataset, out: Path, precision: str | None = None) -> str:
        return job(
            *("extract_xvectors", out),
            weights=model.ours / WEIGHTS,
            features=data.shard.path,
            extract_configs=[config],
            output=out / _OURS,
            layers=[EMBEDDING],
            device="cpu",
            precision=precision,
        )

    def kaldi(program: str, data: Dataset, out: Path) -> str:
        return f"{program} --use-gpu=no {cut} ark:{data.ark} ark:{out / _THEIRS}"

    whole = "nnet3-xvector-compute --min-chunk-size=25 --chunk-size=10000"
    sides = [
        *with_two_cores(Side("ours", ours)),
        Side("int8", partial(ours, precision="int8")),
        Side("kaldi", partial(kaldi, whole)),
        # Its start-up run computes one whole batch, which errs in its favour.
        Side("batched", partial(kaldi, "nnet3-xvector-compute-batched")),
    ]
    work = f"{len(lengths)} utterances, {sum(lengths):,} frames"
    return StageBenchmark(
        work, sides, idle, full, _check, extraction_multiply_adds(model.graph, lengths)
    )


def _check(outs: Mapping[str, Path]) -> str:
    ours = XvectorShard(outs["ours"] / _OURS)
    theirs, batched = (read_vectors(outs[side] / _THEIRS) for side in ("kaldi", "batched"))
    require_equal("their utterances", ours.utterances, list(theirs))
    # The batched program averages the x-vectors of short chunks, which gives other values.
    require_equal("their utterances", ours.utterances, sorted(batched))
    error = relative_error(ours.vectors(EMBEDDING), np.array(list(theirs.values())))
    rounded = XvectorShard(outs["int8"] / _OURS)
    require_equal("their utterances", ours.utterances, rounded.utterances)
    rounding = relative_error(rounded.vectors(EMBEDDING), ours.vectors(EMBEDDING))
    in_int8 = require_close("those in int8", rounding, 0.3)
    return f"{require_close('x-vectors', error, 1e-3)}, and {in_int8}"
