rule make_egs:
    input:
        clean=egs_clean_shards,
        augmented=egs_augmented_shards,
    output:
        directory(paths.EGS),
    log:
        "results/logs/make_egs/{egs}.log",
    conda:
        CPU_ENV
    resources:
        **needs("make_egs"),
    params:
        flags=untracked(egs_flags),
    shell:
        'sh "$XVECFLOW_STEP" make_egs --clean {input.clean:q} --augmented {input.augmented:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule pack_egs:
    input:
        egs=paths.EGS,
        features=egs_shards,
    output:
        directory(paths.PACKED),
    log:
        "results/logs/pack_egs/{egs}/{shard}-of-{shards}.log",
    conda:
        CPU_ENV
    resources:
        **needs("pack_egs"),
    params:
        flags=shard_flags,
    shell:
        'sh "$XVECFLOW_STEP" pack_egs --egs {input.egs:q} --features {input.features:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule egs:
    input:
        [each.folder for each in plan.egs.values()],
        [each.packed_folders for each in plan.trainings.values()],
        paths.CHECKED,
