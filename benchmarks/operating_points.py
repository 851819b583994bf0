"""The false-accept rate that `--false-accept` really gives, on speakers that dev does not have.

XVECTORS is an scp file of the system's x-vectors of those speakers, with ids like
speaker/session/file: from results/xvectors, or from `xvecflow embed SYSTEM SPEECH/test -o x.ark`.
"""

import argparse
from pathlib import Path

import kaldi_native_io
import numpy as np

from xvecflow.analysis.operating_points import errors_at
from xvecflow.arrays import Float32s
from xvecflow.backend.backend import Backend
from xvecflow.corpus.trials.lists import read_trials
from xvecflow.recognition.false_accepts import Thresholds, parse_false_accept
from xvecflow.recognition.stored import read_system

PEOPLE, GALLERIES, RECORDINGS = 20, 200, (1, 3, 8)


def verify_list(backend: Backend, xvectors: dict[str, Float32s], path: Path, at: float) -> None:
    trials, vectors = read_trials(path), np.array(list(xvectors.values()))
    rows = {name: row for row, name in enumerate(xvectors)}
    sides = ([rows[name] for name in side] for side in (trials.enroll, trials.test))
    scores = backend.score(vectors, np.ones(len(vectors)), vectors, *sides)
    errors = errors_at(at, scores, np.array(trials.labels))
    print(f"verify on {path.name}: {errors.false_accept_rate:.2%} false accepts, ", end="")
    print(f"{errors.miss_rate:.1%} misses")


def try_galleries(
    backend: Backend, xvectors: dict[str, Float32s], size: int, thresholds: dict[str, float]
) -> None:
    """Enroll people on recordings of one session. Their other sessions and all strangers try."""
    vectors, random = np.array(list(xvectors.values())), np.random.default_rng(0)
    speakers = np.array([name.split("/")[0] for name in xvectors])
    sessions = np.array([name.rpartition("/")[0] for name in xvectors])
    rates: dict[str, list[tuple[float, ...]]] = {name: [] for name in thresholds}
    for _ in range(GALLERIES):
        people = random.choice(np.unique(speakers), PEOPLE, replace=False)
        used = [random.choice(sessions[speakers == each]) for each in people]
        rows = [random.permutation(np.flatnonzero(sessions == each))[:size] for each in used]
        models = np.array([vectors[each].mean(axis=0) for each in rows])
        scores = backend.score_matrix(models, list(map(len, rows)), vectors)
        strangers = ~np.isin(speakers, people)
        returning = ~strangers & ~np.isin(sessions, used)
        named_rightly = people[scores.argmax(axis=0)] == speakers
        for name, threshold in thresholds.items():
            accepted = scores >= threshold
            let_in = accepted.any(axis=0)
            missed = ~(let_in & named_rightly)[returning]
            rates[name].append(
                (accepted[:, strangers].mean(), let_in[strangers].mean(), missed.mean())
            )
    for name, found in rates.items():
        pairwise, let_in, missed = np.mean(found, axis=0)
        low, high = np.quantile(np.array(found)[:, 1], (0.05, 0.95))
        print(
            f"  {name:<28} comparisons accepted {pairwise:6.2%}   strangers let in {let_in:6.2%} "
            f"({low:.2%} to {high:.2%} in nine galleries of ten)   enrolled missed {missed:5.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", type=Path, help="a system with dev scores")
    parser.add_argument("xvectors", type=Path)
    parser.add_argument("trials", type=Path, help="a labelled list of the same ids")
    parser.add_argument("--false-accept", default="1%")
    arguments = parser.parse_args()
    stored, rate = read_system(arguments.system), parse_false_accept(arguments.false_accept)
    find = Thresholds(arguments.system, stored.dev_scores).find
    with kaldi_native_io.SequentialFloatVectorReader(f"scp:{arguments.xvectors}") as table:
        xvectors = {key: np.array(vector) for key, vector in table}
    verify_list(stored.backend, xvectors, arguments.trials, find(rate))
    for size in RECORDINGS:
        print(f"{PEOPLE} people, each enrolled on up to {size}:")
        thresholds = {
            "verify, for one recording": find(rate),
            "verify": find(rate, 1, [size]),
            "identify, for one recording": find(rate, PEOPLE),
            "identify": find(rate, PEOPLE, [size]),
        }
        try_galleries(stored.backend, xvectors, size, thresholds)


if __name__ == "__main__":
    main()
