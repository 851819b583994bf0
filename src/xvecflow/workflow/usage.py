"""The logs and files behind this config's results, by stage, for the report."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from xvecflow.workflow import paths
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.plan.planner import all_outputs

# A stage's folders under results/. Each has the rules that log under the names of its entries.
_STAGES: dict[str, dict[str, tuple[str, ...]]] = {
    "data": {
        "synthetic": ("synthesise_voices",),
        "work/sources": ("list_audio",),
        "work/clips": ("list_clips",),
        "data": ("summarise_data",),
        "work/trials": ("resolve_trials", "make_trials", "make_conversation_trials"),
        "trials": (),
    },
    "speech detection": {"work/detected": ("detect_speech",)},
    "features": {"features": ("compute_features",)},
    "augmentation": {"augmented": ("augment",)},
    "egs": {"egs": ("make_egs",), "packed": ("pack_egs",)},
    "import": {"imported": ("import_network",)},
    "training": {"trained": ("train_network",)},
    "extraction": {"work/xvectors": ("extract_xvectors",), "xvectors": ("write_xvectors",)},
    "back ends": {"work/backends": ("train_backend", "import_backend")},
    "segmentation": {"work/segmenters": (), "work/activity": ("segment_shard",)},
    "diarization": {
        "work/recordings": ("list_recordings",),
        "work/speech": ("locate_speech",),
        "work/windows": ("diarize_shard",),
        "work/candidates": (),
        "work/thresholds/trials": ("tune_stop",),
        "work/thresholds/rttm": ("tune_rttm",),
        "diarization": ("write_rttm",),
    },
    "scoring": {
        "scores": ("score_trials", "score_diarized"),
        "work/evaluations": ("evaluate_scores",),
    },
    "finished systems": {"models": ("publish_model",), "systems": ("choose_system",)},
}
_SUFFIX = re.compile(r"\.(safetensors|feats|json|txt|llr|durations)$")
_SHARD = re.compile(r"/\d+(?=-of-\d+(\.\w+)?$)")


def usage_flags(plan: Plan) -> list[str]:
    """Downloads are left out: they are the user's corpus, and slow to add up."""
    outputs = sorted({_SHARD.sub("/*", each) for each in all_outputs(plan)})
    found = list(_by_folder(plan, outputs))
    logs, stored = [], []
    for stage, folders in _STAGES.items():
        for output, folder, name in found:
            if folder in folders:
                stored.append(f"{stage}={output}")
                rules = [rule for rule in folders[folder] if _makes(plan, rule, name)]
                logs += [f"{stage}={paths.LOGS / rule / name}.log" for rule in rules]
    fusing = paths.LOGS / "fuse_scores"
    logs += [f"scoring={fusing / f / t}.log" for f in plan.fusions for t in plan.trials]
    return flags(logs=list(dict.fromkeys(logs)), stored=stored)


def _by_folder(plan: Plan, outputs: Iterable[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each output with its folder, and the name of its log."""
    folders = [folder for stage in _STAGES.values() for folder in stage]
    for output in outputs:
        for folder in (each for each in folders if output.startswith(f"results/{each}/")):
            name = _SUFFIX.sub("", output.removeprefix(f"results/{folder}/")).rstrip("/")
            if name.partition("/")[0] in plan.augmented:
                yield output, "augmented", name
            elif folder == "egs" and "-packed/" in name:
                yield output, "packed", name.replace("-packed/", "/")
            else:
                yield output, folder, name


def _makes(plan: Plan, rule: str, name: str) -> bool:
    """Where several rules can make a file, another may have left its log in an earlier run."""
    last = Path(name).name
    if rule in ("train_backend", "import_backend"):
        return (rule == "import_backend") == (last in plan.models[Path(name).parts[0]].untrained)
    if trials := plan.trials.get(last):
        listed, by_reference = bool(trials.file), trials.is_made_from_reference
        return {
            "resolve_trials": listed,
            "make_trials": not (listed or by_reference),
            "make_conversation_trials": by_reference,
            "score_trials": not trials.diarized,
            "score_diarized": bool(trials.diarized),
        }.get(rule, True)
    return True
