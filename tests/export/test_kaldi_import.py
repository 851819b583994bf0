import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from conftest import unavailable
from export.model_folders import (
    DIM,
    as_text,
    init_nnet3,
    narrowed,
    our_model,
    our_xvectors,
    printed_vectors,
    random_features,
    relative_errors,
    train_nnet3,
    write_table,
)
from features.signals import bursts

from xvecflow.backend.backend import Backend
from xvecflow.backend.evaluation import read_choice
from xvecflow.config.model_card import read_features
from xvecflow.errors import InputError
from xvecflow.features.front_end import FrontEnd
from xvecflow.formats.kaldi_io import write_plda
from xvecflow.models.folder import model_files
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.system.importing import import_system
from xvecflow.system.stage import read_calibration


def affine(given, dim):
    return f"NaturalGradientAffine input-dim={given} output-dim={dim} max-change=0.75"


def layer(name, given, dim, *source):
    return [
        (f"{name}.affine", affine(given, dim), *source),
        (f"{name}.relu", f"RectifiedLinear dim={dim} self-repair-scale=1e-05"),
        (f"{name}.batchnorm", f"BatchNorm dim={dim} target-rms=1.0"),
    ]


def pooling(dim, options="left-context=0 num-log-count-features=0"):
    return [
        ("stats-extraction-0-100", f"StatisticsExtraction input-dim={dim} include-variance=true"),
        (
            "stats-pooling-0-100",
            f"StatisticsPooling input-dim={2 * dim + 1} right-context=100 output-stddevs=true "
            + options,
        ),
    ]


FRAMES = layer("tdnn1", 3 * DIM, 9, "Append(Offset(input, -2), input, Offset(input, 2))")
HIDDEN = [*FRAMES, *pooling(9), *layer("tdnn2", 18, 6, "Round(stats-pooling-0-100, 1)")]
OUTPUT = [("output.affine", affine(6, 3)), ("output.log-softmax", "LogSoftmax dim=3")]
# Every other component, with names and settings that no xconfig would give.
BY_HAND = [
    ("norm", f"BatchNorm dim={DIM} epsilon=0.1 target-rms=0.5"),
    ("first", affine(2 * DIM, 9), "Append(Offset(norm, -3), Offset(input, 1))"),
    ("rectified", "RectifiedLinear dim=9"),
    ("unit", "Normalize dim=9 target-rms=2 add-log-stddev=true"),
    ("b.linear", "Linear input-dim=10 output-dim=4"),
    ("b.affine", "Affine input-dim=4 output-dim=9"),
    ("b.relu", "RectifiedLinear dim=9"),
    ("b.batchnorm", "BatchNorm dim=9"),
    ("b.dropout", "Dropout dim=9 dropout-proportion=0.2"),
    ("c.affine", affine(9, 9)),
    ("c.relu", "RectifiedLinear dim=9"),
    ("c.dropout", "GeneralDropout dim=9 dropout-proportion=0.1 continuous=true"),
    ("narrow", "Linear input-dim=9 output-dim=9"),
    ("sum", "NoOp dim=9", "Sum(Scale(0.66, rectified), Offset(narrow, -1))"),
    *layer("d", 9, 9),
    ("d.so", "ScaleAndOffset dim=9"),
    *pooling(9),
    ("embedding", affine(18, 6)),
    ("squashed", "Tanh dim=6"),
    *OUTPUT,
]


@pytest.fixture(scope="module")
def trained(kaldi, tmp_path_factory):
    folder = init_nnet3(kaldi, tmp_path_factory.mktemp("kaldi"), [*HIDDEN, *OUTPUT])
    (folder / "extract.config").write_text("output-node name=output input=tdnn2.affine\n")
    (folder / "min_chunk_size").write_text("12\n")
    (folder / "max_chunk_size").write_text("80\n")
    rng = np.random.default_rng(0)
    (backend := folder / "xvectors_train").mkdir()
    (backend / "mean.vec").write_text(as_text(rng.normal(size=6)))
    (backend / "transform.mat").write_text(as_text(rng.normal(size=(4, 7))))
    write_plda(backend / "plda", rng.normal(size=4), rng.normal(size=(4, 4)), np.arange(4.0, 0, -1))
    return train_nnet3(kaldi, folder)


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "kaldi")


def assert_same_xvectors(kaldi, folder, tmp_path):
    described = import_system(folder, tmp_path / "ours")
    features, card = random_features(9, 30, 80, 175), described.card
    write_table(tmp_path / "feats", features)
    kaldi("nnet3-copy", "--nnet-config=extract.config", "final.raw", "extract.raw", cwd=folder)
    sizes = [f"--min-chunk-size={card.min_chunk_size}", f"--chunk-size={card.max_chunk_size}"]
    tables = [f"ark:{tmp_path / 'feats'}", "ark,t:-"]
    theirs = printed_vectors(
        kaldi("nnet3-xvector-compute", *sizes, folder / "extract.raw", *tables)
    )
    ours = our_xvectors(tmp_path / "ours", described.layer, features)
    np.testing.assert_array_less(relative_errors(ours, theirs), 1e-4)
    return described


@pytest.mark.parametrize("option", ["--binary=true", "--binary=false", "--prepare-for-test=true"])
def test_a_trained_model_gives_kaldis_xvectors(kaldi, folder, tmp_path, option):
    kaldi("nnet3-copy", option, "final.raw", "final.raw", cwd=folder)
    described = assert_same_xvectors(kaldi, folder, tmp_path)
    assert (described.card.min_chunk_size, described.card.max_chunk_size) == (12, 80)
    assert described.warnings == ()


@pytest.mark.parametrize("node", ["embedding", "squashed", "stats-pooling-0-100"])
def test_every_component_gives_kaldis_xvectors(kaldi, tmp_path, node):
    folder = train_nnet3(kaldi, init_nnet3(kaldi, tmp_path / "kaldi", BY_HAND))
    (folder / "extract.config").write_text(f"output-node name=output input={node}\n")
    assert_same_xvectors(kaldi, folder, tmp_path)


@pytest.mark.parametrize("edits", ["", "remove-orphans"])
def test_a_model_already_cut_at_its_embedding(kaldi, folder, tmp_path, edits):
    options = ["--nnet-config=extract.config", f"--edits={edits}"]
    kaldi("nnet3-copy", *options, "final.raw", "final.raw", cwd=folder)
    assert_same_xvectors(kaldi, folder, tmp_path)
    (folder / "extract.config").unlink()
    assert describe_import(folder).layer == "tdnn2.affine"


def test_the_xconfig_is_the_one_that_kaldis_recipe_had(trained):
    assert describe_import(trained).spec.text.splitlines() == [
        "input name=input dim=7",
        "relu-batchnorm-layer name=tdnn1 dim=9 input=Append(-2,0,2)",
        "stats-layer name=stats config=mean+stddev(0:1:1:100)",
        "relu-batchnorm-layer name=tdnn2 dim=6",
        "output-layer name=output dim=3",
    ]


@pytest.mark.parametrize("binary", ["true", "false"])
def test_the_system_scores_as_kaldis_recipe_does(kaldi, folder, tmp_path, binary):
    here = folder / "xvectors_train"
    for program, name in [("copy-vector", "mean.vec"), ("copy-matrix", "transform.mat")]:
        kaldi(program, f"--binary={binary}", name, name, cwd=here)
    kaldi("ivector-copy-plda", f"--binary={binary}", "plda", "plda", cwd=here)
    vectors = np.random.default_rng(1).normal(size=(5, 6))
    write_table(here / "raw", vectors)
    (here / "trials").write_text("".join(f"u0 u{number}\n" for number in range(5)))
    kaldi("ivector-subtract-global-mean", "mean.vec", "ark:raw", "ark:centred", cwd=here)
    kaldi("transform-vec", "transform.mat", "ark:centred", "ark:projected", cwd=here)
    kaldi("ivector-normalize-length", "ark:projected", "ark:ready", cwd=here)
    kaldi("ivector-plda-scoring", "plda", "ark:ready", "ark:ready", "trials", "scores", cwd=here)

    import_system(folder, system := tmp_path / "system")
    (ours,) = Backend.load(system / "backend.safetensors").score_matrix(vectors[:1], [1], vectors)
    np.testing.assert_allclose(ours, np.loadtxt(here / "scores", usecols=2), atol=1e-4)
    assert (read_choice(system).layer, read_choice(system).backend) == ("tdnn2.affine", "plda")
    assert read_calibration(system) is None


def test_the_files_to_fingerprint_are_all_that_matter(trained, tmp_path):
    described = describe_import(trained)
    for path in (*described.model_files, *described.backend_files):
        (copy := tmp_path / "copy" / path.relative_to(trained)).parent.mkdir(
            exist_ok=True, parents=True
        )
        shutil.copy(path, copy)
    import_system(trained, tmp_path / "a")
    import_system(tmp_path / "copy", tmp_path / "b")
    for name in (*model_files(tmp_path / "a"), "backend.safetensors"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_describing_needs_no_torch(trained):
    code = (
        "import sys, pathlib; from xvecflow.models.pretrained.registry import describe_import; "
        "describe_import(pathlib.Path(sys.argv[1])); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, trained], check=True)


def test_kaldis_defaults_fill_the_conf_files(kaldi, folder, tmp_path):
    (folder / "conf" / "mfcc.conf").write_text(f"# all else\n--num_ceps={DIM} # few\n--dither=3\n")
    soundfile.write(tmp_path / "a.wav", samples := bursts(20_000), 16000)
    (folder / "wav.scp").write_text(f"a {tmp_path / 'a.wav'}\n")
    for command in (
        "compute-mfcc-feats --config=conf/mfcc.conf --dither=0 scp:wav.scp ark:raw",
        "compute-vad --config=conf/vad.conf ark:raw ark:vad",
        "apply-cmvn-sliding --center=true --cmn-window=300 ark:raw ark:cmn",
        "select-voiced-frames ark:cmn ark:vad ark,t:speech",
    ):
        kaldi(*command.split(), cwd=folder)
    theirs = np.array((folder / "speech").read_text().split()[2:-1], float).reshape(-1, DIM)
    ours = FrontEnd(describe_import(folder).features)(samples).values
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_a_recipes_own_layout_is_found(folder, tmp_path):
    (tmp_path / "exp").mkdir()
    (folder / "conf").rename(tmp_path / "conf")
    (tmp_path / "conf" / "fbank.conf").write_text("--num-mel-bins=40\n")
    (folder / "xvectors_train").rename(folder / "xvectors_sre_combined")
    (folder / "xvectors_major").mkdir()
    (folder / "xvectors_sre_combined/mean.vec").rename(folder / "xvectors_major/mean.vec")
    (folder / "egs" / "temp").mkdir(parents=True)
    (folder / "egs" / "temp" / "spk2int").write_text("a 0\nb 1\nc 2\n")
    folder = folder.rename(tmp_path / "exp" / "xvector_nnet_1a")
    described = describe_import(folder)
    assert (described.features.kind, described.card.speakers) == ("mfcc", ("a", "b", "c"))
    assert [path.name for path in described.backend_files] == ["mean.vec", "transform.mat", "plda"]
    shutil.copytree(folder / "xvectors_sre_combined", folder / "xvectors_other")
    described = describe_import(folder)
    assert described.backend is None
    assert "a plda in each of xvectors_other, xvectors_sre_combined" in described.warnings[-1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("conf/mfcc.conf", "--num-cep=7", r"line 1: the option --num-cep is not .* 'num-ceps'"),
        ("conf/mfcc.conf", "--num-ceps=7\n--vtln-warp=0.9", "--vtln-warp=0.9 is not supported"),
        ("conf/mfcc.conf", "--num-ceps=many", "'many' is not a valid value for --num-ceps"),
        ("conf/mfcc.conf", "", "gives 13 values a frame, but the network takes 7"),
        ("conf/mfcc.conf", None, "has no mfcc.conf or fbank.conf"),
        ("conf/fbank.conf", "--num-mel-bins=7", "both fit"),
        ("conf/vad.conf", "--vad-window=3", "--vad-window is not known"),
        ("extract.config", "output-node name=output input=tdnn1.affine", "frame-level"),
        ("extract.config", "output-node name=output input=tdnn6.affine", "no layer 'tdnn6.affine'"),
        ("max_chunk_size", "-1", "one number of frames"),
        ("mean.vec", "[ 1 2 3 ]", "is for vectors of 3 values, but would be given 6"),
        ("mean.vec", "[ 1 2 3 4 5 nan ]", "not finite"),
        ("plda", "an e-mail that was saved under the wrong name", "is not a PLDA model"),
        ("final.raw", "\0B<TransitionModel> <Topology> ", "is not a raw nnet3 model"),
        ("final.raw", None, "is no model that can be imported.* Kaldi's final.raw"),
    ],
)
def test_a_wrong_file_is_named(folder, name, content, message):
    (folder / name).unlink() if content is None else (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        describe_import(folder)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([("a", affine(DIM, 5)), ("b", "LstmNonlinearity cell-dim=1")], "b is a LstmNonlinearity"),
        ([("t", f"Tdnn input-dim={DIM} output-dim=2 time-offsets=0")], "t is a TdnnComponent"),
        ([("r", f"RectifiedLinear dim={DIM}")], "r is a RectifiedLinearComponent in a place"),
        ([("a", affine(DIM, 2), "ReplaceIndex(input, t, 0)")], r"ReplaceIndex\(\) is not"),
        ([*FRAMES, *pooling(9, "left-context=5")], "<LeftContext> 5 in place of 0"),
    ],
)
def test_any_other_network_is_refused_by_name(kaldi, tmp_path, nodes, message):
    with pytest.raises(InputError, match=message):
        describe_import(init_nnet3(kaldi, tmp_path, nodes))


@pytest.mark.parametrize("binary", ["true", "false"])
@pytest.mark.parametrize("name", ["final.raw", "mean.vec", "transform.mat", "plda"])
def test_a_cut_or_damaged_file_gets_a_short_error(kaldi, folder, tmp_path, name, binary):
    programs = {"final.raw": "nnet3-copy", "mean.vec": "copy-vector", "plda": "ivector-copy-plda"}
    (path,) = folder.glob(f"**/{name}")
    kaldi(programs.get(name, "copy-matrix"), f"--binary={binary}", path, path)
    whole, rng = path.read_bytes().rstrip(b" \n"), np.random.default_rng(0)
    for length in [0, 1, 2, len(whole) - 1, *rng.integers(len(whole), size=25)]:
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=rf"^{path}: is truncated.{{,100}}$"):
            describe_import(folder)
    # Other bytes may make another valid model, but never another kind of error.
    for at in rng.integers(len(whole), size=40):
        path.write_bytes(whole[:at] + rng.bytes(2) + whole[at + 2 :])
        try:
            import_system(folder, tmp_path / "ours")
        except InputError as error:
            assert len(str(error)) < 600  # noqa: PT017


def test_a_damaged_size_allocates_nothing(folder):
    whole = (folder / "final.raw").read_bytes()
    at = whole.index(b"FM ") + 3
    (folder / "final.raw").write_bytes(whole[:at] + b"\4\xff\xff\xff\x7f" * 2 + whole[at + 10 :])
    with pytest.raises(InputError, match="truncated or damaged"):
        describe_import(folder)


def test_an_untrained_model_is_remarked_on(kaldi, tmp_path):
    warnings = describe_import(init_nnet3(kaldi, tmp_path, [*HIDDEN, *OUTPUT])).warnings
    assert "x-vectors come from tdnn2.affine" in warnings[0]
    assert "tdnn1.batchnorm has no statistics" in warnings[1]


def test_our_own_folders_are_imported_as_they_are(tmp_path):
    model = our_model(tmp_path / "model", narrowed("ecapa512"))
    system = tmp_path / "system"
    assert import_system(model, system).backend is None
    assert (read_choice(system).layer, read_choice(system).backend) == ("embedding", "cosine")
    (system / "extract.config").write_text("output-node name=output input=norm\n")
    (system / "backend.safetensors").unlink()
    assert import_system(system, tmp_path / "again").layer == "norm"
    for name in model_files(model):
        assert (tmp_path / "again" / name).read_bytes() == (model / name).read_bytes()
    with pytest.raises(InputError, match="is not an empty folder"):
        import_system(model, model)
    (model / "model.json").write_text("{")
    with pytest.raises(InputError, match=r"model\.json: is truncated.* Copy the folder again\.$"):
        describe_import(model)


def test_the_baseline_gives_kaldis_xvectors_and_scores(kaldi, speech, tmp_path):
    baseline = speech.with_name("kaldi-baseline")
    if not baseline.exists():
        unavailable("needs the Kaldi model of docs/results.md, beside the speech corpus")
    import_system(baseline, system := tmp_path / "system")
    front_end, frames, entries = FrontEnd(read_features(system)), [], []
    rows = [line.split() for line in (baseline / "scores-test.txt").read_text().splitlines()[:3]]
    for number, name in enumerate([rows[0][0], *(row[1] for row in rows)]):
        samples, rate = soundfile.read(speech / "test" / name, dtype="int16")
        soundfile.write(tmp_path / f"{number}.wav", samples, rate)
        entries.append(f"u{number} {number}.wav\n")
        frames.append(front_end(samples / np.float32(32768)).values)
    (tmp_path / "wav.scp").write_text("".join(entries))
    (tmp_path / "k").symlink_to(baseline)
    for command in (
        "compute-mfcc-feats --config=k/conf/mfcc.conf --dither=0 scp:wav.scp ark:raw",
        "compute-vad --config=k/conf/vad.conf ark:raw ark:vad",
        "apply-cmvn-sliding --center=true --cmn-window=300 ark:raw ark:cmn",
        "select-voiced-frames ark:cmn ark:vad ark:speech",
        "nnet3-copy --nnet-config=k/extract.config k/final.raw extract.raw",
        "nnet3-xvector-compute --min-chunk-size=25 extract.raw ark:speech ark,t:-",
    ):
        printed = kaldi(*command.split(), cwd=tmp_path)
    ours = our_xvectors(system, "tdnn6.affine", frames)
    np.testing.assert_array_less(relative_errors(ours, printed_vectors(printed)), 1e-3)
    (scores,) = Backend.load(system / "backend.safetensors").score_matrix(ours[:1], [1], ours[1:])
    # The stored scores are of dithered features.
    np.testing.assert_allclose(scores, [float(row[2]) for row in rows], atol=1)
