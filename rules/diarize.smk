rule list_recordings:
    input:
        tables=lambda w: plan.datasets[w.dataset].tables,
        kept=lambda w: diarization.datasets[w.dataset].kept,
        records=RECORDS,
    output:
        paths.RECORDINGS,
    log:
        "results/logs/list_recordings/{dataset}.log",
    priority: 1
    conda:
        CPU_ENV
    resources:
        **needs("list_recordings"),
    params:
        key=lambda w: diarization.datasets[w.dataset].key,
        flags=untracked(lambda w: diarization.datasets[w.dataset].listing_flags),
    shell:
        'sh "$XVECFLOW_STEP" list_recordings --tables {input.tables:q} --output {output:q}'
        " --name {wildcards.dataset:q} --log {log:q} {params.flags:q}"


rule make_conversation_trials:
    input:
        tables=lambda w: plan.trials[w.trials].enroll.tables,
        shards=lambda w: plan.shards_for_made_list(w.trials),
        recordings=lambda w: paths.RECORDINGS.format(dataset=plan.trials[w.trials].test.name),
    output:
        resolved=paths.RESOLVED_TRIALS,
        text=paths.MADE_LIST,
    log:
        "results/logs/make_conversation_trials/{trials}.log",
    wildcard_constraints:
        trials=one_of(name for name, each in plan.trials.items() if each.is_made_from_reference),
    conda:
        CPU_ENV
    resources:
        **needs("make_trials"),
    params:
        flags=lambda w: flags(
            name=plan.trials[w.trials].test.name, enroll=plan.trials[w.trials].enroll.selection
        ),
    shell:
        'sh "$XVECFLOW_STEP" make_conversation_trials --tables {input.tables:q}'
        " --shards {input.shards:q} --recordings {input.recordings:q} --output {output.resolved:q}"
        " --text {output.text:q} --log {log:q} {params.flags:q}"


rule locate_speech:
    input:
        table=lambda w: plan.stores[w.store].source.table,
        shard=paths.CLEAN_SHARD,
        speech=lambda w: plan.stores[w.store].speech(w.shard),
    output:
        paths.SPEECH,
    log:
        "results/logs/locate_speech/{store}/{shard}-of-{shards}.log",
    conda:
        CPU_ENV
    resources:
        **needs("compute_features"),
    params:
        flags=untracked(lambda w: plan.stores[w.store].locating_flags(w.shard)),
    shell:
        'sh "$XVECFLOW_STEP" locate_speech --table {input.table:q} --shard {input.shard:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule import_segmentation:
    output:
        paths.SEGMENTATION_MODEL,
    log:
        "results/logs/import_segmentation/{segmentation}/{file}.log",
    conda:
        CPU_ENV
    resources:
        **needs("import_segmentation"),
    params:
        flags=untracked(lambda w: diarization.segmentation.import_flags),
    shell:
        'sh "$XVECFLOW_STEP" import_segmentation --output {output:q} --log {log:q} {params.flags:q}'


rule segment_shard:
    input:
        table=paths.SOURCE_TABLE,
        model=diarization.segmentation_copy,
    output:
        paths.ACTIVITY,
    log:
        "results/logs/segment_shard/{segmentation}/{source}/{shard}-of-{shards}.log",
    conda:
        lambda w: env_for(diarization.segmentation.device_settings)
    resources:
        **needs("segment_shard"),
    params:
        device=untracked(lambda w: diarization.segmentation.device_settings.device),
    shell:
        'sh "$XVECFLOW_STEP" segment_shard --table {input.table:q} --model {input.model:q}'
        " --shard {wildcards.shard} --shards {wildcards.shards} --device {params.device}"
        " --output {output:q} --log {log:q}"


rule diarize_shard:
    input:
        unpack(lambda w: diarization.activity_files(plan.stores[w.store], w.shard)),
        weights=WEIGHTS,
        features=paths.CLEAN_SHARD,
        backends=lambda w: [
            system.path(paths.BACKEND)
            for system in diarization.clustering_systems(w.model, plan.stores[w.store])
        ],
    output:
        windows=paths.WINDOWS,
        candidates=paths.CANDIDATES,
    log:
        "results/logs/diarize_shard/{model}/{store}/{shard}-of-{shards}.log",
    conda:
        lambda w: env_for(plan.models[w.model].settings.train)
    resources:
        **needs("diarize_shard"),
    params:
        revision=[plan.revisions["extract"], plan.revisions["diarize"]],
        flags=lambda w: diarization.shard_flags(w.model, plan.stores[w.store])
        + flags(**diarization.activity_files(plan.stores[w.store], w.shard)),
        device=untracked(lambda w: plan.models[w.model].settings.train.device),
    shell:
        'sh "$XVECFLOW_STEP" diarize_shard --weights {input.weights:q} --features {input.features:q}'
        " --backend-files {input.backends:q} --windows {output.windows:q} --device {params.device}"
        " --candidates {output.candidates:q} --log {log:q} {params.flags:q}"


rule tune_stop:
    input:
        trials=paths.RESOLVED_TRIALS,
        backend=paths.BACKEND,
        sides=lambda w: diarization.side_inputs(w.model, w.trials),
    output:
        paths.STOP_THRESHOLD,
    log:
        "results/logs/tune_stop/{model}/{layer}/{backend}/{trials}.log",
    conda:
        CPU_ENV
    resources:
        **needs("tune_stop"),
    params:
        revision=plan.revisions["score_diarized"],
        flags=lambda w: flags(layer=w.layer, **diarization.sides(w.model, w.trials)),
    shell:
        'sh "$XVECFLOW_STEP" tune_stop --trials {input.trials:q} --backend {input.backend:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule score_diarized:
    input:
        trials=paths.RESOLVED_TRIALS,
        backend=paths.BACKEND,
        sides=lambda w: diarization.side_inputs(w.model, w.trials),
        threshold=lambda w: diarization.stop_threshold(system_of(w), w.trials),
    output:
        scores=paths.SCORES,
        durations=paths.DURATIONS,
    log:
        "results/logs/score_diarized/{model}/{layer}/{backend}/{trials}.log",
    wildcard_constraints:
        trials=one_of(diarization.lists),
    conda:
        CPU_ENV
    resources:
        **needs("score_diarized"),
    params:
        revision=[plan.revisions["score"], plan.revisions["score_diarized"]],
        flags=lambda w: flags(layer=w.layer, **diarization.sides(w.model, w.trials)),
    shell:
        'sh "$XVECFLOW_STEP" score_diarized --trials {input.trials:q} --backend {input.backend:q}'
        " --threshold {input.threshold:q} --output {output.scores:q}"
        " --durations {output.durations:q} --log {log:q} {params.flags:q}"


rule tune_rttm:
    input:
        unpack(lambda w: windows_of(w.model, diarization.settings.tune_on)),
        backend=paths.BACKEND,
    output:
        paths.RTTM_THRESHOLD,
    log:
        "results/logs/tune_rttm/{model}/{layer}/{backend}.log",
    conda:
        CPU_ENV
    resources:
        **needs("tune_rttm"),
    params:
        revision=plan.revisions["rttm"],
        flags=lambda w: flags(layer=w.layer, diarization=diarization.rttm_settings)
        + diarization.datasets[diarization.settings.tune_on].scoring_flags(),
    shell:
        'sh "$XVECFLOW_STEP" tune_rttm --recordings {input.recordings:q} --windows {input.windows:q}'
        " --speech {input.speech:q} --backend {input.backend:q} --output {output:q} --log {log:q}"
        " {params.flags:q}"


rule write_rttm:
    input:
        unpack(lambda w: windows_of(w.model, w.dataset)),
        system=paths.SYSTEM,
    output:
        folder=directory(paths.RTTM),
        outcome=paths.DIARIZATION_OUTCOME,
    log:
        "results/logs/write_rttm/{model}/{dataset}.log",
    conda:
        CPU_ENV
    resources:
        **needs("write_rttm"),
    params:
        revision=plan.revisions["rttm"],
        flags=lambda w: diarization.datasets[w.dataset].scoring_flags(
            "threshold", "min_speakers", "max_speakers"
        ),
    shell:
        'sh "$XVECFLOW_STEP" write_rttm --system {input.system:q} --recordings {input.recordings:q}'
        " --windows {input.windows:q} --speech {input.speech:q} --output {output.folder:q}"
        " --outcome {output.outcome:q} --log {log:q} {params.flags:q}"


rule write_der_table:
    input:
        diarization.per_dataset(paths.DIARIZATION_OUTCOME),
    output:
        paths.DER_TABLE,
    log:
        "results/logs/write_der_table.log",
    localrule: True
    conda:
        CPU_ENV
    params:
        revision=plan.revisions["report"],
    shell:
        'sh "$XVECFLOW_STEP" write_der_table --outcomes {input:q} --output {output:q} --log {log:q}'


rule diarize:
    input:
        diarization.results,
