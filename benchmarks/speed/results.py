"""The rows of the two tables, each beside its target."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from xvecflow.formats.tsv import read_tsv, write_tsv

from .timing import TWO_CORES, Comparison, Outcome

Row = dict[str, str]


class Peer(NamedTuple):
    benchmark: str
    side: str
    programs: str
    target: float
    ours: str = "ours"


STAGES = {
    "features": Peer(
        "features",
        "kaldi",
        "compute-mfcc-feats, compute-vad, apply-cmvn-sliding, select-voiced-frames, copy-feats",
        1.5,
    ),
    "augment": Peer("augment", "kaldi", "wav-reverberate, compute-mfcc-feats, copy-feats", 3),
    "egs": Peer("egs", "kaldi", "nnet3-xvector-get-egs, nnet3-shuffle-egs", 20),
    "train": Peer("train", "kaldi", "nnet3-train", 2),
    "train_torch": Peer("train", "plain", "a plain Conv1d loop", 1.25),
    "extract": Peer("extract", "kaldi", "nnet3-xvector-compute", 4),
    "extract_batched": Peer("extract", "batched", "nnet3-xvector-compute-batched", 1.7),
    "score": Peer("score", "kaldi", "ivector-plda-scoring", 5),
}
KALDI_STAGES = tuple(STAGES)
_TOOLKITS = {"campplus": "3D-Speaker", "ecapa": "WeSpeaker", "resnet": "WeSpeaker"}
for _network, _toolkit in _TOOLKITS.items():
    STAGES[_network] = Peer(_network, "toolkit", f"{_toolkit}'s network, in torch", 2)
    STAGES[f"{_network}_onnx"] = Peer(_network, "onnx", "onnxruntime, kaldi-native-fbank", 1.2)
STAGES["verify"] = Peer("verify", "toolkit", "a script with 3D-Speaker's network", 3)
GROUPS = {"kaldi": KALDI_STAGES, "peers": tuple(STAGES)[len(KALDI_STAGES) :]}
for _network in _TOOLKITS:
    STAGES[f"{_network}_int8"] = STAGES[f"{_network}_onnx"]._replace(target=2, ours="int8")
GROUPS["int8"] = tuple(name for name, each in STAGES.items() if each.ours == "int8")
STAGES["feeding"] = Peer("feeding", "wespeaker", "the steps of WeSpeaker's loader", 20)
for _step in (_STEPS := [f"step_{_network}" for _network in _TOOLKITS]):
    STAGES[_step] = Peer(_step, "wespeaker", "WeSpeaker's modules in a plain loop", 1.3)
GROUPS["training"] = ("feeding", *_STEPS)
STAGES["diarize"] = Peer("diarize", "pyannote", "pyannote's SpeakerDiarization", 3)
LESS_ACCURATE = ", so ours is less accurate"
"""The end of a check's answer that makes a stage miss its target at any speed."""
LIMIT_COLUMNS = ("measure", "value", "unit", "target", "verdict", "startup_subtracted")
_SHARE_TARGETS = {"train": 80, "extract": 90, **dict.fromkeys(_TOOLKITS, 80)}
_INT8_TARGET, _TWO_CORES_TARGET = 1.5, 1.7
_EMBED_TWO_CORES_TARGET, _MOST_VERIFY_MB = 1.8, 300


def stage_row(stage: str, outcome: Outcome) -> Row:
    peer = STAGES[stage]
    pair = Comparison(outcome.timings[peer.ours], outcome.timings[peer.side])
    sides, net = {"ours": pair.ours, "peer": pair.peer}, pair.subtract_startup
    return {
        "stage": stage,
        **{name: f"{side.seconds(net):.4g}" for name, side in sides.items()},
        "speedup": f"{pair.speedup:.2f}",
        **{f"{name}_peak_mb": f"{side.peak_bytes / 1e6:.0f}" for name, side in sides.items()},
        "unit": "s",
        "target": f"{peer.target:g}",
        "verdict": _verdict(pair.speedup * (LESS_ACCURATE not in outcome.agreement), peer.target),
        **{f"{name}_startup": f"{side.startup:.3f}" for name, side in sides.items()},
        "startup_subtracted": _yes_or_no(net),
        "speedup_with_startup": f"{pair.peer.whole / pair.ours.whole:.2f}",
        **{f"{name}_spread": f"{side.spread(net):.3f}" for name, side in sides.items()},
        "runs": str(len(pair.ours.full)),
        "work": outcome.benchmark.work,
        "peer_programs": peer.programs,
        "check": outcome.agreement,
    }


def limit_rows(outcomes: Mapping[str, Outcome], best_rate: float | None) -> Iterator[Row]:
    """`best_rate` is the machine's, in multiply-adds a second."""
    if best_rate:
        yield _limit("matmul", 2 * best_rate / 1e9, "GFLOP/s")
    for name, outcome in outcomes.items():
        ours = outcome.timings["ours"]
        if outcome.benchmark.multiply_adds:
            counts = outcome.benchmark.multiply_adds._asdict().items()
            for counted, count in (each for each in counts if each[1]):
                # With too little work to tell from the start-up, no rate is known.
                rate = ours.outlasts_startup and count / ours.seconds(True)
                share = 100 * rate / best_rate if rate and best_rate else None
                measure = f"{name}_share_{counted}"
                yield _limit(measure, share, "% of matmul", _SHARE_TARGETS[name], True)
        if name == "extract":
            yield _gain("extract_int8", outcome, "int8", 1, "times fp32", _INT8_TARGET)
        if name in ("features", "augment", "extract"):
            measure = f"{name}_two_cores"
            yield _gain(measure, outcome, TWO_CORES, 2, "times one core", _TWO_CORES_TARGET)
        if name in _TOOLKITS:
            measure, target = f"{name}_two_cores", _EMBED_TWO_CORES_TARGET
            yield _gain(measure, outcome, TWO_CORES, 2, "times one core", target)
        if name == "diarize" and TWO_CORES in outcome.timings:
            yield _gain("diarize_two_cores", outcome, TWO_CORES, 1, "times one core", 0)
        if name == "verify":
            peak = ours.peak_bytes / 1e6
            row = _limit("verify_memory", peak, "MB, at most", _MOST_VERIFY_MB)
            yield row | {"verdict": _verdict(_MOST_VERIFY_MB, peak)}


def saved_rows(table: Path) -> list[Row]:
    return list(read_tsv(table)) if table.exists() else []


def update_table(
    table: Path, columns: Sequence[str], rows: Sequence[Row], order: Sequence[str] = ()
) -> None:
    """Write `rows`, and keep the table's other rows. The first column names a row."""
    named = {row.get(columns[0], ""): row for row in (*saved_rows(table), *rows)}
    names = [name for name in dict.fromkeys([*order, *named]) if name in named]
    write_tsv(table, columns, ([named[name].get(each, "") for each in columns] for name in names))


def _gain(measure: str, outcome: Outcome, side: str, shards: int, unit: str, target: float) -> Row:
    """Compare a side that did `shards` shards with our usual job doing them in turn."""
    if side not in outcome.timings:
        return _limit(measure, None, unit, target)
    pair = Comparison(outcome.timings[side], outcome.timings["ours"])
    return _limit(measure, shards * pair.speedup, unit, target, pair.subtract_startup)


def _limit(
    measure: str, value: float | None, unit: str, target: float = 0, net: bool | None = None
) -> Row:
    if value is None:
        cells = (measure, "", unit, f"{target:g}", "untested", "")
    elif target:
        verdict = _verdict(value, target)
        cells = (measure, f"{value:.3g}", unit, f"{target:g}", verdict, _yes_or_no(bool(net)))
    else:
        cells = (measure, f"{value:.3g}", unit, "", "", "")
    return dict(zip(LIMIT_COLUMNS, cells, strict=True))


def _verdict(value: float, least: float) -> str:
    return "met" if value >= least else "missed"


def _yes_or_no(answer: bool) -> str:
    return "yes" if answer else "no"
