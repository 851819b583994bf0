"""The models that the accuracy benchmark trains, as changes from one to the next."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xvecflow.config.yaml_files import merge, read_yaml

PRESETS = Path(__file__).resolve().parents[1] / "config" / "presets"
_SMALL = read_yaml(PRESETS / "small.yaml")
_BEST = _SMALL["backends"]["cosine"]
_NOT_OF_A_MODEL = ("backends", "balanced_trials")

_COLOURED = {"features": {"cmn": "level"}, "train": {"colouring": 4}}

BACKENDS = {
    "plda": {"kind": "plda", "lda_dim": 150},
    "cosine": {"kind": "cosine"},
    "whitened": {"kind": "cosine", "whiten": True},
    "default": _BEST,
    "centred": _BEST | {"center": "accent_unlabelled"},
    "adapted": _BEST | {"adapt": "accent_unlabelled"},
    "plda_copies": {"kind": "plda", "lda_dim": 0, "copies": "corrupted"},
    "plda_adapted": {"kind": "plda", "lda_dim": 0, "copies": "corrupted"}
    | {"adapt": "accent_unlabelled"},
}


@dataclass(frozen=True)
class Row:
    title: str
    model: str
    backend: str
    changes: dict[str, Any] = field(default_factory=dict)


IMPORTED = Row("Kaldi's own programs", "imported", "imported")

# Until the long schedule, each sees 5 or 6 million frames. Kaldi's own run saw 6 million.
LADDER = (
    Row("Kaldi's settings, with AdamW", "kaldi", "plda", {"train": {"epochs": 2}}),
    Row(
        "A narrow TDNN on filterbanks, all speakers, short chunks",
        "narrow",
        "plda",
        {
            "network": "small",
            "features": {"kind": "fbank", "num_mel_bins": 48},
            "egs": _SMALL["egs"] | {"min_utterance_frames": 0, "min_speaker_utterances": 1},
            "train": {"lr": 0.003, "epochs": 1.25},
        },
    ),
    Row("A small ResNet with attentive pooling", "resnet", "plda", {"network": _SMALL["network"]}),
    Row("Additive margin, cosine scoring", "margin", "cosine", {"train": {"loss": "am"}}),
    Row("Muon", "muon", "cosine", {"train": _SMALL["train"] | {"epochs": 1.25}}),
    Row(
        "Telephone copies",
        "telephone",
        "cosine",
        {"augment": {"kinds": _SMALL["augment"]["kinds"]}},
    ),
    Row(
        "Speeds as new speakers",
        "speeds",
        "cosine",
        {"augment": _SMALL["augment"], "train": {"epochs": 1.25 / 3}},
    ),
    Row("A schedule seven times as long", "default", "cosine", _SMALL),
    Row("Whitening", "default", "whitened"),
    Row("Adaptive S-norm: the default", "default", "default"),
)

# Each is one change to the default.
LEFT_OUT = (
    Row("The long-term spectrum, randomly coloured", "coloured", "default", _COLOURED),
    Row(
        "SpecAugment",
        "masked",
        "default",
        {"train": {"spec_augment": {"time_masks": 1, "frequency_masks": 1}}},
    ),
    Row("Three sub-centres", "subcentres", "default", {"train": {"subcenters": 3}}),
    Row("Averaging the last fifth", "averaged", "default", {"train": {"average": 0.2}}),
    Row("A batch that grows to 128", "growing", "default", {"train": {"final_batch_size": 128}}),
    Row("PLDA on corrupted copies too", "default", "plda_copies"),
)

# Each is one change to the narrow TDNN: a few steps on a few speakers, to show that it learns.
_BRIEF = {
    "egs": {"min_frames": 100, "max_frames": 100, "min_speaker_utterances": 84},
    "train": {"epochs": 0.25, "batch_size": 16, "lr": 0.001},
}
NETWORKS = tuple(
    Row(path.stem, f"brief-{path.stem}", "", _BRIEF | {"network": path.stem})
    for path in sorted(PRESETS.with_name("networks").glob("*.xconfig"))
)

ACCENT = (
    IMPORTED,
    Row("Kaldi's settings, with AdamW", "kaldi", "plda"),
    Row("The default", "default", "default"),
    Row("The default, centred on the unlabelled speech", "default", "centred"),
    Row("The default, adapted by CORAL", "default", "adapted"),
    Row("PLDA on corrupted copies too", "default", "plda_copies"),
    Row("That PLDA, adapted", "default", "plda_adapted"),
)


def recipes() -> dict[str, dict[str, Any]]:
    """Return each model's settings, to be laid over the preset `kaldi`."""
    models, reached = {}, {}
    for row in LADDER:
        reached = models[row.model] = merge(reached, row.changes)
    models |= {row.model: merge(reached, row.changes) for row in LEFT_OUT}
    models |= {row.model: merge(models["narrow"], row.changes) for row in NETWORKS}
    return {
        name: {key: value for key, value in model.items() if key not in _NOT_OF_A_MODEL}
        for name, model in models.items()
    }
