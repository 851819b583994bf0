"""One config with two models, two layers and both back ends, on data as users have it."""

import re
import shutil
import zipfile
from itertools import product
from pathlib import Path

import kaldi_native_io
import numpy as np
import pytest
import soundfile
import torch
from projects import QUICK, Project, all_pairs, voices, voxceleb_list
from scipy.special import expit
from scipy.stats import zscore
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss, roc_curve

from xvecflow.analysis.usage import read_timing
from xvecflow.audio.loader import AudioLoader
from xvecflow.audio.source import AudioSource
from xvecflow.backend.backend import Backend, train_backend
from xvecflow.backend.calibration import Durations
from xvecflow.backend.evaluation import read_choice
from xvecflow.config.backends import BackendSettings
from xvecflow.config.model_card import read_features
from xvecflow.extraction.extractor import Extractor
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.scores import read_durations
from xvecflow.formats.xvectors import XvectorShard
from xvecflow.models.weights import load_network
from xvecflow.system.stage import read_calibration
from xvecflow.workflow.unused import find_unused

ODD_ID = "voice200/session0/Zoë's $(touch pwned) {x} 1e5.WAV"
BAD_AUDIO = {"empty.wav": "empty", "cut.wav": "truncated", "hush.wav": "silent"}
LAYERS = {"small": ["tdnn6.affine", "tdnn6.batchnorm"], "kaldi": ["embed.affine", "last.affine"]}
PLDA = {"data": "long", "lda_dim": 8, "copies": "corrupted", "adapt": "dev", "cohort": True}

XCONFIG = """
input dim=23 name=input  # the data has 20
relu-batchnorm-layer name=frames input=Append(-2,0,2) dim=32
stats-layer name=stats config=mean+stddev(0:1:1:${max_chunk_size})
relu-renorm-layer name=embed dim=16 input=stats
relu-batchnorm-layer name=last dim=12
output-layer name=output include-log-softmax=true dim=7361
"""


def write_kaldi_directory(folder, audio, ids):
    """Each recording comes through a command, and is cut in two."""
    folder.mkdir()
    files = {"wav.scp": [], "segments": [], "utt2spk": []}
    for number, name in reversed(list(enumerate(ids))):
        files["wav.scp"].append(f"r{number} cat '{audio / name}' |")
        for half, times in enumerate(["0 0.7", "0.5 1.2"]):
            files["segments"].append(f"r{number}-{half} r{number} {times}")
            files["utt2spk"].append(f"r{number}-{half} {name.split('/')[0]}")
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results") / "my work; $HOME"
    test = folder / "tést {set}"
    write_kaldi_directory(folder / "train", folder / "audio", voices(folder / "audio", 24))
    dev = voices(folder / "dev", 5, 100)
    rows = "".join(f"dev/{name};{name.split('/')[0]};mic{name[-5]}\r\n" for name in dev)
    (folder / "dev.csv").write_text("Dev set\r\nPath;Speaker;Device\r\n" + rows, "utf-16")
    people = [f"voice{number}" for number in (*range(100, 105), *range(200, 206))]
    (folder / "spk2gender").write_text("".join(f"{n} {'fm'[int(n[-1]) % 2]}\n" for n in people))
    ids = voices(test, 6, 200)
    shutil.copy(test / ids[0], test / ODD_ID)
    (test / "voice200/empty.wav").touch()
    (test / "voice200/cut.wav").write_bytes((test / ids[0]).read_bytes()[:9000])
    soundfile.write(test / "voice200/hush.wav", np.zeros(16000), 16000)
    (test / "voice200/notes.txt").write_text("not audio")
    pairs = [*all_pairs(ids), (True, ids[0], "voice200/empty.wav")]
    (folder / "test.txt").write_text(voxceleb_list(pairs).replace(".wav", ".m4a"))
    (folder / "models.txt").write_text(f"A {ids[0]} {ids[1]} {ids[2]}\nB {ids[4]}\n")
    (folder / "ask.tsv").write_text(f"A\t{ODD_ID}\nB\t{ids[3]}\nA\t{ids[9]}\n")
    (folder / "net.xconfig").write_text(XCONFIG)
    (folder / "extract.config").write_text("output-node name=output input=embed.affine\n")
    config = QUICK | {
        "allow_commands": True,
        "egs": {"min_frames": 40, "max_frames": 60},
        "datasets": {
            "train": "train",
            "long": {"from": "train", "longest": 180},
            "dev": "dev.csv",
            "test": test.name,
        },
        "trials": {
            "dev": {},
            "test": "test.txt",
            "ask": {
                "list": "ask.tsv",
                "test": "test",
                "enrollments": "models.txt",
                "tune_on": False,
            },
        },
        "models": {
            "small": {"extract": LAYERS["small"]},
            "kaldi": {
                "network": "net.xconfig",
                "extract": ["extract.config", "last.affine"],
                "features": {"kind": "mfcc", "num_ceps": 20},
                "train": {"loss": "softmax"},
            },
        },
        "backends": {"plda": PLDA, "cosine": {"center": "dev"}},
        "calibration": {"duration": True},
        "metadata": "spk2gender",
        "fusions": {"both": ["small", "kaldi/last.affine/cosine"]},
    }
    project = Project(folder, config)
    return project, project.run(cores=2), pairs


def xvectors(project, model, layer, dataset):
    scp = project.results / f"xvectors/{model}/{layer}/{dataset}/xvector.scp"
    with kaldi_native_io.SequentialFloatVectorReader(f"scp:{scp}") as reader:
        return {key: np.array(vector) for key, vector in reader}


def score_lines(project, model, layer, backend, trials, kind="txt"):
    text = (project.results / f"scores/{model}/{layer}/{backend}/{trials}.{kind}").read_text()
    return [(a, b, float(score)) for a, b, score in map(str.split, text.splitlines())]


def closing_summary(output):
    return output.partition("* the model's system")[2].partition("Report: ")[0]


def test_the_console_shows_stages_and_ends_with_each_kind_of_warning_once(run):
    project, output, _ = run
    during, _, closing = output.partition("Report: ")
    assert "Stages: data, features, augmentation, egs, training, extraction, back ends" in during
    assert len(during.partition("trials  model")[0].splitlines()) < 100
    assert not re.search(r"localrule|steps \(|Job stats|eligible for caching", output)
    (snakemake_log,) = sorted(project.folder.glob(".snakemake/log/*"))[:1]
    assert "localrule train_network:" in snakemake_log.read_text()
    shares = [int(share) for share in re.findall(r"^run \[.*\] +(\d+)%", during, re.M)]
    assert (shares[0], shares[-1]) == (0, 100)
    assert shares == sorted(shares)
    assert re.search(r"^training small \[#+\] 100%", during, re.M)

    # Each of two models has two layers and two back ends, and a job scores the list for each.
    unscored = "trials have audio that was skipped"
    assert during.count(unscored) == closing.count(unscored) == 1
    assert "(8 like this, in results/logs/score_trials/" in closing
    assert "7361" in closing
    assert not list(project.results.rglob("*.progress.json"))


def test_one_table_compares_models_layers_and_back_ends(run):
    project, output, _ = run
    rows = project.table("metrics.tsv")
    assert list(rows[0])[:6] == ["model", "layer", "backend", "trials", "eer", "min_dcf"]
    assert sorted(tuple(row.values())[:4] for row in rows) == sorted(
        (model, *rest)
        for model, layers, backends in [
            *((*each, ["plda", "cosine"]) for each in LAYERS.items()),
            ("both", ["all"], ["fusion"]),
        ]
        for rest in product(layers, backends, ["dev", "test", "ask"])
    )
    assert {row["eer"] for row in rows if row["trials"] == "ask"} == {""}
    assert {row["synthetic"] for row in rows} == {"no"}
    assert f"Report: {project.results / 'report.html'}" in output
    assert output.count("tdnn6.batchnorm  cosine") == 3


def test_scores_follow_the_list_and_give_the_tables_eer(run):
    project, _, pairs = run
    labels = [label for label, *_ in pairs]
    written = [tuple(name.replace(".wav", ".m4a") for name in pair) for _, *pair in pairs]
    for row in project.table("metrics.tsv"):
        if row["trials"] == "test":
            lines = score_lines(project, *list(row.values())[:4])
            assert [line[:2] for line in lines] == written
            false_alarm, hit, _ = roc_curve(labels, [line[2] for line in lines])
            eer = np.interp(0, false_alarm - (1 - hit), false_alarm)
            assert float(row["eer"]) == pytest.approx(100 * eer, abs=0.01)
            assert float(row["eer_low"]) <= float(row["eer"]) <= float(row["eer_high"])


def test_bad_audio_is_listed_counted_and_never_a_match(run):
    project, output, _ = run
    skipped = project.table("data/test/skipped.tsv")
    assert {row["utterance"][9:]: row["reason"].split(":")[0] for row in skipped} == BAD_AUDIO
    assert len(project.table("data/test/utterances.tsv")) == 25
    assert "test: 3 skipped" in closing_summary(output)
    assert "test: 1 trials have skipped audio" in closing_summary(output)
    assert score_lines(project, "small", "tdnn6.affine", "cosine", "test")[-1][2] == -1e30
    assert "voice200/hush.wav" in (project.results / "report.html").read_text()


def test_an_enrollment_is_the_mean_of_its_utterances(run):
    project, *_ = run
    test, dev = (xvectors(project, "kaldi", "embed.affine", name) for name in ("test", "dev"))
    center = np.mean(list(dev.values()), axis=0)
    names = [f"voice200/session{s}/voice200-{s}-{n}.wav" for s, n in [(0, 0), (0, 1), (1, 0)]]
    model = np.mean([test[name] for name in names], axis=0) - center
    probe = test[ODD_ID.replace(" ", "%20")] - center
    cosine = model @ probe / np.linalg.norm(model) / np.linalg.norm(probe)
    first = score_lines(project, "kaldi", "embed.affine", "cosine", "ask")[0]
    assert first == ("A", ODD_ID.replace(" ", "%20"), pytest.approx(cosine, abs=1e-4))
    assert not list(project.folder.rglob("pwned"))


def test_the_data_overrules_literal_sizes_with_both_numbers(run):
    project, output, _ = run
    warnings = [line for line in output.splitlines() if line.startswith("WARNING")]
    for literal, actual in [("23", "20"), ("7361", "24")]:
        assert any(literal in line and actual in line for line in warnings)
    assert "dim=7361" not in (project.results / "models/kaldi/network.xconfig").read_text()


def test_a_derived_dataset_shares_its_parents_features(run):
    project, *_ = run
    assert len(xvectors(project, "small", "tdnn6.affine", "long")) == 180
    assert len(list(project.results.glob("features/*-byte-*"))) == 2


@pytest.mark.parametrize("model", LAYERS)
def test_a_moved_system_is_the_best_on_dev_and_gives_the_same_scores(run, tmp_path, model):
    project, _, pairs = run
    system = shutil.copytree(project.results / "systems" / model, tmp_path / "elsewhere")
    choice, features = read_choice(system), read_features(system)
    dev = [r for r in project.table("metrics.tsv") if (r["model"], r["trials"]) == (model, "dev")]
    (chosen,) = (row for row in dev if row["chosen"] == "yes")
    assert float(chosen["eer"]) == min(float(row["eer"]) for row in dev)
    assert (choice.layer, choice.backend) == (chosen["layer"], chosen["backend"])
    assert f"input={choice.layer}" in (system / "extract.config").read_text()

    files = [AudioSource(str(project.folder / "tést {set}" / name)) for name in pairs[0][1:]]
    frames = [FrontEnd(features)(AudioLoader(16000).load(file).samples).values for file in files]
    extractor = Extractor(load_network(system), [choice.layer], torch.device("cpu"))
    a, b = (each[choice.layer][None] for each in extractor.extract(frames))
    stored = xvectors(project, model, choice.layer, "test")[pairs[0][1]]
    np.testing.assert_allclose(a[0], stored, atol=1e-5 * np.abs(stored).max())
    zero = np.zeros(1, int)
    (score,) = Backend.load(system / "backend.safetensors").score(a, zero + 1, b, zero, zero)
    expected = score_lines(project, model, choice.layer, choice.backend, "test")[0][2]
    assert score == pytest.approx(expected, abs=1e-3)
    seconds = [soundfile.info(file.location).duration for file in files]
    expected = score_lines(project, model, choice.layer, choice.backend, "test", "llr")[0][2]
    found = read_calibration(system).llrs(score, Durations(*seconds))
    assert found == pytest.approx(expected, abs=1e-2)


def test_ratios_lie_beside_the_scores_and_give_the_tables_costs(run):
    project, output, pairs = run
    labels = np.array([label for label, *_ in pairs])
    for row in project.table("metrics.tsv"):
        names = list(row.values())[:4]
        assert row["calibrated_on"] == ("" if row["trials"] == "ask" else "dev")
        if row["trials"] == "ask":
            assert row["act_dcf"] == row["cllr"] == row["min_cllr"] == ""
        elif row["trials"] == "test":
            lines = score_lines(project, *names, "txt" if row["model"] == "both" else "llr")
            llrs = np.array([line[2] for line in lines])
            assert llrs[-1] == -1e30
            weights = np.where(labels[:-1], 1 / labels[:-1].sum(), 1 / (~labels).sum())
            bits = log_loss(labels[:-1], expit(llrs[:-1]), sample_weight=weights) / np.log(2)
            assert float(row["cllr"]) == pytest.approx(bits, abs=1e-3)
            cost = np.mean(llrs[labels] <= np.log(99)) + 99 * np.mean(llrs[~labels] > np.log(99))
            assert float(row["act_dcf"]) == pytest.approx(cost, abs=1e-3)
    assert not list(project.results.rglob("ask.llr"))
    assert "Calibration was fitted on dev" in closing_summary(output)


def test_a_fusion_weighs_the_chosen_system_and_the_named_one(run):
    project, *_ = run
    choice = read_choice(project.results / "systems/small")
    members = [("small", choice.layer, choice.backend), ("kaldi", "last.affine", "cosine")]

    def columns(trials):
        systems = [*members, ("both", "all", "fusion")]
        scores = [[line[2] for line in score_lines(project, *each, trials)] for each in systems]
        stored = project.results.joinpath("work/evaluations", *members[0], f"{trials}.durations")
        return np.vstack([np.sort(read_durations(stored), axis=0), scores])

    _, _, *theirs, fused = columns("ask")
    np.testing.assert_allclose(fused, zscore(theirs, axis=1).mean(axis=0))
    # The weights that dev's own ratios show must also give those of test.
    dev, test = columns("dev"), columns("test")[:, :-1]
    test[:2], dev[:2] = np.log(test[:2].clip(dev[:2].min(), dev[:2].max())), np.log(dev[:2])
    fit = LinearRegression().fit(dev[:-1].T, dev[-1])
    assert fit.coef_[2:].max() > 0
    np.testing.assert_allclose(fit.predict(test[:-1].T), test[-1], atol=1e-6)


def test_a_back_end_gets_its_copies_its_adaptation_data_and_its_cohort(run):
    project, *_ = run
    layer, long = "tdnn6.affine", xvectors(project, "small", "tdnn6.affine", "long")
    (path,) = project.results.glob("work/xvectors/small/*-augmented-*/*")
    copies = XvectorShard(path)
    assert sorted(copies.utterances) == sorted(long)
    speakers = dict(zip(copies.utterances, copies.speakers, strict=True))
    clean = np.array([*long.values()]), [speakers[name] for name in long]
    dev = np.array([*xvectors(project, "small", layer, "dev").values()])
    expected = train_backend(
        BackendSettings(kind="plda", **PLDA),
        lambda: [clean, (copies.vectors(layer), copies.speakers)],
        adapt=lambda: [(dev, [""] * len(dev))],
        cohort=lambda: [clean],
    )
    found = Backend.load(project.results / f"work/backends/small/{layer}/plda.safetensors")
    scores = [each.score_matrix(dev, np.ones(len(dev)), dev) for each in (found, expected)]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_changing_calibration_fusion_or_copies_reruns_only_what_follows(run):
    project, *_ = run
    report = {"write_metrics": 1, "analyse_errors": 1, "write_report": 1}
    evaluation = {"evaluate_scores": 16, "choose_system": 2, "fuse_scores": 3}
    for change, expected in [
        ({"fusions": {"both": ["small", "kaldi"]}}, {"fuse_scores": 3}),
        ({"calibration": {"prior": 0.1}}, evaluation),
    ]:
        assert Project(project.folder, project.config | change).would_run() == expected | report
    backends = project.config["backends"] | {"plda": PLDA | {"copies": "all"}}
    jobs = Project(project.folder, project.config | {"backends": backends}).would_run()
    scoring = {"train_backend": 4, "score_trials": 12, "evaluate_uncalibrated": 4}
    assert jobs == report | evaluation | scoring | {"evaluate_scores": 8, "extract_xvectors": 2}
    assert find_unused(project.folder) == sorted(project.results.glob("trained/*/checkpoints"))


def test_the_analysis_covers_every_system_on_the_labelled_lists(run):
    project, *_ = run
    rated = {tuple(r.values())[:4]: r for r in project.table("metrics.tsv") if r["eer"]}
    groups = project.table("analysis/groups.tsv")
    key = ("model", "layer", "backend", "trials")
    whole = {tuple(map(r.get, key)): r["eer"] for r in groups if r["by"] == "all"}
    assert whole == {system: row["eer"] for system, row in rated.items()}
    assert {r["group"] for r in groups if r["by"] == "gender"} == {"f", "m", "(different)"}
    devices = {(r["trials"], r["group"]) for r in groups if r["by"] == "Device"}
    assert devices == {("dev", "mic0"), ("dev", "mic1"), ("dev", "mic0 + mic1")}
    assert len(project.table("analysis/differences.tsv")) == 2 * (9 * 8 // 2)
    worst = project.table("analysis/worst_trials.tsv")
    assert all(Path(r[side]).is_file() for r in worst for side in ("enroll_audio", "test_audio"))

    identified = {tuple(map(r.get, key)): r for r in project.table("analysis/identification.tsv")}
    assert identified.keys() == {system for system in rated if system[0] != "both"}
    system = ("kaldi", "last.affine", "plda")
    vectors = xvectors(project, *system[:2], "test")
    vectors = np.array([vectors[name] for name in sorted(vectors) if "Zo" not in name])
    by_session = vectors.reshape(6, 2, 2, -1)
    backend = Backend.load(project.results / "work/backends/kaldi/last.affine/plda.safetensors")
    scores = backend.score_matrix(by_session[:, 0].mean(1), [2] * 6, np.vstack(by_session[:, 1]))
    rate = 100 * np.mean(scores.argmax(0) == np.arange(12) // 2)
    assert float(identified[*system, "test"]["rank1"]) == pytest.approx(rate, abs=1e-3)


def test_the_report_counts_the_time_of_every_job(run):
    project = run[0]
    unlisted = ("open_gate", "write_metrics", "analyse_errors", "write_report")
    logs = [
        log
        for log in (project.results / "logs").rglob("*.log")
        if not log.relative_to(project.results / "logs").parts[0].startswith(unlisted)
    ]
    assert all(map(read_timing, logs))
    page = (project.results / "report.html").read_text()
    assert re.search(r">total</th>\s*<td[^>]*>(\d+)<", page)[1] == str(len(logs))
    assert "not known" not in page


def test_kaldi_reads_the_xvectors(run, kaldi):
    project, *_ = run
    folder = project.results / "xvectors/kaldi/last.affine/test"
    for table in ("ark:xvector.ark", "scp:xvector.scp"):
        lines = kaldi("copy-vector", table, "ark,t:-", cwd=folder).splitlines()
        assert [len(line.split()) for line in lines] == [1 + 12 + 2] * 25
    assert (folder / "extract.config").read_text() == "output-node name=output input=last.affine\n"


def test_snakemakes_own_report_holds_ours(run, tmp_path):
    project, *_ = run
    project.run("--report", tmp_path / "report.zip")
    names = zipfile.ZipFile(tmp_path / "report.zip").namelist()
    assert {"metrics.tsv", "history.tsv", "skipped.tsv"} <= {n.rpartition("/")[2] for n in names}
