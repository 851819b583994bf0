rule make_egs:
    input:
        clean=lambda w: plan.egs[w.egs].clean_shards,
        augmented=lambda w: plan.egs[w.egs].augmented_shards,
    output:
        directory(paths.EGS),
    log:
        "results/logs/make_egs/{egs}.log",
    conda:
        CPU_ENV
    resources:
        **needs("make_egs"),
    params:
        flags=untracked(lambda w: plan.egs[w.egs].flags),
    shell:
        'sh "$XVECFLOW_STEP" make_egs --clean {input.clean:q} --augmented {input.augmented:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule pack_egs:
    input:
        egs=paths.EGS,
        features=lambda w: plan.egs[w.egs].shards,
    output:
        directory(paths.PACKED),
    log:
        "results/logs/pack_egs/{egs}/{shard}-of-{shards}.log",
    conda:
        CPU_ENV
    resources:
        **needs("pack_egs"),
    params:
        flags=lambda w: flags(shard=w.shard, shards=w.shards),
    shell:
        'sh "$XVECFLOW_STEP" pack_egs --egs {input.egs:q} --features {input.features:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule egs:
    input:
        [each.folder for each in plan.egs.values()],
        [each.packed_folders for each in plan.trainings.values()],
        paths.CHECKED,
