rule list_recordings:
    input:
        tables=dataset_tables,
        kept=kept_utterances,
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
        key=annotations_key,
        flags=untracked(annotation_flags),
    shell:
        'sh "$XVECFLOW_STEP" list_recordings --tables {input.tables:q} --output {output:q}'
        " --name {wildcards.dataset:q} --log {log:q} {params.flags:q}"


rule make_conversation_trials:
    input:
        tables=enroll_tables,
        shards=made_list_shards,
        recordings=test_recordings,
    output:
        resolved=paths.RESOLVED_TRIALS,
        text=paths.MADE_LIST,
    log:
        "results/logs/make_conversation_trials/{trials}.log",
    wildcard_constraints:
        trials=one_of(plan.conversation_lists),
    conda:
        CPU_ENV
    resources:
        **needs("make_conversation_trials"),
    params:
        flags=conversation_list_flags,
    shell:
        'sh "$XVECFLOW_STEP" make_conversation_trials --tables {input.tables:q}'
        " --shards {input.shards:q} --recordings {input.recordings:q} --output {output.resolved:q}"
        " --text {output.text:q} --log {log:q} {params.flags:q}"


rule locate_speech:
    input:
        table=store_table,
        shard=paths.CLEAN_SHARD,
        speech=store_speech,
    output:
        paths.SPEECH,
    log:
        "results/logs/locate_speech/{store}/{shard}-of-{shards}.log",
    conda:
        CPU_ENV
    resources:
        **needs("locate_speech"),
    params:
        flags=untracked(speech_time_flags),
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
        flags=untracked(segmentation_flags),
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
        network_env("segment_shard")
    resources:
        **needs("segment_shard"),
    params:
        flags=untracked(segment_shard_flags),
    shell:
        'sh "$XVECFLOW_STEP" segment_shard --table {input.table:q} --model {input.model:q}'
        " --shard {wildcards.shard} --shards {wildcards.shards} --output {output:q}"
        " --log {log:q} {params.flags:q}"


rule diarize_shard:
    input:
        unpack(speaker_activity),
        weights=WEIGHTS,
        features=paths.CLEAN_SHARD,
        backends=clustering_backends,
    output:
        windows=paths.WINDOWS,
        candidates=paths.CANDIDATES,
    log:
        "results/logs/diarize_shard/{model}/{store}/{shard}-of-{shards}.log",
    conda:
        network_env("diarize_shard")
    resources:
        **needs("diarize_shard"),
    params:
        revision=[plan.revisions["extract_xvectors"], plan.revisions["diarize_shard"]],
        flags=diarization_flags,
        device=untracked(model_device),
    shell:
        'sh "$XVECFLOW_STEP" diarize_shard --weights {input.weights:q} --features {input.features:q}'
        " --backend-files {input.backends:q} --windows {output.windows:q} --device {params.device}"
        " --candidates {output.candidates:q} --log {log:q} {params.flags:q}"


rule tune_stop:
    input:
        trials=paths.RESOLVED_TRIALS,
        backend=paths.BACKEND,
        sides=diarized_sides,
    output:
        paths.STOP_THRESHOLD,
    log:
        "results/logs/tune_stop/{model}/{layer}/{backend}/{trials}.log",
    conda:
        CPU_ENV
    resources:
        **needs("tune_stop"),
    params:
        revision=plan.revisions["tune_stop"],
        flags=diarized_side_flags,
    shell:
        'sh "$XVECFLOW_STEP" tune_stop --trials {input.trials:q} --backend {input.backend:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule score_diarized:
    input:
        trials=paths.RESOLVED_TRIALS,
        backend=paths.BACKEND,
        sides=diarized_sides,
        threshold=stop_threshold,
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
        revision=[plan.revisions["score_trials"], plan.revisions["score_diarized"]],
        flags=diarized_side_flags,
    shell:
        'sh "$XVECFLOW_STEP" score_diarized --trials {input.trials:q} --backend {input.backend:q}'
        " --threshold {input.threshold:q} --output {output.scores:q}"
        " --durations {output.durations:q} --log {log:q} {params.flags:q}"


rule tune_rttm:
    input:
        unpack(tuning_windows),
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
        revision=plan.revisions["tune_rttm"],
        flags=rttm_tuning_flags,
    shell:
        'sh "$XVECFLOW_STEP" tune_rttm --recordings {input.recordings:q} --windows {input.windows:q}'
        " --speech {input.speech:q} --backend {input.backend:q} --output {output:q} --log {log:q}"
        " {params.flags:q}"


rule write_rttm:
    input:
        unpack(dataset_windows),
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
        revision=plan.revisions["write_rttm"],
        flags=rttm_flags,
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
        revision=plan.revisions["write_der_table"],
    shell:
        'sh "$XVECFLOW_STEP" write_der_table --outcomes {input:q} --output {output:q} --log {log:q}'


rule diarize:
    input:
        diarization.results,
