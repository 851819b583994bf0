"""Our weights go into nnet3 models that are wired by hand, so the parser is tested as well."""

import re

import numpy as np
import pytest
import torch
from models.example_networks import DIM, TANGLED, random_network, shipped

from xvecflow.extraction.extractor import Extractor
from xvecflow.models.extract_config import format_extract_config
from xvecflow.models.xconfig.interpreter.network import module_name


def splice(node, *offsets):
    return "Append(" + ", ".join(f"Offset({node}, {offset})" for offset in offsets) + ")"


def pooling(layer, dim, source, stddev, last):
    flag = str(stddev).lower()
    return [
        (f"{layer}-sums", f"StatisticsExtraction input-dim={dim} include-variance={flag}", source),
        (
            f"{layer}-pooling-0-{last}",
            f"StatisticsPooling input-dim={1 + dim * (1 + stddev)} left-context=0 "
            f"right-context={last} num-log-count-features=0 output-stddevs={flag}",
            None,
        ),
    ]


def tiny_nodes(last):
    """Each node's name, component and input, which by default is the node before."""
    nodes, source = [], "input"
    for number, offsets in enumerate([range(-2, 3), [-2, 0, 2], [-3, 0, 3], [0], [0]], start=1):
        dim = 192 if number == 5 else 64
        nodes += [
            (f"tdnn{number}.affine", "Affine", splice(source, *offsets)),
            (f"tdnn{number}.relu", f"RectifiedLinear dim={dim}", None),
            (source := f"tdnn{number}.batchnorm", f"BatchNorm dim={dim}", None),
        ]
    return [
        *nodes,
        *pooling("stats", 192, source, True, last),
        ("tdnn6.affine", "Affine", None),
        ("tdnn6.batchnorm", "BatchNorm dim=64", None),
    ]


def tangled_nodes(last):
    return [
        ("norm", f"BatchNorm dim={DIM} target-rms=0.5", "input"),
        ("a.affine", "Affine", splice("norm", -3, -1, 0, 2)),
        ("a.relu", "RectifiedLinear dim=11", None),
        ("a.renorm", "Normalize dim=11 target-rms=2 add-log-stddev=true", None),
        ("b.affine", "Affine", splice("a.renorm", -2, 0, 2)),
        ("b.relu", "RectifiedLinear dim=12", None),
        ("b.batchnorm", "BatchNorm dim=12", None),
        ("b.dropout", "Dropout dim=12 dropout-proportion=0.2", None),
        (
            "c.linear",
            "Linear",
            "Append(Offset(Append(b.dropout, Offset(a.renorm, 1)), -1), Offset(input, 4))",
        ),
        ("c.affine", "Affine", None),
        ("c.tanh", "Tanh dim=12", None),
        ("sum", "NoOp dim=12", "Sum(Scale(0.66, b.dropout), Offset(c.tanh, -1))"),
        ("d.affine", "Affine", splice("sum", 1, 0)),
        ("d.batchnorm", "BatchNorm dim=16", None),
        ("d.so", "ScaleAndOffset dim=16", None),
        ("d.relu", "RectifiedLinear dim=16", None),
        *pooling("stats", 16, "d.relu", True, last),
        ("ahead.affine", "Affine", splice("input", 2, 3)),
        ("ahead.sigmoid", "Sigmoid dim=5", None),
        *pooling("means", 5, "ahead.sigmoid", False, last),
        ("embedding", "Affine", f"Append(stats-pooling-0-{last}, means-pooling-0-{last})"),
        ("last.affine", "Affine", None),
        ("last.relu", "RectifiedLinear dim=8", None),
        ("last.batchnorm", "BatchNorm dim=8", None),
    ]


def as_text(values):
    rows = (" ".join(f"{value:.9g}" for value in row) for row in np.atleast_2d(values).tolist())
    return "[ " + "\n".join(rows) + " ]"


def write_model(kaldi, folder, network, nodes):
    config, previous = [f"input-node name=input dim={DIM}"], "input"
    for name, component, source in nodes:
        kind, _, options = component.partition(" ")
        if kind in ("Affine", "Linear"):
            weights = network.get_submodule(module_name(name)).state_dict().values()
            (folder / f"{name}.mat").write_text(as_text(np.column_stack(list(weights))))
            options = f"matrix={name}.mat"
        config.append(f"component name={name} type={kind}Component {options}")
        config.append(f"component-node name={name} component={name} input={source or previous}")
        previous = name
    (folder / "nnet.config").write_text(
        "\n".join([*config, f"output-node name=output input={name}"])
    )
    model = kaldi("nnet3-init", "--binary=false", "nnet.config", "-", cwd=folder)

    # These values cannot be given to nnet3-init.
    tags = {"running_mean": "StatsMean", "running_var": "StatsVar"}
    tags |= {"scale": "Scales", "offset": "Offsets"}
    for key, values in network.state_dict().items():
        module, _, field = key.rpartition(".")
        if field in tags:
            name = re.escape(module.removeprefix("nodes/").replace("/", "."))
            pattern = rf"(<ComponentName> {name} .*?<{tags[field]}>)\s*\[.*?\]"
            model = re.sub(pattern, rf"\1 {as_text(values)}", model, count=1, flags=re.DOTALL)
    (folder / "final.raw").write_text(
        model.replace("<Count> 0 <StatsMean>", "<Count> 1 <StatsMean>")
    )


def kaldi_xvectors(kaldi, folder, extract_config, features, chunk_size):
    (folder / "extract.config").write_text(extract_config)
    entries = (f"u{number} {as_text(frames)}\n" for number, frames in enumerate(features))
    (folder / "feats.txt").write_text("".join(entries))
    kaldi("nnet3-copy", "--nnet-config=extract.config", "final.raw", "extract.raw", cwd=folder)
    options = ["--min-chunk-size=25", f"--chunk-size={chunk_size}"]
    printed = kaldi(
        "nnet3-xvector-compute", *options, "extract.raw", "ark:feats.txt", "ark,t:-", cwd=folder
    )
    return np.array([line.split()[2:-1] for line in printed.splitlines()], dtype=float)


def random_features(lengths):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((length, DIM), np.float32) * 3 for length in lengths]


@pytest.mark.parametrize(
    ("text", "wiring", "layers", "chunk_size", "lengths"),
    [
        (shipped("tiny"), tiny_nodes, ["tdnn6.affine"], 10_000, [300, 10_012]),
        (shipped("tiny"), tiny_nodes, ["tdnn6"], 100, [4, 15, 24, 25, 100, 101, 200, 270]),
        (TANGLED, tangled_nodes, ["embedding", "last", "means"], 100, [4, 15, 26, 99, 212, 270]),
    ],
    ids=["recipe", "chunks", "tangled"],
)
def test_xvectors_equal_kaldis(kaldi, tmp_path, text, wiring, layers, chunk_size, lengths):
    network, features = random_network(text, max_chunk_size=chunk_size), random_features(lengths)
    write_model(kaldi, tmp_path, network, wiring(chunk_size))
    ours = list(Extractor(network, layers, torch.device("cpu")).extract(features))
    for layer in layers:
        config = format_extract_config(network.spec, layer)
        theirs = kaldi_xvectors(kaldi, tmp_path, config, features, chunk_size)
        difference = np.array([each[layer] for each in ours]) - theirs
        errors = np.linalg.norm(difference, axis=1) / np.linalg.norm(theirs, axis=1)
        # Kaldi subtracts squares in float32, which rounds the tiny variances of padded input.
        np.testing.assert_array_less(errors, np.where(np.array(lengths) < 20, 3e-4, 1e-4))


def test_frames_beyond_the_pooling_window_are_left_out_as_in_kaldi(kaldi, tmp_path):
    network, (frames,) = random_network(TANGLED, max_chunk_size=30), random_features([80])
    write_model(kaldi, tmp_path, network, tangled_nodes(30))
    config = format_extract_config(network.spec, "embedding")
    theirs = kaldi_xvectors(kaldi, tmp_path, config, [frames], chunk_size=-1)
    (ours,) = network(torch.from_numpy(frames)[None], layers=["embedding"])
    np.testing.assert_allclose(ours.detach(), theirs, rtol=0, atol=1e-5)
