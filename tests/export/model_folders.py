"""Small model folders, Kaldi's and ours, and x-vectors from each."""

import re

import numpy as np
import torch
from models.example_networks import DIM, random_network, shipped

from xvecflow.config.features import FeatureSettings
from xvecflow.config.model_card import ModelCard, read_card, write_description
from xvecflow.config.training import TrainSettings
from xvecflow.extraction.extractor import Extractor
from xvecflow.models.weights import load_network, save_weights
from xvecflow.training.history import write_history

SPEAKERS = ("ann", "bob b", "0120", "dé", "NA")
FEATURES = FeatureSettings(num_mel_bins=12, num_ceps=DIM)


def narrowed(name):
    """A shipped network, with a sixteenth of the width."""
    sizes = r"(?<=dim=)\d+|(?<=channels=)\d+"
    return re.sub(sizes, lambda size: str(max(2, int(size[0]) // 32 * 2)), shipped(name))


def our_model(folder, text, features=FEATURES, max_chunk_size=100):
    network = random_network(text, max_chunk_size=max_chunk_size)
    save_weights(folder, network)
    (folder / "network.xconfig").write_text(network.graph.resolved_text())
    card = ModelCard(speakers=SPEAKERS, train=TrainSettings(), max_chunk_size=max_chunk_size)
    write_description(folder, card, features)
    write_history(folder / "history.tsv", [])
    return folder


def our_xvectors(folder, layer, utterances):
    card, cpu = read_card(folder), torch.device("cpu")
    network = load_network(folder)
    extractor = Extractor(network, [layer], cpu, card.min_chunk_size, card.max_chunk_size)
    return np.array([each[layer] for each in extractor.extract(utterances)])


def random_features(*lengths):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((length, DIM), np.float32) * 3 for length in lengths]


def as_text(values):
    rows = [" ".join(f"{value:.9g}" for value in row) for row in np.atleast_2d(values).tolist()]
    return "[" + ("\n" if np.ndim(values) == 2 else " ") + "\n".join(rows) + " ]\n"


def write_table(path, arrays):
    path.write_text("".join(f"u{number} {as_text(each)}" for number, each in enumerate(arrays)))


def printed_vectors(printed):
    return np.array([line.split()[2:-1] for line in printed.splitlines()], dtype=float)


def relative_errors(ours, theirs):
    return np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)


def init_nnet3(kaldi, folder, nodes):
    """A node is a name, a component, and an input if that is not the node before."""
    lines, previous = [f"input-node name=input dim={DIM}"], "input"
    for name, component, *source in nodes:
        kind, _, options = component.partition(" ")
        lines.append(f"component name={name} type={kind}Component {options}")
        inputs = source[0] if source else previous
        lines.append(f"component-node name={name} component={name} input={inputs}")
        previous = name
    (folder / "conf").mkdir(parents=True)
    (folder / "nnet.config").write_text(
        "\n".join([*lines, f"output-node name=output input={previous}"])
    )
    kaldi("nnet3-init", "nnet.config", "final.raw", cwd=folder)
    (folder / "conf" / "mfcc.conf").write_text(f"--num-ceps={DIM}\n")
    (folder / "conf" / "vad.conf").write_text("")
    return folder


def train_nnet3(kaldi, folder):
    """One step, which gives the batch norms statistics, and the file what training adds."""
    write_table(folder / "train.txt", random_features(*[60] * 8))
    (folder / "ranges").write_text("".join(f"u{n} 0 1 0 40 {n % 3}\n" for n in range(8)))
    for command in (
        "nnet3-xvector-get-egs --num-pdfs=3 ranges ark:train.txt ark:examples",
        "nnet3-merge-egs --minibatch-size=8 ark:examples ark:batches",
        "nnet3-train --use-gpu=no final.raw ark:batches final.raw",
    ):
        kaldi(*command.split(), cwd=folder)
    return folder
