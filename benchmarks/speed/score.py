"""PLDA scores, from a list in text to a file of scores in text. The x-vectors are simulated."""

import string
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.audio.source import AudioSource
from xvecflow.backend.backend import train_backend
from xvecflow.config.backends import BackendSettings
from xvecflow.corpus.selection import Selection
from xvecflow.corpus.utterances import Utterance, write_utterances
from xvecflow.formats.kaldi_io import write_vectors
from xvecflow.formats.xvectors import write_xvector_shard
from xvecflow.models.pretrained.kaldi.backend import MEAN, PLDA, TRANSFORM, write_kaldi_backend

from .agreement import relative_error, require_close, require_equal
from .commands import job
from .inputs import SOURCE, Inputs
from .kaldi_tables import write_lines
from .network import EMBEDDING
from .timing import Side, StageBenchmark

_TRIALS, _XVECTORS = 5_000_000, 20_000
_DIM, _LDA_DIM = 512, 200
_UTTERANCES_OF_SPEAKER = 10
_CHECK_EVERY = 97
_BACKEND = Path("backend")


def prepare(inputs: Inputs) -> StageBenchmark:
    random = np.random.default_rng(0)
    vectors, speakers = _simulate(2 * _LDA_DIM * _UTTERANCES_OF_SPEAKER, random)
    settings = BackendSettings(kind="plda", lda_dim=_LDA_DIM)
    backend = train_backend(settings, lambda: [(vectors, speakers)])
    backend.save(_BACKEND / "ours")
    write_kaldi_backend(_BACKEND, backend)
    trials, xvectors = inputs.scaled(_TRIALS, 1000), inputs.scaled(_XVECTORS, 100)
    idle = _write_list(Path("few-trials"), 300, 20, random)
    full = _write_list(Path("trials"), trials, xvectors, random)
    work = f"{trials:,} trials of {xvectors:,} x-vectors, at {_LDA_DIM} dimensions"
    return StageBenchmark(work, [Side("ours", _ours), Side("kaldi", _kaldi)], idle, full, _check)


def _simulate(count: int, random: np.random.Generator) -> tuple[Float32s, list[str]]:
    speakers = np.arange(count) // _UTTERANCES_OF_SPEAKER
    means = random.standard_normal((speakers[-1] + 1, _DIM), dtype=np.float32)
    vectors = means[speakers] + 2 * random.standard_normal((count, _DIM), dtype=np.float32)
    return vectors, [f"id{10_000 + speaker}" for speaker in speakers]


def _write_list(folder: Path, trials: int, count: int, random: np.random.Generator) -> Path:
    vectors, speakers = _simulate(count, random)
    videos = map("".join, random.choice(list(string.ascii_letters + string.digits), (count, 11)))
    ids = [f"{speaker}/{video}/00001.wav" for speaker, video in zip(speakers, videos, strict=True)]
    utterances = (
        Utterance(*row, "", AudioSource(row[0])) for row in zip(ids, speakers, strict=True)
    )
    write_utterances(folder / "utterances.tsv", utterances)
    seconds = np.full(count, 8.0)
    write_xvector_shard(folder / "shard", SOURCE, ids, speakers, seconds, {EMBEDDING: vectors})
    write_vectors(folder / "xvector.ark", folder / "xvector.scp", zip(ids, vectors, strict=True))
    lines = (
        f"{ids[enroll]} {ids[test]} {'non' * (speakers[enroll] != speakers[test])}target"
        for enroll, test in _pairs(trials, count, random)
    )
    write_lines(folder / "list.txt", lines)
    return folder


def _pairs(trials: int, count: int, random: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Distinct pairs, in the order of their first side as in VoxCeleb's lists."""
    chosen = np.sort(random.choice(count * (count - 1), trials, replace=False))
    enroll, distance = np.divmod(chosen, count - 1)
    return zip(enroll.tolist(), ((enroll + 1 + distance) % count).tolist(), strict=True)


def _ours(given: Path, out: Path) -> str:
    tables, dataset = [given / "utterances.tsv"], Selection(source=SOURCE)
    resolve = job(
        *("resolve_trials", out),
        trials=given / "list.txt",
        enroll_tables=tables,
        test_tables=tables,
        output=out / "resolved",
        enroll=SOURCE,
        test=SOURCE,
    )
    score = job(
        *("score_trials", out),
        trials=out / "resolved",
        backend=_BACKEND / "ours",
        shards=[given / "shard"],
        layer=EMBEDDING,
        output=out / "scores.txt",
        durations=out / "durations",
        enroll=dataset,
        test=dataset,
    )
    return f"{resolve}\n{score}"


def _kaldi(given: Path, out: Path) -> str:
    vectors = (
        f"'ark:ivector-subtract-global-mean {_BACKEND / MEAN} ark:{given}/xvector.ark ark:- |"
        f" transform-vec {_BACKEND / TRANSFORM} ark:- ark:- |"
        " ivector-normalize-length ark:- ark:- |'"
    )
    return (
        f"ivector-plda-scoring --normalize-length=true {_BACKEND / PLDA} {vectors} {vectors}"
        f""" 'cut -d " " -f 1,2 {given}/list.txt |' {out}/scores.txt"""
    )


def _check(outs: Mapping[str, Path]) -> str:
    ours, theirs = (outs[side] / "scores.txt" for side in ("ours", "kaldi"))
    scores = []
    with ours.open() as our_lines, theirs.open() as their_lines:
        for number, lines in enumerate(zip_longest(our_lines, their_lines, fillvalue="")):
            if number % _CHECK_EVERY == 0 or not all(lines):
                our_cells, their_cells = (line.split() for line in lines)
                require_equal(f"trial {number + 1}", our_cells[:2], their_cells[:2])
                scores.append((float(our_cells[2]), float(their_cells[2])))
    return require_close("scores", relative_error(*np.array(scores).T), 1e-3)
