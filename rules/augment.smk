rule list_clips:
    output:
        paths.CLIPS,
    log:
        "results/logs/list_clips/{clips}.log",
    conda:
        CPU_ENV
    resources:
        **needs("list_clips"),
    params:
        flags=untracked(clip_flags),
    shell:
        'sh "$XVECFLOW_STEP" list_clips --table {output:q} --log {log:q} {params.flags:q}'


rule augment:
    input:
        table=table_to_augment,
        clean=shards_to_augment,
        speech=speech_to_augment,
        clips=clip_tables,
    output:
        paths.AUGMENTED_SHARD,
    log:
        "results/logs/augment/{augmented}/{shard}-of-{shards}.log",
    cache: True
    conda:
        CPU_ENV
    resources:
        **needs("augment"),
    params:
        store="{augmented}",
        flags=untracked(augment_flags),
    shell:
        'sh "$XVECFLOW_STEP" augment --table {input.table:q} --clean {input.clean:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"
