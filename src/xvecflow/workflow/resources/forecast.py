"""The forecast that `xvecflow plan` prints, and the check that a run fits on the disk."""

import math
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from xvecflow.config.augment import AugmentSettings
from xvecflow.config.training import TrainSettings
from xvecflow.diarization.segmentation.activity import (
    CHUNK_FRAMES,
    FRAME_SECONDS,
    LOCAL_SPEAKERS,
    STEP_FRAMES,
)
from xvecflow.errors import InputError
from xvecflow.formats.quantities import in_units
from xvecflow.models.encoders.spec import EncoderSpec
from xvecflow.workflow import paths
from xvecflow.workflow.plan import Plan
from xvecflow.workflow.plan.imports import Import
from xvecflow.workflow.plan.models import Model
from xvecflow.workflow.plan.sources import Dataset
from xvecflow.workflow.plan.stores import AugmentedStore, Training
from xvecflow.workflow.resources.sizes import Amount, Sizes, copies_of, total

ROWS = (
    "data",
    "features",
    "augment",
    "encoder",
    "egs",
    "packed egs",
    "import",
    "train",
    "xvectors",
    "diarization",
    "scores",
)

# Bytes of ids, paths and other text, as found with LibriSpeech's names.
_TABLE_BYTES, _INDEX_BYTES, _SCP_BYTES, _TRIAL_BYTES = 420, 70, 160, 85
_REPORT_BYTES = 700_000
# Bytes per window, for the times of speech and the RTTM.
_TIMES_BYTES = 40


@dataclass(frozen=True)
class Item:
    """Some outputs, and the bytes that they will take. `stage` is one of ROWS."""

    stage: str
    size: float
    outputs: list[str]
    """Each is taken to be an equal share of `size`."""
    store: AugmentedStore | None = None

    def still_to_write(self, due: Collection[str] | None = None) -> float:
        """Count the outputs that are missing, or only those that are also `due` to be made."""
        wanted = [each for each in self.outputs if due is None or each in due]
        return self.size * sum(not Path(each).exists() for each in wanted) / len(self.outputs)


def disk_items(plan: Plan, sizes: Sizes) -> Iterator[Item]:
    amounts = {store.source.key: sizes.of_store(store) for store in plan.stores.values()}
    for key, source in plan.audio.sources.items():
        audio = amounts[key].seconds * 32_000 if source.voices else 0
        yield Item("data", amounts[key].utterances * _TABLE_BYTES + audio, [source.table])
    yield from _feature_items(plan, sizes)
    for egs in plan.egs.values():
        layout = sizes.layout(egs)
        size = 16 * layout.archives * layout.examples_per_archive + 8 * sizes.of_egs(egs).utterances
        yield Item("egs", size, [egs.folder])
    packing = {each.egs.name: each for each in plan.trainings.values() if each.packed}
    for training in packing.values():
        yield Item("packed egs", packed_bytes(sizes, training), training.packed_folders)
    for each in plan.imports.by_name.values():
        # In imported/, models/ and systems/.
        yield Item("import", 3 * 4 * each.described.spec.parameters, [each.finished])
    for training in plan.trainings.values():
        size = 4 * _copies_of_weights(training.settings) * sizes.parameters(training)
        yield Item("train", size, [training.finished])
    for model in plan.models.values():
        shards = [s for store in model.extracted_stores for s in store.xvector_shards(model.name)]
        yield Item("xvectors", _xvector_bytes(sizes, model), shards)
        for chosen in model.copies.values():
            size = sizes.of_chosen_copies(chosen).utterances * _shard_row_bytes(model)
            yield Item("xvectors", size, chosen.xvector_shards(model.name))
    yield from _diarization_items(plan, sizes)
    yield Item("scores", _score_bytes(plan) + _REPORT_BYTES, [paths.REPORT])


def _feature_items(plan: Plan, sizes: Sizes) -> Iterator[Item]:
    for store in plan.stores.values():
        size = _store_bytes(sizes.of_store(store), store.features.dim, store.encoding == "byte")
        yield Item("features", size, store.shards)
    for copies in plan.augmented.values():
        yield Item("augment", _copies_bytes(sizes, copies, copies.augment), copies.shards, copies)
    for encoded in plan.encoded.values():
        size = _store_bytes(sizes.of_encoded(encoded), encoded.published.encoder.width, True)
        yield Item("encoder", size, encoded.shards)


def _diarization_items(plan: Plan, sizes: Sizes) -> Iterator[Item]:
    segmentation = plan.diarization.segmentation
    activity = {}
    for name, model in plan.models.items():
        for store in plan.diarization.stores(name):
            systems = len(plan.diarization.clustering_systems(name, store))
            per_candidate = systems * (4 * model.embedding_values / len(model.layers) + 24)
            size = sizes.windows(store) * (4 * model.embedding_values + _TIMES_BYTES)
            size += sizes.candidates(store) * per_candidate
            if segmentation:
                amount = sizes.of_store(store)
                chunks = max(amount.utterances, amount.seconds / FRAME_SECONDS / STEP_FRAMES)
                activity[store.source.key] = chunks * LOCAL_SPEAKERS * CHUNK_FRAMES
                size += activity[store.source.key]
            yield Item("diarization", size, store.files(paths.WINDOWS, name))
    if segmentation:
        size = sum(activity.values()) + (1 + len(plan.models)) * segmentation.file.stat().st_size
        yield Item("diarization", size, list(segmentation.outputs(plan.diarization.sources)))


def packed_bytes(sizes: Sizes, training: Training) -> float:
    layout, dim = sizes.layout(training.egs), training.egs.dim
    rows = 8 + sum(layout.lengths) / len(layout.lengths)
    return layout.archives * layout.examples_per_archive * rows * dim


def free_space(output: str) -> tuple[int, int]:
    """Return the file system that will hold an output, and its free bytes."""
    folder = next(each for each in Path(output).absolute().parents if each.exists())
    return folder.stat().st_dev, shutil.disk_usage(folder).free


def check_disk_space(plan: Plan, due: Collection[str] | None = None) -> None:
    """Stop before any job runs, naming the first stage that would fill its file system."""
    sizes = Sizes(plan)
    items = sorted(disk_items(plan, sizes), key=lambda item: ROWS.index(item.stage))
    needed: Counter[int] = Counter()
    for item in items:
        system, free = free_space(item.outputs[0])
        size = round(item.still_to_write(due))
        needed[system] += size
        if size and needed[system] > free:
            sharing = [each for each in items if free_space(each.outputs[0])[0] == system]
            whole = sum(each.still_to_write(due) for each in sharing)
            raise InputError(
                f"The '{item.stage}' stage will not fit: this run needs about {in_units(whole)} "
                f"more, and {in_units(free)} is free for {Path(item.outputs[0]).parent.parent}. "
                f"{_way_to_fit(sizes, sharing, whole - free, due)} See 'xvecflow plan' and "
                "'xvecflow prune', or set check_disk: false to start anyway."
            )


def _way_to_fit(sizes: Sizes, items: list[Item], excess: float, due: Collection[str] | None) -> str:
    """Suggest settings that would save `excess` bytes."""
    settings = []
    if packed := sum(item.still_to_write(due) for item in items if item.stage == "packed egs"):
        settings, excess = ["egs: {packed: false}"], excess - packed
    if excess <= 0:
        return f"It would fit with {settings[0]}."
    if sum(item.still_to_write(due) for item in items if item.stage == "encoder") >= excess:
        return "Choose fewer features.layers, or set train.encoder.cache to false."
    stores = [item.store for item in items if item.store and item.still_to_write(due)]
    room = sum(item.still_to_write(due) for item in items if item.store) - excess
    most = max((store.augment.copies for store in stores), default=-1)
    for keep_speeds, copies in product((True, False), range(most, -1, -1)):
        fewer = {"copies": copies} if keep_speeds else {"copies": copies, "speeds": ()}
        smaller = (_copies_bytes(sizes, s, s.augment.model_copy(update=fewer)) for s in stores)
        if sum(smaller) <= room:
            speeds = "" if keep_speeds else ", speeds: []"
            settings.append(f"augment: {{copies: {copies}{speeds}}}")
            return f"It would fit with {' and '.join(settings)}."
    return "Use less data, or fewer features (features.num_mel_bins), or another disk (-d)."


def _copies_of_weights(train: TrainSettings) -> int:
    """Count the model in trained/, models/ and systems/, and checkpoints with optimizer state."""
    return 3 + min(2, math.ceil(train.epochs)) * (2 if train.optimizer == "muon" else 3)


def _store_bytes(amount: Amount, dim: int, quantised: bool) -> float:
    values = amount.byte_store_bytes(dim) if quantised else 4 * amount.frames * dim
    return values + amount.utterances * _INDEX_BYTES


def _copies_bytes(sizes: Sizes, store: AugmentedStore, augment: AugmentSettings) -> float:
    amount = copies_of(sizes.of_store(store.clean), augment)
    return _store_bytes(amount, store.clean.features.dim, store.clean.encoding == "byte")


def _score_bytes(plan: Plan) -> float:
    """Each system has scores, durations and perhaps LLRs, while a fusion has only scores."""
    systems, size = sum(len(model.systems) for model in plan.models.values()), 0
    for name, trials in plan.trials.items():
        files = systems * (2 if name in plan.tuning.tune_on else 1) + len(plan.fusions)
        size += trials.count * (files * _TRIAL_BYTES + 8 * systems + 20)
    return size


def _shard_row_bytes(model: Model) -> int:
    return 4 * model.embedding_values + _INDEX_BYTES


def _xvector_bytes(sizes: Sizes, model: Model) -> float:
    counts = {key: sizes.of_store(store).utterances for key, store in model.stores.items()}
    in_tables = 0
    for dataset in model.datasets:
        count = sum(counts[source.key] for source in dataset.sources)
        in_tables += min(count, dataset.selection.longest or count)
    rows = sum(sizes.of_store(store).utterances for store in model.extracted_stores)
    in_shards = rows * _shard_row_bytes(model)
    return in_shards + in_tables * (4 * model.embedding_values + _SCP_BYTES * len(model.layers))


def forecast(plan: Plan) -> Iterator[str]:
    """Yield the lines that `xvecflow plan` prints."""
    sizes = Sizes(plan)
    for dataset in plan.datasets.values():
        yield f"dataset {dataset.name}: {_dataset_figures(plan, sizes, dataset)}"
    for model in plan.models.values():
        yield from _model_lines(sizes, model)
    items = list(disk_items(plan, sizes))
    yield f"\n{'disk':<12}{'in all':>10}{'to write':>12}"
    for stage in (*ROWS, "total"):
        if rows := [item for item in items if stage in (item.stage, "total")]:
            size, left = sum(item.size for item in rows), sum(i.still_to_write() for i in rows)
            yield f"{stage:<12}{in_units(size):>10}{in_units(left):>12}"
    yield f"{'free':<22}{in_units(free_space(paths.REPORT)[1]):>12}"


def _dataset_figures(plan: Plan, sizes: Sizes, dataset: Dataset) -> str:
    if dataset.name in plan.config.clustered_datasets:
        count = sum(source.facts.utterances or 0 for source in dataset.sources)
        return f"{count:,} utterances, with speakers from clustering"
    if dataset.speakers is None:
        return "to be downloaded; sized by download.hours or a guess, without the download itself"
    stores = {store.source.key: store for store in plan.stores.values()}
    own = [stores[source.key] for source in dataset.sources]
    amount = sizes.cut(total(map(sizes.of_store, own)), dataset.selection, own[0].features)
    return (
        f"{amount.seconds / 3600:,.2f} hours, {len(dataset.speakers):,} speakers, "
        f"{'about ' * dataset.selection.has_filters}{amount.utterances:,} utterances"
    )


def _model_lines(sizes: Sizes, model: Model) -> Iterator[str]:
    training = model.origin
    if isinstance(training, Import):
        parameters = training.described.spec.parameters
        yield f"\nmodel {model.name}: imported from {training.source}, {parameters:,} parameters"
        yield f"  back ends: {', '.join(model.backend_names)}"
        return
    amount, layout = sizes.of_egs(training.egs), sizes.layout(training.egs)
    parameters, speakers = sizes.parameters(training), sizes.speakers(training)
    yield f"\nmodel {model.name}: {training.spec.origin}, {parameters:,} parameters"
    if isinstance(spec := training.spec, EncoderSpec):
        tune, layers = training.settings.encoder.tune, ", ".join(map(str, spec.encoder.layers))
        use = "cached" if training.egs.encoded else "frozen" if tune == "none" else f"tune: {tune}"
        yield f"  behind a {spec.encoder.model_type} encoder: layers {layers}, {use}"
    known = f"{speakers:,} speakers, " if speakers else ""
    yield (
        f"  with copies: {amount.seconds / 3600:,.1f} hours, {known}"
        f"{amount.utterances:,} utterances, {amount.frames / 1e6:,.1f} million frames of speech"
    )
    yield f"  {layout.archives:,} archives, {layout.examples_per_archive:,} examples per archive"
    if not training.packed:
        yield f"  egs.packed would add {in_units(packed_bytes(sizes, training))}"
