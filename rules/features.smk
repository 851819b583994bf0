rule detect_speech:
    input:
        table=detection_table,
        clean_speech=speech_to_cut_by,
    output:
        paths.DETECTED,
    log:
        "results/logs/detect_speech/{detection}/{shard}-of-{shards}.log",
    cache: True
    conda:
        CPU_ENV
    resources:
        **needs("detect_speech"),
    params:
        detection="{detection}",
        shard=shard_flags,
        flags=untracked(detection_flags),
    shell:
        'sh "$XVECFLOW_STEP" detect_speech --table {input.table:q} --output {output:q}'
        " --log {log:q} {params.shard:q} {params.flags:q}"


rule measure_quality:
    input:
        table=table_to_measure,
        speech=speech_to_measure,
    output:
        paths.QUALITY,
    log:
        "results/logs/measure_quality/{measurement}/{shard}-of-{shards}.log",
    conda:
        CPU_ENV
    resources:
        **needs("measure_quality"),
    params:
        shard=shard_flags,
        flags=untracked(measurement_flags),
    shell:
        'sh "$XVECFLOW_STEP" measure_quality --table {input.table:q} --output {output:q}'
        " --log {log:q} {params.shard:q} {params.flags:q}"


rule compute_features:
    input:
        store_table,
    output:
        paths.CLEAN_SHARD,
    log:
        "results/logs/compute_features/{store}/{shard}-of-{shards}.log",
    wildcard_constraints:
        store=one_of(name for name, each in plan.stores.items() if not each.waits_for_speech),
    cache: True
    conda:
        CPU_ENV
    resources:
        **needs("compute_features"),
    params:
        store="{store}",
        flags=untracked(feature_flags),
    shell:
        'sh "$XVECFLOW_STEP" compute_features --table {input:q} --output {output:q} --log {log:q}'
        " {params.flags:q}"


# The same job for a store that needs the output of detect_speech. It is a second rule because
# adding an input would change the command above, and so recompute every user's features.
rule compute_speech_features:
    input:
        table=store_table,
        speech=store_speech,
    output:
        paths.CLEAN_SHARD,
    log:
        "results/logs/compute_features/{store}/{shard}-of-{shards}.log",
    wildcard_constraints:
        store=one_of(name for name, each in plan.stores.items() if each.waits_for_speech),
    cache: True
    conda:
        CPU_ENV
    resources:
        **needs("compute_features"),
    params:
        store="{store}",
        flags=untracked(feature_flags),
    shell:
        'sh "$XVECFLOW_STEP" compute_features --table {input.table:q} --output {output:q}'
        " --log {log:q} {params.flags:q}"


rule encode_features:
    input:
        waveforms_to_encode,
    output:
        paths.ENCODED_SHARD,
    log:
        "results/logs/encode_features/{encoded}/{shard}-of-{shards}.log",
    conda:
        network_env("encode_features")
    threads: encoding_cores
    resources:
        **needs("encode_features"),
    params:
        flags=untracked(encoding_flags),
    shell:
        'sh "$XVECFLOW_STEP" encode_features --waveforms {input:q} --output {output:q}'
        " --log {log:q} {params.flags:q}"


rule features:
    input:
        [store.shards for store in plan.stores.values()],
        [store.shards for store in plan.augmented.values()],
        [store.shards for store in plan.encoded.values()],
        paths.CHECKED,
