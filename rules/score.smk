rule train_backend:
    input:
        backend_xvectors,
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
        revision=plan.revisions["train_backend"],
        flags=backend_flags,
    shell:
        'sh "$XVECFLOW_STEP" train_backend --shards {input:q} --layer {wildcards.layer:q}'
        " --output {output:q} --log {log:q} {params.flags:q}"


rule score_trials:
    input:
        trials=paths.RESOLVED_TRIALS,
        backend=paths.BACKEND,
        shards=trial_xvectors,
        quality=test_quality,
    output:
        scores=paths.SCORES,
        durations=paths.DURATIONS,
    log:
        "results/logs/score_trials/{model}/{layer}/{backend}/{trials}.log",
    wildcard_constraints:
        trials=one_of(plan.undiarized_lists),
    conda:
        CPU_ENV
    resources:
        **needs("score_trials"),
    params:
        revision=plan.revisions["score_trials"],
        flags=scoring_flags,
    shell:
        'sh "$XVECFLOW_STEP" score_trials --trials {input.trials:q} --backend {input.backend:q}'
        " --shards {input.shards:q} --layer {wildcards.layer:q} --output {output.scores:q}"
        " --durations {output.durations:q} --log {log:q} {params.flags:q}"


rule evaluate_scores:
    input:
        scores=paths.SCORES,
        trials=paths.RESOLVED_TRIALS,
        # An input even if unused: Snakemake overlooks changes to a job that has an unmade output.
        durations=paths.DURATIONS,
        tuning=calibration_inputs,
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
        revision=plan.revisions["evaluate_scores"],
        flags=evaluation_flags,
        llrs=llr_file,
        tuning=calibration_flags,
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
        scores=scores_to_fuse,
        trials=paths.RESOLVED_TRIALS,
        systems=systems_to_fuse,
        tuning=fusion_tuning_inputs,
    output:
        scores=paths.FUSED_SCORES,
        evaluation=paths.FUSED_EVALUATION,
    log:
        "results/logs/fuse_scores/{fusion}/{trials}.log",
    conda:
        CPU_ENV
    resources:
        **needs("fuse_scores"),
    params:
        revision=plan.revisions["fuse_scores"],
        flags=fusion_flags,
        tuning=fusion_tuning_flags,
    shell:
        'sh "$XVECFLOW_STEP" fuse_scores --scores {input.scores:q} --trials {input.trials:q}'
        " --systems {input.systems:q} --output {output.scores:q} --log {log:q}"
        " --evaluation {output.evaluation:q} {params.flags:q} {params.tuning:q}"


rule choose_system:
    input:
        weights=WEIGHTS,
        configs=extract_configs,
        backends=model_backends,
        evaluations=dev_evaluations,
        thresholds=rttm_thresholds,
        segmentation=plan.diarization.segmentation_copy,
    output:
        directory(paths.SYSTEM),
    log:
        "results/logs/choose_system/{model}.log",
    localrule: True
    conda:
        CPU_ENV
    params:
        # Only the settings are tracked, since the dev list's files follow from the evaluations.
        settings=system_flags,
        flags=untracked(system_and_dev_flags),
    shell:
        'sh "$XVECFLOW_STEP" choose_system --weights {input.weights:q}'
        " --extract-configs {input.configs:q} --backend-files {input.backends:q}"
        " --evaluations {input.evaluations:q} --output {output:q} --log {log:q} {params.flags:q}"


rule scores:
    input:
        plan.per_result_or_fusion(paths.SCORES),
