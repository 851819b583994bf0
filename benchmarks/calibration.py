"""Compare forms of calibration on dev, each fitted without the speakers that it is tried on.

RESULTS is the results folder of a run with `calibration.quality` and `calibration.conditions`.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float64s
from xvecflow.backend.calibration import fit_calibration
from xvecflow.backend.evaluation import costs
from xvecflow.corpus.trials.resolved import ResolvedTrials
from xvecflow.formats.scores import read_scores, read_trial_quality
from xvecflow.metrics.detection import min_dcf

FOLDS = 7


class Form(NamedTuple):
    prior: float = 0.5
    penalty: bool = True
    floor: bool = False
    copies: bool = False
    quality: bool = False
    leaves_out: bool = False


FORMS = {
    "a line": Form(),
    "a line, no penalty": Form(penalty=False),
    "a line, prior 0.01": Form(prior=0.01),
    "a line, without --odd": Form(leaves_out=True),
    "floor": Form(floor=True),
    "floor, conditions": Form(floor=True, copies=True),
    "floor, conditions, quality": Form(floor=True, copies=True, quality=True),
    "the same, prior 0.1": Form(0.1, floor=True, copies=True, quality=True),
    "the same, no floor": Form(0.1, copies=True, quality=True),
}


def held_out_llrs(
    form: Form, trials: ResolvedTrials, scores: Float64s, quality: NDArray[Any], odd: list[str]
) -> Float64s:
    """`scores` and `quality` have a row for the clean list, and then one for each copy."""
    assert trials.labels is not None
    sides = trials.enroll, trials.test
    speakers = sorted({*trials.enroll.speakers, *trials.test.speakers}, key=lambda s: (len(s), s))
    enroll, test = (
        np.array([speakers.index(s) % FOLDS for s in e.speakers])[e.of_trial] for e in sides
    )
    is_odd = [
        np.array([u[0].startswith(tuple(odd)) for u in e.utterances])[e.of_trial] for e in sides
    ]
    usable, lists = ~(np.any(is_odd, axis=0) & form.leaves_out), len(scores) if form.copies else 1
    llrs = np.empty_like(scores)
    for fold in range(FOLDS):
        kept, tried = (enroll != fold) & (test != fold) & usable, test == fold
        fitted = fit_calibration(
            scores[:lists, kept].ravel(),
            np.tile(trials.labels[kept], lists),
            "dev",
            len(speakers) - len(speakers[fold::FOLDS]) if form.penalty else 1e6,
            form.prior,
            floor=form.floor,
            quality=np.vstack(list(quality[:lists, kept])) if form.quality else None,
            is_copy=np.arange(lists * kept.sum()) >= kept.sum(),
        )
        assert fitted
        llrs[:, tried] = fitted.llrs(scores[:, tried], quality=quality[:, tried])
    return llrs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("system", help="as model/layer/backend")
    parser.add_argument("--odd", nargs="*", default=[], help="how the ids of odd recordings begin")
    given = parser.parse_args()
    trials = ResolvedTrials.load(given.results / "work/trials/dev.safetensors")
    assert trials.labels is not None
    folder, work = (given.results / each / given.system for each in ("scores", "work/evaluations"))
    names = ["dev", *sorted(each.stem for each in folder.glob("dev-*.txt"))]
    scores = np.array([read_scores(folder / f"{name}.txt") for name in names])
    quality = np.array([read_trial_quality(work / f"{name}.durations") for name in names])
    print("Cllr (and how far above its minimum):", *names, "then clean actDCF and minDCF", sep="  ")
    for name, form in FORMS.items():
        llrs = held_out_llrs(form, trials, scores, quality, given.odd)
        found = [each for row in llrs if (each := costs(row, trials.labels))]
        cells = [f"{each.cllr:.3f} ({each.cllr - each.min_cllr:.3f})" for each in found]
        print(f"{name:28}", *cells, f"{found[0].act_dcf:.2f} {min_dcf(llrs[0], trials.labels):.2f}")


if __name__ == "__main__":
    main()
