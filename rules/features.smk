rule detect_speech:
    input:
        lambda w: plan.detections[w.detection].source.table,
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
        shard=lambda w: flags(shard=w.shard, shards=w.shards),
        flags=untracked(lambda w: plan.detections[w.detection].flags),
    shell:
        'sh "$XVECFLOW_STEP" detect_speech --table {input:q} --output {output:q} --log {log:q}'
        " {params.shard:q} {params.flags:q}"


rule compute_features:
    input:
        lambda w: plan.stores[w.store].source.table,
    output:
        paths.CLEAN_SHARD,
    log:
        "results/logs/compute_features/{store}/{shard}-of-{shards}.log",
    wildcard_constraints:
        store=one_of(name for name, each in plan.stores.items() if not each.detection),
    cache: True
    conda:
        CPU_ENV
    resources:
        **needs("compute_features"),
    params:
        store="{store}",
        flags=untracked(lambda w: plan.stores[w.store].flags(w.shard)),
    shell:
        'sh "$XVECFLOW_STEP" compute_features --table {input:q} --output {output:q} --log {log:q}'
        " {params.flags:q}"


# Apart from the rule above, whose command cannot take a second input without being a reason to rerun.
rule compute_speech_features:
    input:
        table=lambda w: plan.stores[w.store].source.table,
        speech=lambda w: plan.stores[w.store].speech(w.shard),
    output:
        paths.CLEAN_SHARD,
    log:
        "results/logs/compute_features/{store}/{shard}-of-{shards}.log",
    wildcard_constraints:
        store=one_of(name for name, each in plan.stores.items() if each.detection),
    cache: True
    conda:
        CPU_ENV
    resources:
        **needs("compute_features"),
    params:
        store="{store}",
        flags=untracked(lambda w: plan.stores[w.store].flags(w.shard)),
    shell:
        'sh "$XVECFLOW_STEP" compute_features --table {input.table:q} --output {output:q}'
        " --log {log:q} {params.flags:q}"


rule features:
    input:
        [store.shards for store in plan.stores.values()],
        [store.shards for store in plan.augmented.values()],
        paths.CHECKED,
