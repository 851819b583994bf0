"""The wildcards of a plan's jobs. Each function yields them for one kind of job, by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xvecflow.workflow.plan import Plan

Names = dict[str, str]


def _combinations(**values: Iterable[str]) -> Iterator[Names]:
    return (dict(zip(values, row, strict=True)) for row in product(*values.values()))


def _shards(count: int, **names: str) -> Iterator[Names]:
    return ({**names, "shard": str(n + 1), "shards": str(count)} for n in range(count))


def _systems(plan: Plan, **values: Iterable[str]) -> Iterator[Names]:
    """Combine each system of each model with all the `values` of other wildcards."""
    systems = (system for each in plan.models.values() for system in each.systems)
    return (system._asdict() | more for system, more in product(systems, _combinations(**values)))


def run(_: Plan) -> Iterator[Names]:
    """A single job, which has no wildcards."""
    yield {}


def synthetic_corpus(plan: Plan) -> Iterator[Names]:
    return _combinations(voices=plan.audio.synthesis_flags)


def download(plan: Plan) -> Iterator[Names]:
    return _combinations(download=plan.audio.download_flags)


def source(plan: Plan) -> Iterator[Names]:
    return _combinations(source=plan.audio.sources)


def clustering(plan: Plan) -> Iterator[Names]:
    return _combinations(clustering=plan.clusterings)


def clip_folder(plan: Plan) -> Iterator[Names]:
    return _combinations(clips=plan.audio.clip_flags)


def dataset(plan: Plan) -> Iterator[Names]:
    return _combinations(dataset=plan.datasets)


def given_list(plan: Plan) -> Iterator[Names]:
    return _combinations(trials=plan.given_lists)


def made_list(plan: Plan) -> Iterator[Names]:
    return _combinations(trials=plan.made_lists)


def degraded_list(plan: Plan) -> Iterator[Names]:
    return _combinations(trials=plan.conditions.lists)


def conversation_list(plan: Plan) -> Iterator[Names]:
    return _combinations(trials=plan.conversation_lists)


def detection_shard(plan: Plan) -> Iterator[Names]:
    for name, detection in plan.detections.items():
        yield from _shards(detection.source.shards, detection=name)


def measured_shard(plan: Plan) -> Iterator[Names]:
    for name, measurement in plan.measurements.items():
        yield from _shards(measurement.store.source.shards, measurement=name)


def clean_shard(plan: Plan) -> Iterator[Names]:
    for name, store in plan.stores.items():
        yield from _shards(store.source.shards, store=name)


def augmented_shard(plan: Plan) -> Iterator[Names]:
    for name, store in plan.augmented.items():
        yield from _shards(store.clean.source.shards, augmented=name)


def encoded_shard(plan: Plan) -> Iterator[Names]:
    for name, store in plan.encoded.items():
        yield from _shards(len(store.shards), encoded=name)


def egs(plan: Plan) -> Iterator[Names]:
    return _combinations(egs=plan.egs)


def packed_shard(plan: Plan) -> Iterator[Names]:
    for each in plan.trainings.values():
        yield from _shards(len(each.packed_folders), egs=each.egs.name)


def imported_model(plan: Plan) -> Iterator[Names]:
    return _combinations(imported=plan.imports.by_name)


def training(plan: Plan) -> Iterator[Names]:
    return _combinations(training=plan.trainings)


def model(plan: Plan) -> Iterator[Names]:
    return _combinations(model=plan.models)


def layer(plan: Plan) -> Iterator[Names]:
    for name, each in plan.models.items():
        yield from _combinations(model=[name], layer=each.layers)


def xvector_shard(plan: Plan) -> Iterator[Names]:
    for name, each in plan.models.items():
        for store in each.extracted_stores:
            yield from _shards(store.source.shards, model=name, store=store.name)
        for copies in each.copies.values():
            yield from _shards(len(copies.augmented.shards), model=name, store=copies.name)


def xvector_table(plan: Plan) -> Iterator[Names]:
    for name, each in plan.models.items():
        datasets = [data.name for data in each.datasets]
        yield from _combinations(model=[name], layer=each.layers, dataset=datasets)


def trained_backend(plan: Plan) -> Iterator[Names]:
    return (s for s in _systems(plan) if s["backend"] not in plan.models[s["model"]].untrained)


def untrained_backend(plan: Plan) -> Iterator[Names]:
    return (s for s in _systems(plan) if s["backend"] in plan.models[s["model"]].untrained)


def segmentation_model(plan: Plan) -> Iterator[Names]:
    if segmentation := plan.diarization.segmentation:
        yield {"segmentation": segmentation.name, "file": segmentation.copy_name}


def segmented_shard(plan: Plan) -> Iterator[Names]:
    if segmentation := plan.diarization.segmentation:
        for each in plan.diarization.sources:
            yield from _shards(each.shards, segmentation=segmentation.name, source=each.key)


def diarized_dataset(plan: Plan) -> Iterator[Names]:
    return _combinations(dataset=plan.diarization.datasets)


def diarized_shard(plan: Plan) -> Iterator[Names]:
    for name in plan.models:
        for store in plan.diarization.stores(name):
            yield from _shards(store.source.shards, model=name, store=store.name)


def stop_threshold(plan: Plan) -> Iterator[Names]:
    return _systems(plan, trials=plan.diarization.stop_tuned_on.values())


def rttm_threshold(plan: Plan) -> Iterator[Names]:
    if plan.diarization.settings.tune_on:
        yield from _systems(plan)


def rttm_folder(plan: Plan) -> Iterator[Names]:
    return _combinations(model=plan.models, dataset=plan.diarization.datasets)


def run_with_rttm(plan: Plan) -> Iterator[Names]:
    if plan.diarization.datasets:
        yield {}


def undiarized_result(plan: Plan) -> Iterator[Names]:
    return _systems(plan, trials=plan.undiarized_lists)


def diarized_result(plan: Plan) -> Iterator[Names]:
    return _systems(plan, trials=plan.diarization.lists)


def calibrated_result(plan: Plan) -> Iterator[Names]:
    return _systems(plan, trials=plan.tuning.tune_on)


def uncalibrated_result(plan: Plan) -> Iterator[Names]:
    return _systems(plan, trials=plan.tuning.uncalibrated)


def fused_result(plan: Plan) -> Iterator[Names]:
    return _combinations(fusion=plan.fusions, trials=plan.trials)
