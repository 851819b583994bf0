"""The table of stages: what the workflow knows about each rule, apart from the rule itself.

A stage is a rule in rules/, a script of the same name in scripts/, and an entry here. The entry
gives the rule its cluster resources and its revision, puts its time and disk into the report, and
tells `xvecflow prune` which of its files are in use.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from xvecflow.config.training import TrainSettings
from xvecflow.workflow import paths
from xvecflow.workflow import wildcards as each
from xvecflow.workflow.jobs.step import flags
from xvecflow.workflow.paths import folder_of
from xvecflow.workflow.resources import needs
from xvecflow.workflow.resources.needs import Need, Needs, Wildcards

if TYPE_CHECKING:
    from xvecflow.workflow.plan import Plan


class Stage(NamedTuple):
    heading: str | None
    """Its row in the report's table of time and disk, or None to leave it out."""
    outputs: Sequence[str]
    """Patterns of its files. A folder stands for all that is in it."""
    jobs: Callable[["Plan"], Iterable[each.Names]]
    """Gives the wildcards of each of its jobs in a plan."""
    need: Callable[[Needs, Wildcards], Need] | None = None
    """Gives a job's memory and time on a cluster. A local rule has none."""
    revision: int | None = None
    """Stands for its code in cache keys, since Snakemake does not see imported code.

    Raise it only when the stage gives other results from the same input. That stage and all after
    it then run again for every user, which may cost them a week of training.
    """
    device_settings: Callable[["Plan", Wildcards], TrainSettings] | None = None
    """For a stage that runs a network: gives the settings that choose a job's device and ranks."""
    script: str | None = None
    """The name of its script and of its folder of logs, if that is not the rule's."""


# fmt: off
STAGES = {
    "synthesise_voices": Stage(
        "data", [paths.SYNTHETIC], each.synthetic_corpus, Needs.synthesise_voices, revision=1),
    # It has no heading because a download is the user's own corpus, and is slow to add up.
    "download_corpus": Stage(
        None, [paths.DOWNLOAD], each.download),
    "list_audio": Stage(
        "data", [folder_of(paths.SOURCE_TABLE)], each.source, Needs.list_audio, revision=1),
    "list_clips": Stage(
        "data", [folder_of(paths.CLIPS)], each.clip_folder, Needs.list_clips),
    "summarise_data": Stage(
        "data", [folder_of(paths.DATA)], each.dataset, Needs.summarise_data),
    "check_data": Stage(
        "data", [paths.CHECKED], each.run),
    "resolve_trials": Stage(
        "data", [paths.RESOLVED_TRIALS], each.given_list, Needs.trial_list),
    "make_trials": Stage(
        "data", [paths.RESOLVED_TRIALS, paths.MADE_LIST], each.made_list, Needs.trial_list),
    # Its revision stands for the code that degrades the audio, which runs in the jobs below.
    "repeat_trials": Stage(
        "data", [paths.RESOLVED_TRIALS], each.degraded_list, revision=1),
    "make_conversation_trials": Stage(
        "data", [paths.RESOLVED_TRIALS, paths.MADE_LIST], each.conversation_list, Needs.trial_list),

    "detect_speech": Stage(
        "speech detection", [paths.DETECTED], each.detection_shard, Needs.detect_speech,
        revision=1),
    "measure_quality": Stage(
        "features", [paths.QUALITY], each.measured_shard, Needs.measure_quality, revision=1),
    "compute_features": Stage(
        "features", [paths.CLEAN_SHARD], each.clean_shard, Needs.compute_features, revision=1),
    "augment": Stage(
        "augmentation", [paths.AUGMENTED_SHARD], each.augmented_shard, Needs.augment, revision=1),
    "encode_features": Stage(
        "encoder", [paths.ENCODED_SHARD], each.encoded_shard, Needs.encode_features,
        revision=1, device_settings=needs.encoding_settings),
    "make_egs": Stage(
        "egs", [paths.EGS], each.egs, Needs.make_egs, revision=1),
    "pack_egs": Stage(
        "egs", [paths.PACKED], each.packed_shard, Needs.pack_egs),

    "import_network": Stage(
        "import", [folder_of(paths.IMPORTED)], each.imported_model, Needs.import_network,
        revision=1),
    "train_network": Stage(
        "training", [folder_of(paths.TRAINED)], each.training, Needs.train_network,
        revision=1, device_settings=needs.training_settings),

    "extract_config": Stage(
        "extraction", [paths.EXTRACT_CONFIG], each.layer),
    "extract_xvectors": Stage(
        "extraction", [paths.XVECTOR_SHARD], each.xvector_shard, Needs.extract_xvectors,
        revision=1, device_settings=needs.extraction_settings),
    "write_xvectors": Stage(
        "extraction", [folder_of(paths.XVECTORS)], each.xvector_table, Needs.write_xvectors),

    "cluster_speakers": Stage(
        "clustering", [folder_of(paths.CLUSTERS)], each.clustering, Needs.cluster_speakers,
        revision=1),

    "train_backend": Stage(
        "back ends", [paths.BACKEND], each.trained_backend, Needs.train_backend, revision=1),
    "import_backend": Stage(
        "back ends", [paths.BACKEND], each.untrained_backend, revision=1),

    "import_segmentation": Stage(
        "segmentation", [paths.SEGMENTATION_MODEL], each.segmentation_model,
        Needs.import_segmentation),
    "segment_shard": Stage(
        "segmentation", [paths.ACTIVITY], each.segmented_shard, Needs.segment_shard,
        revision=1, device_settings=needs.segmentation_settings),

    "list_recordings": Stage(
        "diarization", [paths.RECORDINGS], each.diarized_dataset, Needs.summarise_data),
    "locate_speech": Stage(
        "diarization", [paths.SPEECH], each.diarized_shard, Needs.compute_features),
    "diarize_shard": Stage(
        "diarization", [paths.WINDOWS, paths.CANDIDATES], each.diarized_shard, Needs.diarize_shard,
        revision=1, device_settings=needs.diarization_settings),
    "tune_stop": Stage(
        "diarization", [paths.STOP_THRESHOLD], each.stop_threshold, Needs.tune_stop, revision=1),
    "tune_rttm": Stage(
        "diarization", [paths.RTTM_THRESHOLD], each.rttm_threshold, Needs.tune_rttm, revision=1),
    "write_rttm": Stage(
        "diarization", [paths.RTTM, paths.DIARIZATION_OUTCOME], each.rttm_folder, Needs.write_rttm,
        revision=1),
    "write_der_table": Stage(
        "diarization", [paths.DER_TABLE], each.run_with_rttm, revision=3),

    "score_trials": Stage(
        "scoring", [paths.SCORES, paths.DURATIONS], each.undiarized_result, Needs.score_trials,
        revision=1),
    "score_diarized": Stage(
        "scoring", [paths.SCORES, paths.DURATIONS], each.diarized_result, Needs.score_diarized,
        revision=1),
    "evaluate_scores": Stage(
        "scoring", [paths.EVALUATION, paths.LLRS], each.calibrated_result, Needs.evaluate_scores,
        revision=2),
    # The rule inherits its resources and revision from the one above.
    "evaluate_uncalibrated": Stage(
        "scoring", [paths.EVALUATION], each.uncalibrated_result, script="evaluate_scores"),
    "fuse_scores": Stage(
        "scoring", [paths.FUSED_SCORES, paths.FUSED_EVALUATION], each.fused_result,
        Needs.fuse_scores, revision=2),

    "publish_model": Stage(
        "finished systems", [folder_of(paths.MODEL)], each.model),
    "choose_system": Stage(
        "finished systems", [paths.SYSTEM], each.model),
    "write_metrics": Stage(
        None, [paths.METRICS], each.run, revision=3),
    "analyse_errors": Stage(
        None, [folder_of(paths.ANALYSIS)], each.run, Needs.analyse_errors, revision=1),
    "write_report": Stage(
        None, [paths.REPORT], each.run, Needs.write_report, revision=4),
}
# fmt: on


def log_pattern(name: str) -> str:
    """Return the `log` that a stage's rule must have: its script's name, then its wildcards."""
    stage = STAGES[name]
    fields = re.findall(r"\{shard\}-of-\{shards\}|\{\w+\}", stage.outputs[0])
    return "/".join([str(paths.LOGS), stage.script or name, *fields]) + ".log"


def all_outputs(plan: "Plan") -> Iterator[str]:
    """Yield every file and folder that a plan's jobs make."""
    for stage in STAGES.values():
        for names in stage.jobs(plan):
            yield from (pattern.format(**names) for pattern in stage.outputs)


def output_folders() -> list[str]:
    """Return the folders under results/ whose entries are all made by jobs."""
    patterns = (pattern for stage in STAGES.values() for pattern in stage.outputs)
    return sorted({pattern.partition("/{")[0] for pattern in patterns if "/{" in pattern})


def usage_flags(plan: "Plan") -> list[str]:
    """Return the flags that tell the report which logs and files to count under each heading."""
    logs: dict[str, None] = {}
    stored: dict[str, None] = {}
    for name, stage in STAGES.items():
        log = log_pattern(name)
        for names in stage.jobs(plan) if stage.heading else ():
            # One entry for all the shards keeps the command short.
            filled = {**names, "shard": "*"}
            logs[f"{stage.heading}={log.format(**filled)}"] = None
            stored |= {f"{stage.heading}={path.format(**filled)}": None for path in stage.outputs}
    return flags(logs=list(logs), stored=list(stored))
