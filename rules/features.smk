rule compute_features:
    input:
        lambda w: plan.stores[w.store].source.table,
    output:
        paths.CLEAN_SHARD,
    log:
        "results/logs/compute_features/{store}/{shard}-of-{shards}.log",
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


rule features:
    input:
        [store.shards for store in plan.stores.values()],
        [store.shards for store in plan.augmented.values()],
        paths.CHECKED,
