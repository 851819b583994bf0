rule extract_config:
    input:
        network_file,
    output:
        paths.EXTRACT_CONFIG,
    log:
        "results/logs/extract_config/{model}/{layer}.log",
    localrule: True
    conda:
        CPU_ENV
    shell:
        'sh "$XVECFLOW_STEP" extract_config --xconfig {input:q} --layer {wildcards.layer:q}'
        " --output {output:q} --log {log:q}"


rule extract_xvectors:
    input:
        unpack(extraction_features),
        weights=WEIGHTS,
        configs=extract_configs,
    output:
        paths.XVECTOR_SHARD,
    log:
        "results/logs/extract_xvectors/{model}/{store}/{shard}-of-{shards}.log",
    wildcard_constraints:
        store=one_of([*plan.stores, *(name for m in plan.models.values() for name in m.copies)]),
    conda:
        network_env("extract_xvectors")
    resources:
        **needs("extract_xvectors"),
    params:
        revision=plan.revisions["extract_xvectors"],
        precision=extraction_precision,
        flags=untracked(extraction_flags),
    shell:
        'sh "$XVECFLOW_STEP" extract_xvectors --weights {input.weights:q}'
        " --features {input.features:q} --extract-configs {input.configs:q} --output {output:q}"
        " --precision {params.precision} --log {log:q} {params.flags:q}"


rule write_xvectors:
    input:
        shards=dataset_xvectors,
        config=paths.EXTRACT_CONFIG,
    output:
        ark=paths.named(paths.XVECTORS, "xvector.ark"),
        scp=paths.named(paths.XVECTORS, "xvector.scp"),
        config=paths.named(paths.XVECTORS, "extract.config"),
    log:
        "results/logs/write_xvectors/{model}/{layer}/{dataset}.log",
    conda:
        CPU_ENV
    resources:
        **needs("write_xvectors"),
    params:
        # An scp holds absolute paths, so it is written again if the directory is moved.
        working_directory=working_directory,
        flags=xvector_table_flags,
    shell:
        'sh "$XVECFLOW_STEP" write_xvectors --shards {input.shards:q}'
        " --extract-config {input.config:q} --ark {output.ark:q} --scp {output.scp:q}"
        " --log {log:q} {params.flags:q}"


rule xvectors:
    input:
        xvector_files(plan),
