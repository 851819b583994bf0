rule train_backend:
    input:
        lambda w: plan.models[w.model].backend_shards(w.backend),
    output:
        paths.BACKEND,
    log:
        "results/logs/train_backend/{model}/{layer}/{backend}.log",
    wildcard_constraints:
        model=models_with_backends({name: model.backends for name, model in plan.models.items()}),
    conda:
        CPU_ENV
    resources:
        **needs("train_backend"),
    params:
        revision=plan.revisions["backend"],
        flags=lambda w: plan.models[w.model].backend_flags(w.backend),
    shell:
        'sh "$XVECFLOW_STEP" train_backend --shards {input:q} --layer {wildcards.layer:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule score_trials:
    input:
        trials=paths.RESOLVED_TRIALS,
        backend=paths.BACKEND,
        shards=lambda w: plan.models[w.model].xvector_shards(plan.trials[w.trials].sides),
    output:
        scores=paths.SCORES,
        durations=paths.DURATIONS,
    log:
        "results/logs/score_trials/{model}/{layer}/{backend}/{trials}.log",
    wildcard_constraints:
        trials=one_of(name for name, each in plan.trials.items() if not each.diarized),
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
        " --shards {input.shards:q} --layer {wildcards.layer:q} --output {output.scores:q}"
        " --durations {output.durations:q} --log {log:q} {params.flags:q}"


rule evaluate_scores:
    input:
        scores=paths.SCORES,
        trials=paths.RESOLVED_TRIALS,
        # Asked for even if unused: Snakemake overlooks changes to a job with an output never made.
        durations=paths.DURATIONS,
        tuning=lambda w: plan.tuning.inputs(w.trials, [system_of(w)]),
    output:
        evaluation=paths.EVALUATION,
        llrs=paths.LLRS,
    log:
        "results/logs/evaluate_scores/{model}/{layer}/{backend}/{trials}.log",
    wildcard_constraints:
        trials=one_of(plan.tuning.tune_on),
    conda:
        CPU_ENV
    resources:
        **needs("evaluate_scores"),
    params:
        revision=plan.revisions["evaluate"],
        flags=lambda w: flags(model=w.model, layer=w.layer, backend=w.backend, name=w.trials),
        llrs=lambda w: system_of(w).path(paths.LLRS, w.trials),
        tuning=lambda w: plan.tuning.flags(w.trials, [system_of(w)]),
    shell:
        'sh "$XVECFLOW_STEP" evaluate_scores --scores {input.scores:q} --trials {input.trials:q}'
        " --output {output.evaluation:q} --llrs {params.llrs:q} --log {log:q} {params.flags:q}"
        " {params.tuning:q}"


use rule evaluate_scores as evaluate_uncalibrated with:
    output:
        evaluation=paths.EVALUATION,
    wildcard_constraints:
        trials=one_of(plan.tuning.uncalibrated),


rule fuse_scores:
    input:
        scores=lambda w: [s.path(paths.SCORES, w.trials) for s in plan.fusions[w.fusion].candidates],
        trials=paths.RESOLVED_TRIALS,
        systems=lambda w: plan.fusions[w.fusion].choices,
        tuning=lambda w: plan.tuning.inputs(w.trials, plan.fusions[w.fusion].candidates),
    output:
        scores=paths.ANY_FUSION.path(paths.SCORES, "{trials}"),
        evaluation=paths.ANY_FUSION.path(paths.EVALUATION, "{trials}"),
    log:
        "results/logs/fuse_scores/{fusion}/{trials}.log",
    conda:
        CPU_ENV
    resources:
        **needs("fuse_scores"),
    params:
        revision=plan.revisions["evaluate"],
        flags=lambda w: plan.fusions[w.fusion].flags + flags(name=w.trials),
        tuning=lambda w: plan.tuning.flags(w.trials, plan.fusions[w.fusion].candidates),
    shell:
        'sh "$XVECFLOW_STEP" fuse_scores --scores {input.scores:q} --trials {input.trials:q}'
        " --systems {input.systems:q} --output {output.scores:q} --log {log:q}"
        " --evaluation {output.evaluation:q} {params.flags:q} {params.tuning:q}"


rule choose_system:
    input:
        weights=WEIGHTS,
        configs=lambda w: plan.models[w.model].extract_configs,
        backends=lambda w: [system.path(paths.BACKEND) for system in plan.models[w.model].systems],
        evaluations=lambda w: plan.choosing_evaluations(w.model),
        thresholds=lambda w: plan.diarization.rttm_thresholds(w.model),
        segmentation=plan.diarization.segmentation_copy,
    output:
        directory(paths.SYSTEM),
    log:
        "results/logs/choose_system/{model}.log",
    localrule: True
    conda:
        CPU_ENV
    params:
        flags=lambda w: plan.models[w.model].choice_flags + plan.diarization.system_flags(w.model),
    shell:
        'sh "$XVECFLOW_STEP" choose_system --weights {input.weights:q}'
        " --extract-configs {input.configs:q} --backend-files {input.backends:q}"
        " --evaluations {input.evaluations:q} --output {output:q} --log {log:q} {params.flags:q}"


rule scores:
    input:
        plan.per_result_or_fusion(paths.SCORES),
