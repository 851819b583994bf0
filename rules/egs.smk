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
        mem_mb=per_attempt(8000),
        runtime=per_attempt(60),
    params:
        flags=untracked(lambda w: plan.egs[w.egs].flags),
    shell:
        'sh "$XVECFLOW_STEP" make_egs --clean {input.clean:q} --augmented {input.augmented:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule egs:
    input:
        [each.folder for each in plan.egs.values()],
        paths.CHECKED,
