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
        flags=untracked(lambda w: plan.audio.clip_flags[w.clips]),
    shell:
        'sh "$XVECFLOW_STEP" list_clips --table {output:q} --log {log:q} {params.flags:q}'


rule augment:
    input:
        table=lambda w: plan.augmented[w.augmented].clean.source.table,
        clean=lambda w: plan.augmented[w.augmented].clean.shards,
        speech=lambda w: plan.augmented[w.augmented].clean.speech(w.shard),
        clips=lambda w: plan.augmented[w.augmented].clip_tables,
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
        flags=untracked(lambda w: plan.augmented[w.augmented].flags(w.shard)),
    shell:
        'sh "$XVECFLOW_STEP" augment --table {input.table:q} --clean {input.clean:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"
