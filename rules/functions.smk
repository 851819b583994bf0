# The rules' input and params functions. Each looks up a job, by its wildcards, in the plan.
# A function named *_flags returns command-line arguments for the rule's script.

# ---- data.smk ----


def synthesis_flags(wildcards):
    return plan.audio.synthesis_flags[wildcards.voices]


def download_flags(wildcards):
    return plan.audio.download_flags[wildcards.download]


def audio_made_by_a_job(wildcards):
    source = plan.audio.sources[wildcards.source]
    return [each for each in (source.made_in, source.settings.labels) if each]


def listing_flags(wildcards):
    return plan.audio.listing_flags(wildcards.source)


def table_to_cluster(wildcards):
    return plan.clusterings[wildcards.clustering].audio.table


def xvectors_to_cluster(wildcards):
    return list(plan.clusterings[wildcards.clustering].teaching.files.shards)


def clustering_flags(wildcards):
    return plan.clusterings[wildcards.clustering].flags


def enroll_id_tables(wildcards):
    return plan.trials[wildcards.trials].enroll.tables_of_ids


def test_id_tables(wildcards):
    return plan.trials[wildcards.trials].test.tables_of_ids


def trial_list_key(wildcards):
    return plan.trials[wildcards.trials].key


def trial_list_flags(wildcards):
    return plan.trials[wildcards.trials].flags


def test_tables(wildcards):
    return plan.trials[wildcards.trials].test.tables


def made_list_shards(wildcards):
    return plan.shards_for_made_list(wildcards.trials)


def made_list_flags(wildcards):
    test = plan.trials[wildcards.trials].test
    return flags(name=test.name, dataset=test.selection) + balance_flags()


def balance_flags():
    return flags(unbalanced=not plan.config.balanced_trials or None)


def original_trials(wildcards):
    return paths.RESOLVED_TRIALS.format(trials=plan.trials[wildcards.trials].original)


def condition_clips(wildcards):
    return plan.conditions.clip_tables(wildcards.trials)


def dataset_tables(wildcards):
    return plan.datasets[wildcards.dataset].tables


def dataset_left_out(wildcards):
    return plan.datasets[wildcards.dataset].left_out


def dataset_feature_shards(wildcards):
    return plan.feature_shards(wildcards.dataset)


def audio_locations(wildcards):
    """Changes when audio is moved, since the dataset's tables hold its paths."""
    return [each.facts.whereabouts for each in plan.datasets[wildcards.dataset].sources]


def summary_flags(wildcards):
    dataset = plan.datasets[wildcards.dataset]
    return flags(name=dataset.name, dataset=dataset.selection, synthetic=dataset.synthetic)


# ---- features.smk ----


def detection_table(wildcards):
    return plan.detections[wildcards.detection].source.table


def speech_to_cut_by(wildcards):
    return plan.detections[wildcards.detection].source.degrading_inputs(wildcards.shard)


def shard_flags(wildcards):
    return flags(shard=wildcards.shard, shards=wildcards.shards)


def detection_flags(wildcards):
    return plan.detections[wildcards.detection].flags(wildcards.shard)


def table_to_measure(wildcards):
    return plan.measurements[wildcards.measurement].store.source.table


def speech_to_measure(wildcards):
    measurement, shard = plan.measurements[wildcards.measurement], wildcards.shard
    return measurement.marks(shard) + measurement.store.source.degrading_inputs(shard)


def measurement_flags(wildcards):
    return plan.measurements[wildcards.measurement].flags(wildcards.shard)


def store_table(wildcards):
    return plan.stores[wildcards.store].source.table


def feature_flags(wildcards):
    return plan.stores[wildcards.store].flags(wildcards.shard)


def store_speech(wildcards):
    store = plan.stores[wildcards.store]
    return store.speech(wildcards.shard) + store.source.degrading_inputs(wildcards.shard)


def waveforms_to_encode(wildcards):
    return plan.encoded[wildcards.encoded].inputs(wildcards.shard)


def encoding_cores(wildcards):
    return placement.training_cores(STAGES["encode_features"].device_settings(plan, wildcards))


def encoding_flags(wildcards):
    return plan.encoded[wildcards.encoded].flags


# ---- augment.smk ----


def clip_flags(wildcards):
    return plan.audio.clip_flags[wildcards.clips]


def table_to_augment(wildcards):
    return plan.augmented[wildcards.augmented].clean.source.table


def shards_to_augment(wildcards):
    return plan.augmented[wildcards.augmented].clean.shards


def speech_to_augment(wildcards):
    return plan.augmented[wildcards.augmented].clean.speech(wildcards.shard)


def clip_tables(wildcards):
    return plan.augmented[wildcards.augmented].clip_tables


def augment_flags(wildcards):
    return plan.augmented[wildcards.augmented].flags(wildcards.shard)


# ---- egs.smk ----


def egs_clean_shards(wildcards):
    return plan.egs[wildcards.egs].clean_shards


def egs_augmented_shards(wildcards):
    return plan.egs[wildcards.egs].augmented_shards


def egs_flags(wildcards):
    return plan.egs[wildcards.egs].flags


def egs_shards(wildcards):
    return plan.egs[wildcards.egs].shards


# ---- import.smk ----


def import_flags(wildcards):
    return plan.imports.by_name[wildcards.imported].flags


def imported_backend_flags(wildcards):
    return plan.imports.of_model[wildcards.model].backend_content(wildcards.backend)


def imported_backend_source(wildcards):
    return flags(source=plan.imports.of_model[wildcards.model].backend_source)


# ---- train.smk ----


def packed_egs(wildcards):
    return plan.trainings[wildcards.training].packed_folders


def teacher_xvectors(wildcards):
    teaching = plan.trainings[wildcards.training].teaching
    return list(teaching.files.shards) if teaching else []


def training_egs(wildcards):
    return plan.trainings[wildcards.training].egs.folder


def training_shards(wildcards):
    return plan.trainings[wildcards.training].egs.shards


def earlier_trainings(wildcards):
    return plan.trainings[wildcards.training].earlier_trainings


def training_cores(wildcards):
    return placement.training_cores(plan.trainings[wildcards.training].settings)


def training_flags(wildcards):
    return plan.trainings[wildcards.training].flags


def training_nodes(wildcards):
    return placement.nodes(plan.trainings[wildcards.training].settings)


def finished_model(wildcards):
    return plan.models[wildcards.model].origin.finished


# ---- extract.smk ----


def network_file(wildcards):
    return plan.models[wildcards.model].network_file


def extraction_features(wildcards):
    model = plan.models[wildcards.model]
    return model.extraction_inputs(wildcards.store, wildcards.shard, wildcards.shards)


def extract_configs(wildcards):
    return plan.models[wildcards.model].extract_configs


def extraction_precision(wildcards):
    return plan.models[wildcards.model].settings.extract_precision


def extraction_flags(wildcards):
    return plan.models[wildcards.model].extraction_flags(wildcards.store)


def dataset_xvectors(wildcards):
    return plan.models[wildcards.model].xvector_shards([plan.datasets[wildcards.dataset]])


def working_directory(wildcards):
    return str(Path.cwd())


def xvector_table_flags(wildcards):
    return flags(layer=wildcards.layer, dataset=plan.datasets[wildcards.dataset].selection)


# ---- score.smk ----


def system_of(wildcards):
    return paths.SystemName(wildcards.model, wildcards.layer, wildcards.backend)


def backend_xvectors(wildcards):
    return plan.models[wildcards.model].backend_shards(wildcards.backend)


def backend_flags(wildcards):
    return plan.models[wildcards.model].backend_flags(wildcards.backend)


def trial_xvectors(wildcards):
    return plan.models[wildcards.model].xvector_shards(plan.trials[wildcards.trials].sides)


def test_quality(wildcards):
    return plan.quality_shards(wildcards.model, wildcards.trials)


def scoring_flags(wildcards):
    trials, quality = plan.trials[wildcards.trials], test_quality(wildcards) or None
    return flags(enroll=trials.enroll.selection, test=trials.test.selection, quality=quality)


def calibration_inputs(wildcards):
    return plan.tuning.inputs(wildcards.trials, [system_of(wildcards)])


def evaluation_flags(wildcards):
    return flags(**system_of(wildcards)._asdict(), name=wildcards.trials)


def llr_file(wildcards):
    return system_of(wildcards).path(paths.LLRS, wildcards.trials)


def calibration_flags(wildcards):
    return plan.tuning.flags(wildcards.trials, [system_of(wildcards)])


def scores_to_fuse(wildcards):
    systems = plan.fusions[wildcards.fusion].candidates
    return [system.path(paths.SCORES, wildcards.trials) for system in systems]


def systems_to_fuse(wildcards):
    return plan.fusions[wildcards.fusion].choices


def fusion_tuning_inputs(wildcards):
    return plan.tuning.inputs(wildcards.trials, plan.fusions[wildcards.fusion].candidates)


def fusion_flags(wildcards):
    return plan.fusions[wildcards.fusion].flags + flags(name=wildcards.trials)


def fusion_tuning_flags(wildcards):
    return plan.tuning.flags(wildcards.trials, plan.fusions[wildcards.fusion].candidates)


def model_backends(wildcards):
    return [system.path(paths.BACKEND) for system in plan.models[wildcards.model].systems]


def dev_evaluations(wildcards):
    return plan.choosing_evaluations(wildcards.model)


def rttm_thresholds(wildcards):
    return diarization.rttm_thresholds(wildcards.model)


def system_flags(wildcards):
    return plan.models[wildcards.model].choice_flags + diarization.system_flags(wildcards.model)


def system_and_dev_flags(wildcards):
    return system_flags(wildcards) + plan.dev_score_flags(wildcards.model)


# ---- diarize.smk ----


def kept_utterances(wildcards):
    return diarization.datasets[wildcards.dataset].kept


def annotations_key(wildcards):
    return diarization.datasets[wildcards.dataset].key


def annotation_flags(wildcards):
    return diarization.datasets[wildcards.dataset].listing_flags


def enroll_tables(wildcards):
    return plan.trials[wildcards.trials].enroll.tables


def test_recordings(wildcards):
    return paths.RECORDINGS.format(dataset=plan.trials[wildcards.trials].test.name)


def conversation_list_flags(wildcards):
    trials = plan.trials[wildcards.trials]
    return flags(name=trials.test.name, enroll=trials.enroll.selection) + balance_flags()


def speech_time_flags(wildcards):
    return plan.stores[wildcards.store].locating_flags(wildcards.shard)


def segmentation_flags(wildcards):
    return diarization.segmentation.import_flags


def segment_shard_flags(wildcards):
    return diarization.segmentation.shard_flags(plan.audio.sources[wildcards.source])


def speaker_activity(wildcards):
    return diarization.activity_files(plan.stores[wildcards.store], wildcards.shard)


def clustering_backends(wildcards):
    systems = diarization.clustering_systems(wildcards.model, plan.stores[wildcards.store])
    return [system.path(paths.BACKEND) for system in systems]


def diarization_flags(wildcards):
    store = plan.stores[wildcards.store]
    return diarization.shard_flags(wildcards.model, store) + flags(**speaker_activity(wildcards))


def model_device(wildcards):
    return plan.models[wildcards.model].settings.train.device


def diarized_sides(wildcards):
    return diarization.side_inputs(wildcards.model, wildcards.trials)


def diarized_side_flags(wildcards):
    return flags(layer=wildcards.layer, **diarization.sides(wildcards.model, wildcards.trials))


def stop_threshold(wildcards):
    return diarization.stop_threshold(system_of(wildcards), wildcards.trials)


def windows_of(model, dataset):
    """Return the inputs from which a dataset's recordings are clustered."""
    return {
        "recordings": paths.RECORDINGS.format(dataset=dataset),
        "windows": diarization.shards(paths.WINDOWS, model, plan.datasets[dataset]),
        "speech": diarization.shards(paths.SPEECH, model, plan.datasets[dataset]),
    }


def tuning_windows(wildcards):
    return windows_of(wildcards.model, diarization.settings.tune_on)


def rttm_tuning_flags(wildcards):
    scoring = diarization.datasets[diarization.settings.tune_on].scoring_flags()
    return flags(layer=wildcards.layer, diarization=diarization.rttm_settings) + scoring


def dataset_windows(wildcards):
    return windows_of(wildcards.model, wildcards.dataset)


def rttm_flags(wildcards):
    dataset = diarization.datasets[wildcards.dataset]
    return dataset.scoring_flags("threshold", "min_speakers", "max_speakers")


# ---- report.smk ----


def analysed_xvectors(wildcards):
    return [s for m in plan.models.values() for s in m.xvector_shards(plan.analysis.datasets)]


def all_backends(wildcards):
    return [system.path(paths.BACKEND) for m in plan.models.values() for system in m.systems]


def analysis_flags(wildcards):
    return plan.analysis.flags


def report_flags(wildcards):
    return flags(
        analysis=paths.folder_of(paths.ANALYSIS),
        shown=plan.shown_dataset.name,
        selection=plan.shown_dataset.selection,
        caveats=plan.caveats,
        diarized=diarization.per_dataset(paths.DIARIZATION_OUTCOME) or None,
        imported=list(plan.import_sources),
        conditions=[f"{t.original}={t.condition}" for t in plan.conditions.lists.values()] or None,
    )


def report_details(wildcards):
    sources = [f"{model}={source}" for model, source in plan.import_sources.items()]
    return usage_flags(plan) + flags(sources=sources)
