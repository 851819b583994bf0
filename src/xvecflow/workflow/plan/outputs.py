"""The files and folders that a plan's jobs make."""

from collections.abc import Iterator
from pathlib import Path

from xvecflow.config.model_card import WEIGHTS
from xvecflow.workflow import paths
from xvecflow.workflow.plan.models import Model
from xvecflow.workflow.plan.whole import Plan


def model_files(plan: Plan) -> list[str]:
    """Without the network's file, Snakemake would overlook that a model has changed its kind."""
    weights = [paths.MODEL.format(model=model, file=WEIGHTS) for model in plan.models]
    return weights + [model.network_file for model in plan.models.values()]


def xvector_files(plan: Plan) -> list[str]:
    return [
        paths.XVECTORS.format(model=model.name, layer=layer, dataset=data.name, file="xvector.scp")
        for model in plan.models.values()
        for layer in model.layers
        for data in model.datasets
    ]


def score_files(plan: Plan) -> list[str]:
    ratios = plan.per_result(paths.LLRS, plan.tuning.tune_on)
    return plan.per_result_or_fusion(paths.SCORES) + ratios


def documented_results(plan: Plan) -> list[str]:
    """Snakemake makes a deleted file again only if it is asked for by name."""
    of_data = [paths.DATA.format(dataset=name, file="utterances.tsv") for name in plan.datasets]
    systems = [paths.SYSTEM.format(model=model) for model in plan.models]
    arks = [str(Path(scp).with_suffix(".ark")) for scp in xvector_files(plan)]
    tables = xvector_files(plan) + arks + score_files(plan)
    return [
        *of_data,
        *model_files(plan),
        *tables,
        *systems,
        *plan.diarization.results,
        paths.METRICS,
        paths.REPORT,
    ]


def users_files(plan: Plan) -> Iterator[str]:
    """What the config names. Some of it may lie under results/, such as an edited list."""
    yield from (each.settings.path for each in plan.catalogue.sources.values())
    yield from filter(None, (each.speech for each in plan.config.datasets.values()))
    for trials in plan.trials.values():
        yield from (str(file) for file in (trials.file, trials.enrollments) if file)
    yield from (file for each in plan.diarization.datasets.values() for file in each.files)
    if plan.diarization.segmentation:
        yield str(plan.diarization.segmentation.file)
    for model in plan.config.models.values():
        yield from filter(None, (model.network, *model.extract, model.init, model.imported))
        yield model.network.rpartition(":")[0] or model.network


def all_outputs(plan: Plan) -> Iterator[str]:
    """A folder stands for all that is in it."""
    catalogue = plan.catalogue
    yield from (paths.SYNTHETIC.format(voices=key) for key in catalogue.synthesis_flags)
    yield from (paths.DOWNLOAD.format(download=key) for key in catalogue.download_flags)
    yield from (_folder(paths.CLIPS.format(clips=key)) for key in catalogue.clip_flags)
    yield from (_folder(source.table) for source in catalogue.sources.values())
    yield from (paths.DATA.format(dataset=name, file="") for name in plan.datasets)
    for name, trials in plan.trials.items():
        yield paths.RESOLVED_TRIALS.format(trials=name)
        if trials.file is None:
            yield paths.MADE_LIST.format(trials=name)
    yield from (shard for each in plan.detections.values() for shard in each.shards)
    yield from (shard for store in plan.stores.values() for shard in store.shards)
    yield from (shard for store in plan.augmented.values() for shard in store.shards)
    yield from (egs.folder for egs in plan.egs.values())
    yield from (_folder(each.finished) for each in plan.imports.by_name.values())
    for model in plan.models.values():
        yield from _of_model(model)
    yield from map(_folder, xvector_files(plan))
    yield from score_files(plan)
    yield from plan.diarization.outputs()
    yield from plan.per_result_or_fusion(paths.EVALUATION) + plan.per_result(paths.DURATIONS)


def _of_model(model: Model) -> Iterator[str]:
    if model.training:
        yield _folder(model.training.finished)
        yield from model.training.packed_folders
    yield paths.MODEL.format(model=model.name, file="")
    yield paths.SYSTEM.format(model=model.name)
    yield from model.extract_configs + model.xvector_shards(model.datasets)
    yield from model.copy_shards(model.copies.values())
    yield from (system.path(paths.BACKEND) for system in model.systems)


def _folder(file: str) -> str:
    return str(Path(file).parent)
