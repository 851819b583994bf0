"""Kaldi and xvecflow each train their own LDA and PLDA on the same x-vectors."""

import numpy as np
import pytest
from backend.speaker_world import make_world, score_all, train

from xvecflow.formats.kaldi_io import write_vectors

UNEQUAL = [1] * 25 + [2, 3, 5, 8, 13, 21, 40] * 5
LIKE_THE_REAL_SET = [1] * 221 + [29] * 82 + [30]
ENROLLED = [1, 1, 2, 3, 3, 7, 20, 1]


class KaldiRecipe:
    """The commands of the sitw and sre16 recipes."""

    def __init__(self, kaldi, folder):
        self.folder = folder
        self.run = lambda command: kaldi(*command.split(), cwd=folder)

    def add(self, name, vectors, speakers):
        utterances = [f"u{number}" for number in range(len(vectors))]
        stem = self.folder / name
        items = zip(utterances, vectors, strict=True)
        write_vectors(stem.with_suffix(".ark"), stem.with_suffix(".scp"), items)
        pairs = list(zip(utterances, speakers, strict=True))
        stem.with_suffix(".utt2spk").write_text("".join(f"{u} {s}\n" for u, s in pairs))
        lines = [
            " ".join([speaker, *(u for u, s in pairs if s == speaker)]) + "\n"
            for speaker in sorted(set(speakers))
        ]
        stem.with_suffix(".spk2utt").write_text("".join(lines))
        self.run(f"ivector-mean scp:{name}.scp {name}.mean")

    def prepare(self, name, mean, lda_dim):
        self.run(f"ivector-subtract-global-mean {mean}.mean ark:{name}.ark ark:centred")
        if name == "train" and lda_dim:
            options = f"--total-covariance-factor=0.0 --dim={lda_dim}"
            self.run(f"ivector-compute-lda {options} ark:centred ark:train.utt2spk lda")
        if lda_dim:
            self.run("transform-vec lda ark:centred ark:projected")
        source = "projected" if lda_dim else "centred"
        self.run(f"ivector-normalize-length ark:{source} ark:{name}.ready")

    def scores(self, models, tests, kind, lda_dim, mean="train", iterations=10, adapt=None):
        self.run("ivector-mean ark:enroll.spk2utt scp:enroll.scp ark:models.ark ark:counts")
        self.prepare("train", "train", lda_dim)
        self.prepare("models", mean, lda_dim)
        self.prepare("test", mean, lda_dim)
        trials = [f"s{model} u{test}\n" for model in range(models) for test in range(tests)]
        (self.folder / "trials").write_text("".join(trials))
        sides = "ark:models.ready ark:test.ready"
        if kind == "plda":
            options = f"--num-em-iters={iterations}"
            self.run(f"ivector-compute-plda {options} ark:train.spk2utt ark:train.ready plda")
            if adapt is not None:
                self.prepare("domain", mean, lda_dim)
                self.run(f"ivector-adapt-plda {adapt} plda ark:domain.ready plda")
            options = "--normalize-length=true --num-utts=ark:counts"
            printed = self.run(f"ivector-plda-scoring {options} plda {sides} trials -")
        else:
            printed = self.run(f"ivector-compute-dot-products trials {sides} -")
        return np.array(printed.split()[2::3], dtype=float).reshape(models, tests)


def both_scores(recipe, world, sizes, kind="plda", lda_dim=20, recentre=False, iterations=10):
    training = world.draw(sizes)
    vectors, speakers = world.draw([count + 4 for count in ENROLLED])
    own = [vectors[np.equal(speakers, f"s{n}")] for n in range(len(ENROLLED))]
    enroll, test = [rows[4:] for rows in own], np.concatenate([rows[:4] for rows in own])
    recipe.add("train", *training)
    recipe.add("enroll", np.concatenate(enroll), np.repeat(sorted(set(speakers)), ENROLLED))
    recipe.add("test", test, ["all"] * len(test))
    mean = "test" if recentre else "train"
    theirs = recipe.scores(len(enroll), len(test), kind, lda_dim, mean, iterations)

    center = test.mean(axis=0) if recentre else None
    backend = train(*training, center, kind=kind, lda_dim=lda_dim, plda_iterations=iterations)
    assert backend.notes == ()
    models = np.array([rows.mean(axis=0) for rows in enroll])
    return score_all(backend, models, test, ENROLLED), theirs


@pytest.fixture
def recipe(kaldi, tmp_path):
    return KaldiRecipe(kaldi, tmp_path)


def assert_agree(ours, theirs):
    assert np.abs(ours - theirs).max() < 1e-3 * theirs.std()


@pytest.mark.parametrize(
    "options",
    [{}, {"lda_dim": 0}, {"lda_dim": 32}, {"recentre": True}, {"iterations": 2}],
    ids=str,
)
def test_plda_with_unequal_speakers_and_enrollments(recipe, options):
    assert_agree(*both_scores(recipe, make_world(32, "channels"), UNEQUAL, **options))


def test_plda_on_a_set_shaped_like_the_real_one(recipe):
    assert_agree(*both_scores(recipe, make_world(512), LIKE_THE_REAL_SET, lda_dim=200))


def test_plda_where_kaldi_floors_the_covariance(recipe):
    world = make_world(32, "channels")
    scales = np.geomspace(1, 1e-4, 32)
    world.between, world.within = world.between * scales, world.within * scales
    assert_agree(*both_scores(recipe, world, UNEQUAL, lda_dim=28))


@pytest.mark.parametrize(
    ("options", "settings", "mean"),
    [
        ("", {}, "domain"),
        (
            "--within-covar-scale=0.75 --between-covar-scale=0.25",
            {"adapt_within_scale": 0.75, "adapt_between_scale": 0.25},
            "train",
        ),
    ],
    ids=["defaults", "sre16 scales and another centre"],
)
def test_adapted_plda(recipe, options, settings, mean):
    training = make_world(32, "channels").draw(UNEQUAL)
    other = make_world(32, "channels", seed=1)
    domain, enroll, test = (other.draw([1] * count)[0] + 0.3 for count in (90, 8, 20))
    recipe.add("train", *training)
    recipe.add("domain", domain, ["all"] * len(domain))
    recipe.add("enroll", enroll, [f"s{n}" for n in range(len(enroll))])
    recipe.add("test", test, ["all"] * len(test))
    theirs = recipe.scores(len(enroll), len(test), "plda", 20, mean, adapt=options)
    center = training[0].mean(axis=0) if mean == "train" else None
    backend = train(*training, center, adapt=domain, lda_dim=20, **settings)
    assert_agree(score_all(backend, enroll, test), theirs)


@pytest.mark.parametrize(("lda_dim", "size"), [(0, 32), (20, 20)])
def test_cosine(recipe, lda_dim, size):
    ours, theirs = both_scores(recipe, make_world(32, "channels"), UNEQUAL, "cosine", lda_dim)
    assert_agree(ours, theirs / size)
