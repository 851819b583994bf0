rule train_backend:
    input:
        lambda w: plan.backend_shards(w.model, w.backend),
    output:
        paths.BACKEND,
    log:
        "results/logs/train_backend/{model}/{layer}/{backend}.log",
    conda:
        CPU_ENV
    resources:
        **needs("train_backend"),
    params:
        revision=plan.revisions["backend"],
        flags=lambda w: plan.backend_flags(w.model, w.backend),
    shell:
        'sh "$XVECFLOW_STEP" train_backend --shards {input:q} --layer {wildcards.layer:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule score_trials:
    input:
        trials=paths.RESOLVED_TRIALS,
        backend=paths.BACKEND,
        shards=lambda w: plan.models[w.model].xvector_shards(plan.trials[w.trials].sides),
    output:
        paths.SCORES,
    log:
        "results/logs/score_trials/{model}/{layer}/{backend}/{trials}.log",
    conda:
        CPU_ENV
    resources:
        **needs("score_trials"),
    params:
        revision=plan.revisions["score"],
        flags=lambda w: flags(
            enroll=plan.trials[w.trials].enroll.selection,
            test=plan.trials[w.trials].test.selection,
        ),
    shell:
        'sh "$XVECFLOW_STEP" score_trials --trials {input.trials:q} --backend {input.backend:q}'
        " --shards {input.shards:q} --layer {wildcards.layer:q} --output {output:q} --log {log:q}"
        " {params.flags:q}"


rule evaluate_scores:
    input:
        scores=paths.SCORES,
        trials=paths.RESOLVED_TRIALS,
    output:
        paths.EVALUATION,
    log:
        "results/logs/evaluate_scores/{model}/{layer}/{backend}/{trials}.log",
    conda:
        CPU_ENV
    resources:
        **needs("evaluate_scores"),
    params:
        revision=plan.revisions["evaluate"],
        flags=lambda w: flags(model=w.model, layer=w.layer, backend=w.backend, name=w.trials),
    shell:
        'sh "$XVECFLOW_STEP" evaluate_scores --scores {input.scores:q} --trials {input.trials:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule choose_system:
    input:
        weights=rules.publish_model.output.weights,
        configs=lambda w: plan.models[w.model].extract_configs,
        backends=lambda w: plan.per_system(paths.BACKEND, w.model),
        evaluations=lambda w: plan.choosing_evaluations(w.model),
    output:
        directory(paths.SYSTEM),
    log:
        "results/logs/choose_system/{model}.log",
    localrule: True
    conda:
        CPU_ENV
    params:
        flags=lambda w: flags(
            layers=plan.models[w.model].layers, backends=list(plan.config.backends)
        ),
    shell:
        'sh "$XVECFLOW_STEP" choose_system --weights {input.weights:q}'
        " --extract-configs {input.configs:q} --backend-files {input.backends:q}"
        " --evaluations {input.evaluations:q} --output {output:q} --log {log:q} {params.flags:q}"


rule scores:
    input:
        plan.per_result(paths.SCORES),
