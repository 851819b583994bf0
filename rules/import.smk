rule import_network:
    output:
        paths.IMPORTED,
    log:
        "results/logs/import_network/{imported}.log",
    conda:
        CPU_ENV
    resources:
        **needs("import_network"),
    params:
        flags=untracked(import_flags),
    shell:
        'sh "$XVECFLOW_STEP" import_network --finished {output:q} --log {log:q} {params.flags:q}'


rule import_backend:
    input:
        weights=WEIGHTS,
        records=RECORDS,
    output:
        paths.BACKEND,
    log:
        "results/logs/import_backend/{model}/{layer}/{backend}.log",
    wildcard_constraints:
        model=models_with_backends({name: model.untrained for name, model in plan.models.items()}),
    localrule: True
    conda:
        CPU_ENV
    params:
        revision=plan.revisions["import_backend"],
        flags=imported_backend_flags,
        source=untracked(imported_backend_source),
    shell:
        'sh "$XVECFLOW_STEP" import_backend --layer {wildcards.layer:q} --output {output:q}'
        " --log {log:q} {params.source:q} {params.flags:q}"
