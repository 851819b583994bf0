"""Exporting a system as the files that Kaldi's programs run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from xvecflow.config.features import FeatureSettings
from xvecflow.config.pretrained import NNET3
from xvecflow.errors import InputError
from xvecflow.formats.atomic import atomic_folder, write_text
from xvecflow.formats.kaldi_nnet3 import Fields, write_nnet3
from xvecflow.formats.keys import encode_key
from xvecflow.models.extract_config import format_extract_config
from xvecflow.models.pretrained.import_description import EXTRACT_CONFIG, ImportDescription
from xvecflow.models.pretrained.kaldi import folder as names
from xvecflow.models.pretrained.kaldi.backend import (
    MEAN,
    PLDA,
    TRANSFORM,
    WHITEN,
    write_kaldi_backend,
)
from xvecflow.models.pretrained.kaldi.features import (
    ENERGY_CONF,
    LEVEL,
    starts_with_energy,
    write_front_end,
)
from xvecflow.models.pretrained.kaldi.nnet3_components import (
    Weights,
    as_component,
    nonlinearity,
    pooling_components,
)
from xvecflow.models.pretrained.kaldi.nnet3_graph import format_descriptor
from xvecflow.models.pretrained.registry import describe_import
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.interpreter.network import Network, weights_by_node
from xvecflow.models.xconfig.lines import read_lines
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.operations import StatsPooling
from xvecflow.models.xconfig.spec import XconfigSpec
from xvecflow.system.importing import network_of

_README = """\
# An x-vector system for Kaldi

Exported by xvecflow. Run these in this folder, with Kaldi's programs on PATH. `wav.scp` lists mono
16-bit audio at {rate} Hz, and each line of `trials` holds two of its ids. Scores are uncalibrated.
{warnings}
```bash
{commands}
```
"""


def export_kaldi(system: Path, folder: Path) -> list[str]:
    """Write a system or model into a new or empty folder. Return warnings for the user."""
    described = describe_import(system)
    _check(system, described)
    network = network_of(described)
    assert isinstance(network, Network)
    graph, card = network.graph, described.card
    smallest = max(card.min_chunk_size, graph.receptive_field)
    largest = min(card.max_chunk_size, graph.max_chunk)
    weights = weights_by_node(network)
    with atomic_folder(folder) as scratch:
        write_network(scratch / NNET3, graph, weights)
        write_front_end(scratch / "conf", described.features)
        files = write_kaldi_backend(scratch, described.backend) if described.backend else []
        warnings = _warnings(described, files)
        commands = [*_extraction(described.features, smallest, largest), *_scoring(files)]
        speakers = (f"{encode_key(name)} {number}\n" for number, name in enumerate(card.speakers))
        texts = {
            EXTRACT_CONFIG: format_extract_config(described.spec, described.layer),
            names.MIN_CHUNK: f"{smallest}\n",
            names.MAX_CHUNK: f"{largest}\n",
            names.SPEAKERS: "".join(speakers),
            "README.md": _README.format(
                rate=described.features.sample_rate,
                warnings="".join(f"\n{warning}\n" for warning in warnings),
                commands="\n".join(commands),
            ),
        }
        for name, text in texts.items():
            write_text(scratch / name, text)
    return warnings


def _check(system: Path, described: ImportDescription) -> None:
    if described.kind == "kaldi":
        raise InputError(f"{system}: is a Kaldi model already. Name a folder of results/systems.")
    if not isinstance(described.spec, XconfigSpec):
        raise InputError(
            f"{system}: has a torch module or a pretrained encoder, and only an xconfig can be "
            "written for Kaldi. Export to ONNX."
        )
    if described.backend_kind not in (None, "plda", "cosine"):
        raise InputError(
            f"{system}: Kaldi has no {described.backend_kind} back end. "
            "To export the network alone, name its folder of results/models."
        )
    if described.features.sample_scale != FeatureSettings().sample_scale:
        raise InputError(f"{system}: Kaldi has nothing like its sample_scale. Export to ONNX.")
    if not described.features.is_kaldi:
        raise InputError(
            f"{system}: Kaldi cannot compute its features, of kind {described.features.kind}. "
            "Train with mfcc or fbank, or export to ONNX."
        )


def _warnings(described: ImportDescription, files: Sequence[str]) -> list[str]:
    warnings = []
    if described.backend is None:
        warnings.append("A model has no back end. To export one, name a folder of results/systems.")
    elif described.backend.cohort:
        warnings.append(
            "Kaldi's programs have no S-norm, so the cohort is left out. "
            "They give this system's scores before that normalisation."
        )
    if WHITEN in files:
        warnings.append(
            f"The back end normalises lengths twice, so {WHITEN} must be applied before "
            f"{TRANSFORM}. Use the commands in README.md: those of Kaldi's recipes lack that step."
        )
    features = described.features
    if features.vad.enabled and features.vad.kind != "energy":
        warnings.append(
            f"Kaldi has no speech detector like this system's, {features.vad.kind}. The commands "
            "use compute-vad, which keeps other frames, so scores will differ somewhat."
        )
    as_in_recipes = features.cmn == "each" and features.cmn_window == FeatureSettings().cmn_window
    if not (as_in_recipes and starts_with_energy(features)):
        warnings.append(
            "Kaldi's recipes detect speech or subtract the mean in another way than this system. "
            "Use the commands in README.md."
        )
    return warnings


def _extraction(features: FeatureSettings, smallest: int, largest: int) -> list[str]:
    kind = features.kind
    commands = [f"compute-{kind}-feats --config=conf/{kind}.conf scp:wav.scp ark:feats.ark"]
    energy, frames = "feats.ark", "feats.ark"
    if not starts_with_energy(features):
        energy = "energy.ark"
        commands.append(f"compute-mfcc-feats --config=conf/{ENERGY_CONF} scp:wav.scp ark:{energy}")
    commands.append(f"compute-vad --config=conf/vad.conf ark:{energy} ark:vad.ark")
    if features.mean_frames:
        frames = "cmn.ark"
        commands.append(f"apply-cmvn-sliding --config=conf/cmn.conf ark:feats.ark ark:{frames}")
    if features.mean_frames and features.cmn == "level":
        frames = "level.ark"
        commands.append(
            "paste-feats ark:feats.ark ark:cmn.ark ark:- |\n"
            f"  transform-feats conf/{LEVEL} ark:- ark:{frames}"
        )
    return [
        *commands,
        f"select-voiced-frames ark:{frames} ark:vad.ark ark:speech.ark",
        f"nnet3-copy --nnet-config={EXTRACT_CONFIG} {NNET3} extract.raw",
        f"nnet3-xvector-compute --min-chunk-size={smallest} --chunk-size={largest} "
        "extract.raw ark:speech.ark ark:xvector.ark",
    ]


def _scoring(files: Sequence[str]) -> list[str]:
    if not files:
        return []
    # Vectors of length 1 have their cosine as their product.
    normalize = "ivector-normalize-length" + ("" if PLDA in files else " --scaleup=false")
    pipeline = [f"ivector-subtract-global-mean {MEAN} ark:xvector.ark ark:-"]
    if WHITEN in files:
        pipeline += [f"transform-vec {WHITEN} ark:- ark:-", "ivector-normalize-length ark:- ark:-"]
    pipeline += [f"transform-vec {TRANSFORM} ark:- ark:-", f"{normalize} ark:- ark:ready.ark"]
    if PLDA in files:
        score = f"ivector-plda-scoring {PLDA} ark:ready.ark ark:ready.ark trials scores"
    else:
        score = "ivector-compute-dot-products trials ark:ready.ark ark:ready.ark scores"
    return [" |\n  ".join(pipeline), score]


def write_network(path: Path, graph: Graph, weights: Mapping[str, Weights]) -> None:
    """Write an nnet3 model with the nodes that Kaldi's scripts would make of the xconfig.

    `weights` is keyed by node name.
    """
    wiring = [f"input-node name=input dim={graph.input.dim}"]
    components: dict[str, tuple[str, Fields]] = {}

    def add(name: str, component: tuple[str, Fields], inputs: str) -> None:
        components[name] = component
        wiring.append(f"component-node name={name} component={name} input={inputs}")

    def rename(name: str) -> str:
        return "input" if name == graph.input.name else name

    for node in list(graph.nodes.values())[1:]:
        inputs = format_descriptor(node.inputs, rename)
        if node.name in ("input", "output"):
            raise _refusal(graph, node, "has a name that Kaldi reserves")
        if isinstance(node.operation, StatsPooling):
            sums = f"{node.layer}-extraction-0-{node.operation.last_frame}"
            extraction, pooling = pooling_components(node.input_dim, node.operation)
            add(sums, extraction, inputs)
            add(node.name, pooling, sums)
        elif component := as_component(node, weights[node.name]):
            add(node.name, component, inputs)
        else:
            raise _refusal(graph, node, "cannot be exported to Kaldi")
    softmax = f"{graph.output.layer}.log-softmax"
    add(softmax, ("LogSoftmax", nonlinearity(graph.output.dim)), graph.output.name)
    wiring.append(f"output-node name=output input={softmax} objective=linear")
    write_nnet3(path, wiring, components)


def _refusal(graph: Graph, node: Node, fault: str) -> InputError:
    lines = read_lines(graph.resolved_text(), graph.origin, {})
    kinds = {line.options.get("name", "").strip("\"'"): line.kind for line in lines}
    return InputError(
        f"{graph.origin}: the {kinds[node.layer]} '{node.layer}' {fault}. "
        "For Kaldi, train with 'network: tdnn', 'etdnn' or 'small'; or export this one to ONNX."
    )
