"""The memory and time that each job needs on a cluster, from the size of its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from xvecflow.config.training import TrainSettings
from xvecflow.models.encoders.spec import EncoderSpec

if TYPE_CHECKING:
    from xvecflow.workflow.plan import Plan
    from xvecflow.workflow.plan.sources import Dataset, Source
    from xvecflow.workflow.plan.stores import Store
    from xvecflow.workflow.resources.requests import Placement

Wildcards = Any

_MB_PER_RANK = 3000
# A process takes 8 bytes of page table for each page of 4 kB that it has read from a mapping.
_PAGE_TABLE_SHARE = 8 / 4096
# Deliberately slow guesses, so that a first attempt seldom runs out of time.
_CORE_FLOPS, _GPU_FLOPS = 15e9, 2e12
_TIMES_REAL_TIME, _SEGMENTING_SPEED = 60, 10


class Need(NamedTuple):
    """What a job needs beyond the base memory and time that every job gets."""

    megabytes: float = 0
    minutes: float = 0


class Needs:
    """Estimates for a plan's jobs. The table in `stages` says which method sizes which rule."""

    def __init__(self, plan: Plan, placement: Placement) -> None:
        # Imported here because it is slow, and every run imports this module.
        from xvecflow.workflow.resources.sizes import Sizes

        self._plan, self._placement, self._sizes = plan, placement, Sizes(plan)

    def synthesise_voices(self, _: Wildcards) -> Need:
        sources = self._plan.audio.sources.values()
        return Need(minutes=sum(each.facts.seconds or 0 for each in sources if each.voices) / 6000)

    def list_audio(self, wildcards: Wildcards) -> Need:
        source = self._plan.audio.sources[wildcards.source]
        # Checksums read every file: allow 20 MB a second.
        reading = (source.facts.file_bytes or 3e5 * _count([source])) / 20e6 / 60
        # And 50 files a second, for opening them on a network file system.
        return Need(2 * _table_mb([source]), reading + _count([source]) / 50 / 60)

    def list_clips(self, _: Wildcards) -> Need:
        return Need(minutes=30)

    def trial_list(self, wildcards: Wildcards) -> Need:
        trials = self._plan.trials[wildcards.trials]
        return Need(2 * _table_mb(_sources(trials.sides)) + trials.count / 1000, trials.count / 1e6)

    def evaluate_scores(self, wildcards: Wildcards, systems: int = 1) -> Need:
        tuning = self._plan.tuning
        names = {
            wildcards.trials,
            *tuning.fitted_on.get(tuning.tune_on.get(wildcards.trials, ""), ()),
        }
        lists = [each for name, each in self._plan.trials.items() if name in names]
        count = sum(each.count for each in lists) * (1 + systems) / 2
        sources = _sources([side for each in lists for side in each.sides])
        return Need(2 * _table_mb(sources) + count / 1000, count / 1e6)

    def fuse_scores(self, wildcards: Wildcards) -> Need:
        return self.evaluate_scores(wildcards, len(self._plan.fusions[wildcards.fusion].members))

    def summarise_data(self, wildcards: Wildcards) -> Need:
        sources = self._plan.datasets[wildcards.dataset].sources
        return Need(2 * _table_mb(sources), _count(sources) / 2e5)

    def detect_speech(self, wildcards: Wildcards) -> Need:
        key = self._plan.detections[wildcards.detection].source.key
        return self._decoding(next(s for s in self._plan.stores.values() if s.source.key == key))

    def measure_quality(self, wildcards: Wildcards) -> Need:
        return self._decoding(self._plan.measurements[wildcards.measurement].store)

    def compute_features(self, wildcards: Wildcards) -> Need:
        return self._decoding(self._plan.stores[wildcards.store])

    def _decoding(self, store: Store) -> Need:
        seconds = self._sizes.of_store(store).seconds / store.source.shards
        return Need(_table_mb([store.source]), seconds / _TIMES_REAL_TIME / 60)

    def augment(self, wildcards: Wildcards) -> Need:
        store = self._plan.augmented[wildcards.augmented]
        source = store.clean.source
        seconds = self._sizes.of_copies(store).seconds / source.shards
        return Need(500 + _table_mb([source]), seconds / _TIMES_REAL_TIME / 60)

    def encode_features(self, wildcards: Wildcards) -> Need:
        store = self._plan.encoded[wildcards.encoded]
        weights, work = store.published.encoder.cost()
        on_gpu = self._placement.uses_gpu(encoding_settings(self._plan, wildcards))
        frames = self._sizes.of_encoded(store).frames / int(wildcards.shards)
        seconds = 2 * work * frames / (_GPU_FLOPS if on_gpu else _CORE_FLOPS)
        return Need(1500 + weights * 16e-6, seconds / 60)

    def make_egs(self, wildcards: Wildcards) -> Need:
        egs = self._plan.egs[wildcards.egs]
        utterances = self._sizes.of_egs(egs).utterances
        return Need(utterances / 3000, utterances / 1e6 + self._sizes.layout(egs).archives / 100)

    def pack_egs(self, wildcards: Wildcards) -> Need:
        egs = self._plan.egs[wildcards.egs]
        layout = self._sizes.layout(egs)
        archive_mb = layout.examples_per_archive * layout.lengths[-1] * egs.dim / 1e6
        examples = layout.archives * layout.examples_per_archive / int(wildcards.shards)
        return Need(
            1.2 * archive_mb + self._sizes.of_egs(egs).utterances / 1e4, examples / 200 / 60
        )

    def train_network(self, wildcards: Wildcards) -> Need:
        training = self._plan.trainings[wildcards.training]
        train, amount = training.settings, self._sizes.of_egs(training.egs)
        spec, on_gpu = training.spec, self._placement.uses_gpu(train)
        if isinstance(spec, EncoderSpec) and training.egs.encoded:
            spec = spec.head
        ranks = train.ranks // self._placement.nodes(train)
        rate = (
            _GPU_FLOPS * train.ranks
            if on_gpu
            else _CORE_FLOPS * self._placement.training_cores(train)
        )
        # A multiply-add is 2 operations, and the backward pass costs twice the forward pass.
        seconds = 6 * spec.multiply_adds * amount.frames * train.epochs / rate
        values = train.largest_batch_size * training.egs.settings.max_frames * spec.values_per_frame
        megabytes = (
            ranks * (amount.utterances / 1e4 + spec.parameters * 40e-6) + (ranks - 1) * _MB_PER_RANK
        )
        if training.teaching:
            # Each rank holds the teacher's x-vectors and their names, for a moment twice.
            megabytes += ranks * amount.utterances * 2.5e-3
        if not training.packed:
            store_mb = amount.byte_store_bytes(training.egs.dim) / 1e6
            # Slurm counts the page cache as the job's memory, and a node's ranks share it.
            # A CPU trains slowly enough for any disk, and packed egs are read in sequence.
            megabytes += store_mb * (ranks * _PAGE_TABLE_SHARE + on_gpu)
        return Need(megabytes + (0 if on_gpu else 4e-6 * values), seconds / 60)

    def import_network(self, wildcards: Wildcards) -> Need:
        spec = self._plan.imports.by_name[wildcards.imported].described.spec
        return Need(1500 + spec.parameters * 40e-6)

    def extract_xvectors(self, wildcards: Wildcards) -> Need:
        model, shards, indexes = self._plan.models[wildcards.model], int(wildcards.shards), 0.0
        if copies := model.copies.get(wildcards.store):
            amount = self._sizes.of_chosen_copies(copies)
            indexes = _table_mb([copies.augmented.clean.source])
        else:
            amount = self._sizes.of_store(self._plan.stores[wildcards.store])
        rate = (
            _GPU_FLOPS / 4 if self._placement.uses_gpu(model.extraction_settings) else _CORE_FLOPS
        )
        seconds = 2 * model.origin.spec.multiply_adds * amount.frames / shards / rate
        vectors = amount.utterances / shards * model.embedding_values * 16e-6
        return Need(vectors + indexes, seconds / 60)

    def write_xvectors(self, wildcards: Wildcards) -> Need:
        return self._xvectors_in_memory(wildcards.model, [self._plan.datasets[wildcards.dataset]])

    def cluster_speakers(self, wildcards: Wildcards) -> Need:
        clustering = self._plan.clusterings[wildcards.clustering]
        count, model = _count([clustering.audio]), self._plan.models[clustering.settings.cluster]
        return Need(500 + count * (12e-6 * model.embedding_values + 1e-3), count / 2e4)

    def train_backend(self, wildcards: Wildcards) -> Need:
        model = self._plan.models[wildcards.model]
        sources = _sources(model.backends[wildcards.backend].datasets)
        copies = map(self._sizes.of_chosen_copies, model.backend_copies[wildcards.backend])
        count = _count(sources) + sum(each.utterances for each in copies)
        return Need(_table_mb(sources) + self._cohort(wildcards).megabytes, count / 2e5)

    def score_trials(self, wildcards: Wildcards) -> Need:
        vectors = self._xvectors_in_memory(
            wildcards.model, self._plan.trials[wildcards.trials].sides
        )
        listed = self.trial_list(wildcards)
        cohort = self._cohort(
            wildcards, _count(_sources(self._plan.trials[wildcards.trials].sides))
        )
        return Need(
            3 * vectors.megabytes + listed.megabytes + cohort.megabytes,
            vectors.minutes + listed.minutes + cohort.minutes,
        )

    def import_segmentation(self, _: Wildcards) -> Need:
        return Need(1500)

    def segment_shard(self, wildcards: Wildcards) -> Need:
        store = next(s for s in self._plan.stores.values() if s.source.key == wildcards.source)
        seconds = self._sizes.of_store(store).seconds / int(wildcards.shards)
        return Need(_table_mb([store.source]) + seconds / 500, seconds / _SEGMENTING_SPEED / 60)

    def diarize_shard(self, wildcards: Wildcards) -> Need:
        from xvecflow.diarization.segmentation.activity import CHUNKS_PER_FRAME

        model, store = self._plan.models[wildcards.model], self._plan.stores[wildcards.store]
        settings, shards = self._plan.config.diarization, int(wildcards.shards)
        systems = len(self._plan.diarization.clustering_systems(model.name, store))
        passes = 2.0
        if not (settings.share_frames and model.origin.spec.shares_frames(model.layers)):
            overlapping = (
                CHUNKS_PER_FRAME if settings.segmentation else settings.window / settings.shift
            )
            passes = overlapping + systems * settings.max_speakers
        rows = self._sizes.windows(store) + systems * self._sizes.candidates(store)
        clustering = self._clustering([store], shards)
        return Need(
            rows / shards * model.embedding_values * 16e-6 + 2 * clustering.megabytes,
            passes * self.extract_xvectors(wildcards).minutes + systems * clustering.minutes,
        )

    def score_diarized(self, wildcards: Wildcards) -> Need:
        model, trials = self._plan.models[wildcards.model], self._plan.trials[wildcards.trials]
        each_side, plain = (
            2 * self._plan.config.diarization.max_speakers,
            self.score_trials(wildcards),
        )
        stores = [model.stores[source.key] for source in _sources(trials.sides)]
        rows = sum(map(self._sizes.candidates, stores)) * (len(model.backend_names) + 4)
        rows += sum(self._sizes.windows(s) / s.source.shards for s in stores) * 2 * trials.assisted
        return Need(
            500 + plain.megabytes + rows * model.embedding_values * 4e-6,
            plain.minutes * each_side ** len(trials.diarized),
        )

    def tune_stop(self, wildcards: Wildcards) -> Need:
        megabytes, minutes = self.score_diarized(wildcards)
        return Need(megabytes, 10 * minutes)

    def write_rttm(self, wildcards: Wildcards, dataset: str | None = None) -> Need:
        model = self._plan.models[wildcards.model]
        sources = self._plan.datasets[dataset or wildcards.dataset].sources
        stores = [model.stores[source.key] for source in sources]
        vectors = sum(map(self._sizes.windows, stores)) * model.embedding_values * 8e-6
        megabytes, minutes = self._clustering(stores, 1)
        return Need(megabytes + vectors + 2 * _table_mb(sources), minutes)

    def tune_rttm(self, wildcards: Wildcards) -> Need:
        megabytes, minutes = self.write_rttm(wildcards, self._plan.config.diarization.tune_on)
        return Need(megabytes, 3 * minutes)

    def _clustering(self, stores: list[Store], shards: int) -> Need:
        """Recordings are not measured one by one, so allow for one of four hours."""
        windows = sum(map(self._sizes.windows, stores))
        mean = windows / max(1, _count([store.source for store in stores]))
        longest = min(windows, max(mean, 4 * 3600 / self._plan.config.diarization.shift))
        return Need(5e-6 * longest**2, windows / shards / 10_000)

    def analyse_errors(self, _: Wildcards) -> Need:
        plan, counts = self._plan, [each.count for each in self._plan.trials.values()]
        systems = sum(len(model.systems) for model in plan.models.values()) + len(plan.fusions)
        tables = _table_mb(_sources(plan.analysis.datasets))
        return Need(2 * tables + max(counts, default=0) / 2500, systems * sum(counts) / 2e6)

    def write_report(self, _: Wildcards) -> Need:
        shown = self._plan.shown_dataset
        needs = [self._xvectors_in_memory(model, [shown]) for model in self._plan.models]
        return Need(max(need.megabytes for need in needs) + _table_mb(shown.sources), len(needs))

    def _cohort(self, wildcards: Wildcards, scored: int = 0) -> Need:
        """Return the cost of the largest cohort allowed, and of scoring `scored` vectors on it."""
        model = self._plan.models[wildcards.model]
        if wildcards.backend in model.untrained:
            # An imported cohort, if there is one, fits in what any job gets.
            return Need()
        settings = model.backends[wildcards.backend].settings
        values = (settings.cohort_size if settings.cohort else 0) * model.embedding_values
        return Need(values * 30e-6, 4 * scored * values / _CORE_FLOPS / 60)

    def _xvectors_in_memory(self, model: str, datasets: list[Dataset]) -> Need:
        count = _count(_sources(datasets))
        return Need(count * (5e-6 * self._plan.models[model].embedding_values + 5e-4), count / 2e5)


def training_settings(plan: Plan, wildcards: Wildcards) -> TrainSettings:
    return plan.trainings[wildcards.training].settings


def encoding_settings(plan: Plan, wildcards: Wildcards) -> TrainSettings:
    return TrainSettings(device=plan.encoded[wildcards.encoded].device)


def extraction_settings(plan: Plan, wildcards: Wildcards) -> TrainSettings:
    return plan.models[wildcards.model].extraction_settings


def segmentation_settings(plan: Plan, _: Wildcards) -> TrainSettings:
    assert plan.diarization.segmentation
    return plan.diarization.segmentation.device_settings


def diarization_settings(plan: Plan, wildcards: Wildcards) -> TrainSettings:
    return plan.models[wildcards.model].settings.train.model_copy(update={"ranks": 1})


def _sources(datasets: list[Dataset]) -> list[Source]:
    return list({source.key: source for each in datasets for source in each.sources}.values())


def _count(sources: list[Source]) -> int:
    return sum(source.facts.utterances or 0 for source in sources)


def _table_mb(sources: list[Source]) -> float:
    """An utterance table in memory takes under a kilobyte a row."""
    return _count(sources) / 1000
